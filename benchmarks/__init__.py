"""Time preshuffle and its peers as whole processes on the same files: `python -m benchmarks`."""
