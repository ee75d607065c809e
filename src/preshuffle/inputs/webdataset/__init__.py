"""Tars in the layout of WebDataset."""
