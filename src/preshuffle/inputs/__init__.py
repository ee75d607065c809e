"""One folder for each input format. A format knows its files, and yields their rows."""
