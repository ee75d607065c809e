"""The HTML page of `preshuffle inspect`."""
