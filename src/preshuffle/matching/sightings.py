"""The pass without payloads that brings equal fingerprints together.

Each block sends a *sighting* for each of its values to the *part* that the fingerprint falls in. So
a value that fills the whole input takes only a row for each block. A part decides the fate of each
copy, and answers those that change.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from preshuffle.dataset.history import part_of
from preshuffle.kernel.arrays import Ints, ints, ranks_in_runs
from preshuffle.options.memory import Budget
from preshuffle.order.rounding import ceil_div
from preshuffle.records.block import Block, concat, with_columns
from preshuffle.records.hops import Addressed

PART_ROWS = 1 << 19
"""About the sightings in a part. The files of a history follow from it, so no budget changes it."""


class Sighted(NamedTuple):
    """A block, and its sightings. Each is of `count` items, which lie in `order` from `start` on.

    An item is an example, or a piece of one.
    """

    block: Block
    order: Ints
    sightings: pa.RecordBatch

    @property
    def nbytes(self) -> int:
        return self.block.nbytes


class Routes(NamedTuple):
    block_keys: Ints  # Sorted.
    parts: int
    passes: int  # In how many a part is solved, to stay within the budget.


def choose_routes(sizes: Iterable[tuple[int, int]], more: int, budget: Budget) -> Routes:
    """Takes each block's key and its number of items, and how many `more` rows will come."""
    keys, items = np.array(sorted(sizes), np.int64).reshape(-1, 2).T
    rows = max(int(items.sum()) + more, 1)
    parts = ceil_div(rows, PART_ROWS)
    return Routes(keys, parts, ceil_div(rows, parts * max(budget.bucket_rows, budget.block_rows)))


def grouped(columns: Sequence[npt.NDArray[Any]]) -> tuple[Ints, Ints]:
    """A stable order of the rows by these columns, and where each run of equal rows starts in it.

    The first column is a hash. So sorting its high bits, with the row's number below them, leaves
    only a few rows for a slower sort.
    """
    size = len(columns[0])
    bits = size.bit_length()
    packed = np.sort(columns[0] >> bits << bits | np.arange(size, dtype=np.uint64))
    order, heads = (packed & ((1 << bits) - 1)).view(np.int64), packed >> bits
    tied = np.flatnonzero(heads[1:] == heads[:-1])

    def unequal() -> npt.NDArray[Any]:
        before, after = order[tied], order[tied + 1]
        return np.asarray(np.any([x.take(before) != x.take(after) for x in columns], axis=0))

    if (differs := unequal()).any():
        unsure = np.flatnonzero(np.isin(heads, heads[tied[differs]]))
        some = order[unsure]
        order[unsure] = some[np.lexsort([column[some] for column in reversed(columns)])]
        differs = unequal()
    is_start = np.ones(size, bool)
    is_start[tied[~differs] + 1] = False
    return order, np.flatnonzero(is_start)


def numbers_of(order: Ints, starts: Ints) -> Ints:
    """The number of each row's run, from what `grouped` gives."""
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(starts)).repeat(np.diff(starts, append=len(order)))
    return numbers


def sightings_of(items: pa.RecordBatch) -> tuple[Ints, pa.RecordBatch]:
    """Makes one row of equal ones. The first column is `high`."""
    columns = (x.indices if pa.types.is_dictionary(x.type) else x for x in items.columns)
    order, starts = grouped(list(map(np.asarray, columns)))
    counts = np.diff(starts, append=len(order))
    runs = {"start": starts.astype(np.int32), "count": counts.astype(np.int32)}
    return order, with_columns(items.take(order[starts]), **runs)


def to_parts(sender: int, rows: pa.RecordBatch, routes: Routes) -> Addressed:
    return Addressed(sender, rows, part_of(np.asarray(rows["high"]), routes.parts), routes.parts)


def from_block(key: int, parcels: Iterable[pa.RecordBatch], routes: Routes) -> Iterator[Addressed]:
    for rows in parcels:
        block = np.full(len(rows), np.searchsorted(routes.block_keys, key), np.int32)
        yield to_parts(key, with_columns(rows, block=block), routes)


def in_passes(
    parcels: Iterable[pa.RecordBatch], routes: Routes, part: int
) -> Iterator[list[pa.RecordBatch]]:
    """A part's parcels, for one stretch of fingerprints after another."""
    if routes.passes == 1:
        yield list(parcels)
        return
    stretches = routes.parts * routes.passes
    for number in range(part * routes.passes, (part + 1) * routes.passes):
        own = (x.filter(part_of(np.asarray(x["high"]), stretches) == number) for x in parcels)
        if found := list(filter(len, own)):
            yield found


def answered(order: Ints, answers: list[pa.RecordBatch]) -> tuple[Ints, pa.RecordBatch]:
    """The items that these answers are for, and the answer for each."""
    rows = concat(answers)
    counts = ints(rows["count"])
    each = np.arange(len(rows)).repeat(counts)
    return order[ints(rows["start"])[each] + ranks_in_runs(counts)], rows.take(each)
