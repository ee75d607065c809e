"""The elements of a user's PCollection as input: made rows, and put in an order."""
