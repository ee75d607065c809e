"""Folders of images, and the tables that describe them."""
