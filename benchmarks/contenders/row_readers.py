"""Counts the rows of built Parquet, in tables: `row_readers WAY INPUT OUTPUT B EPOCHS`."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def with_preshuffle(folder: Path, size: int, epoch: int) -> Iterable[Any]:
    import preshuffle

    return (batch.table for batch in preshuffle.load(folder).batches(epoch))


def with_pyarrow(folder: Path, size: int, epoch: int) -> Iterable[Any]:
    import pyarrow.parquet as pq

    files = sorted(folder.glob("train-*"))
    return (batch for path in files for batch in pq.ParquetFile(path).iter_batches(size))


def with_datasets(folder: Path, size: int, epoch: int) -> Iterable[Any]:
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets

    rows = datasets.load_dataset(str(folder), split="train", streaming=True)
    return rows.shuffle(seed=epoch, buffer_size=10_000).with_format("arrow").iter(size)


if __name__ == "__main__":
    way, source, output, size, epochs = sys.argv[1:]
    read = globals()[f"with_{way}"]
    tables = (x for epoch in range(int(epochs)) for x in read(Path(source), int(size), epoch))
    Path(output).write_text(str(sum(map(len, tables))))
