"""From positions to shards: moves the examples, sorts them, and describes the result."""
