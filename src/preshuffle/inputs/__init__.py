"""Finds the input's files, and reads them as blocks of examples."""
