"""Runs the graph: on this machine, on a cluster, or only as far as the plan."""
