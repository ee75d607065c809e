"""The elements of a user's PCollection as input: encoded, put in an order, and labelled."""
