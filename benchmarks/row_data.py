"""Tables and texts as Parquet or JSON Lines, and the check of what is made of them."""

import functools
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.tabular import Trips
from benchmarks.trial import WrongOutputError

_FILES = 16
_COLUMNS = (
    *("id", "label", "count_0", "count_1", "count_2", "count_3", "count_4", "seconds"),
    *("amount_0", "amount_1", "amount_2", "degrees_0", "company", "zone", "driver"),
)
_WORDS = 50_000


class Grouped(Protocol):
    """Rows that are made a row group at a time."""

    rows: int
    group_rows: int

    def group(self, first: int) -> pa.Table: ...


def scaled(data: Grouped, scale: float) -> Grouped:
    return replace(data, rows=max(round(data.rows * scale), 1))


@functools.cache
def made_up_words() -> pa.StringArray:
    """The commonest come first, and are the shortest."""
    bounds = np.append(0, np.cumsum(2 + np.log2(np.arange(2, _WORDS + 2)).astype(int) // 2))
    spelled = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, bounds[-1], np.uint8)
    return pa.StringArray.from_buffers(
        _WORDS, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(spelled)
    )


@dataclass(frozen=True)
class Table:
    """15 columns of trips: 7 of integers, 4 of floats and 4 of text."""

    rows: int
    group_rows = 100_000

    @property
    def name(self) -> str:
        return f"table-{self.rows}"

    def __str__(self) -> str:
        return f"{self.rows:,} rows of 15 columns in {_FILES} Parquet files"

    def group(self, first: int) -> pa.Table:
        return Trips(self.rows, "parquet").group(first).select(_COLUMNS)

    def write(self, folder: Path) -> None:
        write_parquet(self, folder)


@dataclass(frozen=True)
class Texts:
    """Texts of log-normal length, with a mean of 2 KB, from a Zipf vocabulary of made-up words."""

    rows: int
    format: str = "parquet"
    group_rows = 10_000

    @property
    def name(self) -> str:
        return f"texts-{self.rows}-{self.format}"

    def __str__(self) -> str:
        return f"{self.rows:,} texts of about 2 KB as {self.format}"

    def group(self, first: int) -> pa.Table:
        words, random = made_up_words(), np.random.default_rng(first + 1)
        ids = np.arange(first, min(first + self.group_rows, self.rows))
        ends = np.cumsum(random.lognormal(np.log(270), 0.5, len(ids)).astype(int) + 1)
        ranks = (_WORDS ** random.random(ends[-1], np.float32)).astype(np.int32) - 1
        texts = pc.binary_join(pa.ListArray.from_arrays(np.append(0, ends), words.take(ranks)), " ")
        sources = pa.array(["web", "books", "code", "wiki"]).take(ids * 4 // self.rows)
        return pa.table({"id": ids, "source": sources, "text": texts})

    def write(self, folder: Path) -> None:
        if self.format == "parquet":
            return write_parquet(self, folder)
        with (folder / "texts.jsonl").open("w") as file:
            for first in range(0, self.rows, self.group_rows):
                file.writelines(json.dumps(row) + "\n" for row in self.group(first).to_pylist())


def write_parquet(data: Grouped, folder: Path) -> None:
    firsts, schema = np.arange(0, data.rows, data.group_rows), data.group(0).schema
    for number, some in enumerate(np.array_split(firsts, min(_FILES, len(firsts)))):
        with pq.ParquetWriter(folder / f"{number:02}.parquet", schema) as writer:
            for first in some.tolist():
                writer.write_table(data.group(first))


def check_rows(
    data: Table | Texts | Trips, source: Path, output: Path, *, shuffled: bool = True
) -> None:
    """Every id is there once, in a shuffled order, and the first rows have every value right."""
    wanted, ids, found = data.group(0)[:1000], [], []
    for path in sorted([*output.glob("*.parquet"), *output.glob("*.jsonl")]):
        if path.suffix == ".jsonl":
            with path.open() as file:
                for row in map(json.loads, file):
                    ids.append([row["id"]])
                    found += [row] * (row["id"] < 1000)
            continue
        file = pq.ParquetFile(path)
        if file.metadata.row_group(0).column(0).compression != "SNAPPY":
            raise WrongOutputError(f"{path.name} is not compressed with Snappy")
        for batch in file.iter_batches(10_000):
            ids.append(batch["id"].to_numpy().copy())
            found += batch.filter(ids[-1] < 1000).to_pylist()
    order = np.concatenate(ids)
    if not np.array_equal(np.sort(order), np.arange(data.rows)):
        raise WrongOutputError("some rows are lost or doubled")
    if shuffled and len(order) > 100 and (np.diff(order) > 0).mean() > 0.6:
        raise WrongOutputError("the rows are still in input order")
    if sorted(found, key=lambda row: row["id"]) != wanted.to_pylist():
        raise WrongOutputError("a value has changed")


def batch_sizes(output: Path) -> np.ndarray:
    """The examples in each batch of a dataset that preshuffle has built."""
    indexes = sorted(output.glob("_tables/batches-*"))
    return np.concatenate([pq.read_table(path)["examples"] for path in indexes])
