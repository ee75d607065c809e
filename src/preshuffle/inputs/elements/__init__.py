"""The elements of a user's PCollection as input: encoded, and put in an order."""
