"""Joins what has been read into blocks, so that small files do not make small blocks."""

import operator
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import pyarrow as pa

from preshuffle.options.memory import LARGE_RECORD, Budget
from preshuffle.records.block import concat, sizes_of, without
from preshuffle.records.pointers import paths_of
from preshuffle.storage import storage_of

T = TypeVar("T")

_BLOCKS_A_WORKER = 16


class _Load(NamedTuple):
    rows: int = 0
    nbytes: int = 0
    pointed_to: int = 0  # The bytes of records that are left in their files.

    def plus(self, other: "_Load") -> "_Load":
        return _Load(*map(operator.add, self, other))

    def share(self, budget: Budget) -> float:
        """How much of a block it fills. Small records count in full, as they are loaded later."""
        loaded = self.pointed_to if self.pointed_to < LARGE_RECORD * self.rows else 0
        return max((self.nbytes + loaded) / budget.block_bytes, self.rows / budget.block_rows)


def coalesce(
    batches: Iterable[pa.RecordBatch | T], budget: Budget, input_bytes: int
) -> Iterator[pa.RecordBatch | T]:
    """Yields the same rows in the same order. `input_bytes` is the size of all the sources.

    Anything else among the batches, such as the line of a bad record, passes through at once.
    """
    # Each block sends a parcel to each range, so a large input is better off with wider blocks.
    plenty = input_bytes // (_BLOCKS_A_WORKER * budget.workers * budget.block_bytes)
    held, load, width = list[pa.RecordBatch](), _Load(), min(max(plenty, 1), budget.widest)
    for batch in batches:
        if not isinstance(batch, pa.RecordBatch):
            yield batch
            continue
        if not len(batch):
            continue
        batch = _lighten(batch, budget)
        inline = "payload" in batch.column_names
        own = _Load(len(batch), batch.nbytes, 0 if inline else int(sizes_of(batch).sum()))
        alone = inline and own.share(budget) > 0.25  # Not worth a copy of its records.
        unlike = held and held[0].column_names != batch.column_names
        if held and (alone or unlike or load.plus(own).share(budget) > (1 if inline else width)):
            yield concat(held)
            held, load = [], _Load()
        if alone:
            yield batch
        else:
            held.append(batch)
            load = load.plus(own)
    if held:
        yield concat(held)


def _lighten(batch: pa.RecordBatch, budget: Budget) -> pa.RecordBatch:
    """Keeps only the pointers to records that lie in a local file."""
    in_place = budget.in_place and "file" in batch.column_names
    return without(batch, "payload") if in_place and storage_of(paths_of(batch)[0]).local else batch
