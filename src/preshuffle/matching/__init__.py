"""Finds the examples that have the same values: as each other, or as those of an earlier run."""
