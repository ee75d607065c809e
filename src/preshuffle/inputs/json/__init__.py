"""JSON Lines, and files that are one JSON value."""
