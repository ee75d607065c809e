"""The build graph, the set-up of its runner, and the command line."""
