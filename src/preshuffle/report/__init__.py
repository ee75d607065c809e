"""What the commands show of a dataset, in the terminal and as a web page."""
