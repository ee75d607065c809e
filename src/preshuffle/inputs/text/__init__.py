"""Plain text, with an example on each line."""
