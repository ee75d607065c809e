"""Whole files of text, such as source code or books."""
