"""The peers, each run as `python -m benchmarks.contenders.NAME INPUT OUTPUT [BATCH_SIZE]`.

Those that batch drop each class's remainder, so that a plain `.batch(B)` reads pure batches.
"""
