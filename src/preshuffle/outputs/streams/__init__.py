"""What TFRecord and JSON Lines share: a shard is its payloads end to end, perhaps compressed."""
