"""The elements of a user's PCollection as input."""
