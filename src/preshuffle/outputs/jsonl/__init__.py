"""`--format jsonl`: JSON Lines, with one example on each line."""
