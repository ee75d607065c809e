"""Moves each example to the range of steps that it belongs to, and sorts it there.

The rows that travel have a payload (or a pointer to it), `position`, `class_index` and `origin`.
"""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import (
    Ints,
    ints,
    members,
    order_of_distinct,
    slices_within,
    stable_order,
)
from preshuffle.kernel.hashing import derive
from preshuffle.options.memory import ROW_BYTES, Budget
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.plan import Plan
from preshuffle.planning.positions import Placement
from preshuffle.records.block import Parcel, concat, in_groups, sizes_of, with_columns
from preshuffle.records.gather import Gatherer
from preshuffle.records.pointers import POINTERS, forget_other_files

# Records are gathered in pieces that stay in the cache until they are written.
_SLICE_BYTES = 4 << 20


def address(epoch: EpochPlan, number: int) -> int:
    """The key of one of an epoch's ranges, groups of ranges, or shards."""
    return epoch.index << 32 | number


def addressee(plan: Plan, key: int) -> tuple[EpochPlan, int]:
    return plan.epochs[key >> 32], key & 0xFFFFFFFF


def to_ranges(placement: Placement, budget: Budget) -> Iterator[Parcel]:
    """Sends examples straight to their ranges, if their epoch has few."""
    if len(placement.epoch.cuts) <= budget.fan_out:
        yield from _scatter(placement, budget, width=1)


def to_groups(placement: Placement, budget: Budget) -> Iterator[Parcel]:
    """Sends examples to groups of ranges, if their epoch has many. `forward` sends them on.

    With very many ranges, a block would leave only a few records for each. The detour keeps parcels
    large and few.
    """
    if (count := len(placement.epoch.cuts)) > budget.fan_out:
        yield from _scatter(placement, budget, width=math.isqrt(count) + 1)


def _scatter(placement: Placement, budget: Budget, width: int) -> Iterator[Parcel]:
    epoch, examples = placement.epoch, placement.block.examples
    targets = _range_of(epoch, placement.positions) // width
    inline = "payload" in examples.column_names
    carried = ("payload", "size") if inline else POINTERS
    load = Gatherer(
        [examples.select([*(c for c in carried if c in examples.column_names), "origin"])]
    )
    # Rows are taken column by column, which misses the cache for every value unless each parcel is
    # sorted already. Then the range only merges them.
    is_rows = "size" in examples.column_names
    order = np.argsort(placement.positions) if is_rows else stable_order(targets, len(epoch.cuts))
    limit = min(budget.block_bytes, _SLICE_BYTES) if inline else 1 << 62
    for part, taken in load.take(placement.rows[order], limit):
        some = order[part]
        rows = with_columns(
            taken,
            position=placement.positions[some],
            class_index=placement.classes[some].astype(np.int32),
        )
        # A group has as many keys as it has ranges, so that no key gets more than a range's bytes.
        lane, going = derive(int(placement.positions[some[0]])) % width, targets[some]
        edges = [0, *(np.flatnonzero(going[1:] != going[:-1]) + 1).tolist(), len(some)]
        for start, stop in itertools.pairwise(edges):
            key = address(epoch, int(going[start]) * width + lane)
            yield Parcel(key, forget_other_files(rows[start:stop]))


def forward(
    key: int, parcels: Iterable[pa.RecordBatch], plan: Plan, budget: Budget
) -> Iterator[Parcel]:
    """Sends the rows of a group of ranges on to their ranges, a block at a time."""
    epoch, _ = addressee(plan, key)
    for held in in_groups(parcels, _weights, budget.block_bytes):
        rows = concat(held)
        for number, some in members(_range_of(epoch, ints(rows["position"]))):
            yield Parcel(address(epoch, number), forget_other_files(rows.take(some)))


class SortedRange:
    """Iterating over it gives the rows of a range in order, in small slices, once.

    Ranges are planned from the mean size of a record. One that turns out too heavy, because sizes
    follow the order or one batch is huge, is sorted in several passes over its parcels.
    """

    def __init__(self, parcels: Iterable[pa.RecordBatch], budget: Budget, *, mapped: bool) -> None:
        self._parcels, self._budget, self._mapped = parcels, budget, mapped
        self._held: list[pa.RecordBatch] = []
        self._positions, self._weights, load = list[Ints](), list[Ints](), 0
        for rows in parcels:
            self._positions.append(ints(rows["position"]).copy())
            self._weights.append(_weights(rows))
            load += int(self._weights[-1].sum())
            self._held.append(rows)
            if load > 1.25 * budget.range_bytes:
                self._held.clear()

    def outline(self) -> tuple[Ints, Ints]:
        """The positions in order, and the bytes of the payload that is held for each."""
        positions = np.concatenate(self._positions)
        order = order_of_distinct(positions)
        return positions[order], np.concatenate(self._weights)[order] - ROW_BYTES

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        if self._held:
            yield from _sorted(self._held, self._mapped)
            return
        positions, sizes = self.outline()
        for part in slices_within(sizes + ROW_BYTES, self._budget.range_bytes):
            low, high = positions[part.start], positions[part.stop - 1]
            held = [some for rows in self._parcels if len(some := _between(rows, low, high))]
            yield from _sorted(held, self._mapped)


def _between(rows: pa.RecordBatch, low: int, high: int) -> pa.RecordBatch:
    positions = ints(rows["position"])
    return rows.filter((low <= positions) & (positions <= high))


def _sorted(held: list[pa.RecordBatch], mapped: bool) -> Iterator[pa.RecordBatch]:
    gatherer = Gatherer(held, mapped=mapped)
    held.clear()
    order = order_of_distinct(ints(gatherer.rows["position"]))
    return (rows for _, rows in gatherer.take(order, _SLICE_BYTES))


def _weights(rows: pa.RecordBatch) -> Ints:
    """What each row takes in memory, which is little if it only points to its payload."""
    if "payload" not in rows.column_names:
        return np.full(len(rows), ROW_BYTES)
    return sizes_of(rows) + ROW_BYTES


def _range_of(epoch: EpochPlan, positions: Ints) -> Ints:
    return np.searchsorted(epoch.cuts[1:], positions, side="right")
