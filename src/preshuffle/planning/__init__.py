"""From the counts of the classes to the position of every example."""
