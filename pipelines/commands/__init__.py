"""One module for each command, with a function `run(arguments)` that gives the exit status."""
