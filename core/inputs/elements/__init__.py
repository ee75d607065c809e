"""The elements of a user's PCollection as input: encoded, put in an order, and labelled."""

FUNCTION = "@function"
"""In a manifest's `class_by`, says that a Python function gave the classes."""
