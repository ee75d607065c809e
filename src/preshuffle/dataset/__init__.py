"""The files of a stored dataset: its manifest, names, indexes, commit and lock."""
