"""Examples in memory: blocks, their payloads, their classes and their schema."""
