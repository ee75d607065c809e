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
from preshuffle.dataset.manifest import Inputs
from preshuffle.kernel.arrays import Ints, ints, members, ranks_in_runs
from preshuffle.kernel.hashing import keyed
from preshuffle.options.memory import Budget
from preshuffle.order.rounding import ceil_div
from preshuffle.records.block import Block, Parcel, concat, with_columns, without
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
    parts: int
    passes: int  # In how many a part is solved, to stay within the budget.


def choose_routes(read: Inputs, pack_length: int | None, claims: int, budget: Budget) -> Routes:
    """For the examples that were read, or their pieces, and about so many claims."""
    further_pieces = int(read.tokens.read) // pack_length if read.tokens and pack_length else 0
    rows = read.examples + further_pieces + claims
    parts = ceil_div(rows, PART_ROWS)
    return Routes(parts, ceil_div(rows, parts * max(budget.bucket_rows, budget.block_rows)))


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
        yield to_parts(key, with_columns(rows, block=np.full(len(rows), key)), routes)


def towards_blocks(sender: int, answers: pa.RecordBatch, routes: Routes) -> Addressed:
    """The answers for one block meet at one of as many keys as there are parts."""
    return Addressed(
        sender, answers, part_of(keyed(0, ints(answers["block"])), routes.parts), routes.parts
    )


def to_blocks(_: int, parcels: Iterable[pa.RecordBatch]) -> Iterator[Parcel]:
    answers = concat(list(parcels))
    keys, numbers = np.unique(answers["block"], return_inverse=True)
    for number, own in members(numbers):
        yield Parcel(int(keys[number]), without(answers, "block").take(own))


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
