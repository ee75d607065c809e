"""Joins what has been read into blocks, so that small files do not make small blocks."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa

from preshuffle.options.memory import LARGE_RECORD, Budget
from preshuffle.records.block import concat, sizes_of, without
from preshuffle.records.pointers import paths_of
from preshuffle.storage import storage_of

T = TypeVar("T")

_BLOCKS_A_WORKER = 16


def coalesce(
    batches: Iterable[pa.RecordBatch | T], budget: Budget, input_bytes: int
) -> Iterator[pa.RecordBatch | T]:
    """Yields the same rows in the same order. `input_bytes` is the size of all the sources.

    Anything else among the batches, such as the line of a bad record, passes through at once.
    """
    # Each block sends a parcel to each range, so a large input is better off with wider blocks.
    plenty = input_bytes // (_BLOCKS_A_WORKER * budget.workers * budget.block_bytes)
    held, width = list[pa.RecordBatch](), min(max(plenty, 1), budget.widest)
    load = np.zeros(3, np.int64)  # The rows that are held, their bytes, and the bytes pointed to.
    for batch in batches:
        if not isinstance(batch, pa.RecordBatch):
            yield batch
            continue
        if not len(batch):
            continue
        in_place = budget.in_place and "file" in batch.column_names
        if in_place and storage_of(paths_of(batch)[0]).local:
            batch = without(batch, "payload")  # The pointers to a local file are enough.
        inline = "payload" in batch.column_names
        own = np.array([len(batch), batch.nbytes, 0 if inline else sizes_of(batch).sum()])
        alone = inline and _share(budget, *own) > 0.25  # Not worth a copy of its records.
        unlike = held and held[0].column_names != batch.column_names
        if held and (alone or unlike or _share(budget, *load + own) > (1 if inline else width)):
            yield concat(held)
            held, load = [], np.zeros_like(load)
        if alone:
            yield batch
        else:
            held.append(batch)
            load += own
    if held:
        yield concat(held)


def _share(budget: Budget, rows: int, nbytes: int, pointed_to: int) -> float:
    """How much of a block these fill. Small records count even if they are only pointed to."""
    loaded_later = pointed_to if pointed_to < LARGE_RECORD * rows else 0
    return max((nbytes + loaded_later) / budget.block_bytes, rows / budget.block_rows)
