"""Reads a stored dataset for training."""
