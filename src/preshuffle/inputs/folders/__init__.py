"""Folders with a layout of their own as input: images and TFDS."""
