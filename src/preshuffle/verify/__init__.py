"""`preshuffle verify`: checks a stored dataset against its manifest and the guarantees."""
