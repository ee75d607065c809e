"""Makes examples of given lengths, and reads a dataset of any format as batches of dicts."""

import numpy as np
import pyarrow as pa

from preshuffle.dataset.index import read_index
from preshuffle.dataset.open import open_dataset
from tests.rows import read_rows, write_parquet
from tests.support import read_records

FORMATS = ["parquet", "jsonl", "tfrecord"]


def log_normal(count, median, seed=0):
    return np.maximum(np.random.default_rng(seed).lognormal(np.log(median), 1, count), 1).astype(
        int
    )


def write_tokens(path, lengths, **columns):
    """Every token is another number, so a token tells its example and its place there."""
    bounds = np.append(0, np.cumsum(lengths)).astype(np.int32)
    ids = pa.ListArray.from_arrays(bounds, np.arange(bounds[-1], dtype=np.int32))
    return write_parquet(path, {"ids": ids, "doc": np.arange(len(lengths)), **columns})


def rows_of(folder, split="train"):
    """In records, every feature is a list."""
    if not list(folder.glob("*.tfrecord")):
        return read_rows(folder, split)
    from preshuffle.kernel.example import features_of, values_of

    def plain(value):
        return value.decode() if isinstance(value, bytes) else value

    return [
        {name: [plain(x) for x in values_of(found)] for name, found in features_of(record).items()}
        for record in read_records(folder, f"{split}-*")
    ]


def epochs_of(folder, split="train"):
    """For each epoch, its batches as lists of rows."""
    stored, rows = open_dataset(str(folder)), iter(rows_of(folder, split))
    return [
        [
            [next(rows) for _ in range(size)]
            for shard in epoch.shards
            for run in read_index(stored.read(shard.index))
            for size in run.sizes
        ]
        for epoch in stored.manifest.splits[split].epochs
    ]


def one(value):
    return value[0] if isinstance(value, list) else value


def docs_of(folder, split="train"):
    return [
        [[one(row["doc"]) for row in batch] for batch in each] for each in epochs_of(folder, split)
    ]
