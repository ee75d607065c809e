"""Folders of images or of audio, and the tables that describe them."""
