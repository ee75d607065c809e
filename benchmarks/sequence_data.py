"""Lists of tokens as Parquet, and the checks of what is made of them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.checks import require
from benchmarks.row_data import batch_sizes, write_parquet

TOKENS = "input_ids"
_VOCABULARY, _MARKS = 50_000, 256


@dataclass(frozen=True)
class Sequences:
    """Zipf tokens in lists of log-normal length, with a sigma of 1.

    A list's first token says how far into the input it lies: TRL can pack no column of ids.
    """

    rows: int
    median: int = 400
    group_rows = 10_000

    @property
    def name(self) -> str:
        return f"sequences-{self.rows}-{self.median}"

    def __str__(self) -> str:
        return f"{self.rows:,} lists of tokens as Parquet, with a median length of {self.median}"

    def group(self, first: int) -> pa.Table:
        random = np.random.default_rng(first)
        ids = np.arange(first, min(first + self.group_rows, self.rows))
        lengths = np.ceil(random.lognormal(np.log(self.median), 1, len(ids))).astype(np.int32)
        bounds = np.append(0, np.cumsum(lengths))
        tokens = (_VOCABULARY ** random.random(bounds[-1], np.float32)).astype(np.int32) - 1
        tokens[bounds[:-1]] = _VOCABULARY + ids * _MARKS // self.rows
        return pa.table({TOKENS: pa.ListArray.from_arrays(bounds, tokens)})

    def write(self, folder: Path) -> None:
        write_parquet(self, folder)


class _Contents:
    """The lists of a folder's Parquet files, apart from those longer than `limit`."""

    def __init__(self, folder: Path, limit: int = 1 << 30) -> None:
        self.counts = np.zeros(_VOCABULARY + _MARKS, np.int64)  # Of each token.
        lengths, firsts, pieces = [], [], [np.arange(0)]
        for path in sorted(folder.glob("*.parquet")):
            for rows in pq.ParquetFile(path).iter_batches(10_000):
                lists = rows[TOKENS].filter(
                    pc.less_equal(pc.list_value_length(rows[TOKENS]), limit)
                )
                self.counts += np.bincount(lists.flatten(), minlength=len(self.counts))
                lengths.append(np.asarray(pc.list_value_length(lists)))
                firsts.append(np.asarray(pc.list_element(lists, 0)))
                if "seq_lengths" in rows.column_names:
                    pieces.append(np.asarray(rows["seq_lengths"].flatten()))
        self.lengths, self.firsts, self.pieces = map(np.concatenate, (lengths, firsts, pieces))

    def check_against(self, given: "_Contents") -> None:
        require(np.array_equal(self.counts, given.counts), "some tokens are lost or doubled")
        marks = self.firsts[self.firsts >= _VOCABULARY]
        drift = np.corrcoef(marks, np.arange(len(marks)))[0, 1]
        require(len(marks) < 100 or drift < 0.4, "the lists are still in input order")


def check_packed(source: Path, output: Path, *, length: int) -> str:
    given, found = _Contents(source), _Contents(output)
    found.check_against(given)
    require(found.lengths.max() <= length, "a row is too long")
    ends, piece_ends = (np.cumsum(x, dtype=np.int64) for x in (found.lengths, found.pieces))
    require(bool(np.isin(ends, piece_ends).all()), "seq_lengths does not add up to the rows")
    short = np.bincount(given.lengths[given.lengths <= length], minlength=length + 1)
    whole = np.bincount(found.pieces, minlength=length + 1) >= short
    require(bool(whole.all()), "a list that fits in a row was cut")
    return f"{found.lengths.mean() / length:.3%} full"


def check_batched(source: Path, output: Path, *, budget: int = 1 << 30) -> str:
    given, found, sizes = _Contents(source, budget), _Contents(output), batch_sizes(output)
    found.check_against(given)
    require(np.array_equal(np.sort(found.lengths), np.sort(given.lengths)), "a list was changed")
    padded = np.maximum.reduceat(found.lengths, np.cumsum(sizes) - sizes) * sizes.astype(np.int64)
    require(padded.max() <= budget, "a batch is over the budget")
    return f"{1 - found.lengths.sum() / padded.sum():.2%} padding"
