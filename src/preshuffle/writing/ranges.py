"""Moves each example to the range of steps that it belongs to, and sorts it there.

The rows that travel have a payload (or a pointer to it), `position`, `class_index` and `origin`.
With `--origins` they also have the columns that say where they lay.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from preshuffle.dataset import origins
from preshuffle.kernel.arrays import Ints, ints, order_of_distinct, slices_within, stable_order
from preshuffle.kernel.hashing import derive
from preshuffle.options.memory import ROW_BYTES, Budget
from preshuffle.order.rounding import ceil_div
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.plan import Plan
from preshuffle.planning.positions import Placement
from preshuffle.records import hops
from preshuffle.records.block import Parcel, holds_rows, sizes_of, with_columns
from preshuffle.records.gatherer import Gatherer
from preshuffle.records.pointers import POINTERS, forget_other_files

# Records are gathered in pieces that stay in the cache until they are written.
_SLICE_BYTES = 4 << 20
_COLUMN_BYTES = 16 << 10  # Each column of a piece costs several calls, so wide rows get more.


def address(epoch: EpochPlan, number: int) -> int:
    """The key of one of an epoch's ranges, groups of ranges, or shards."""
    return epoch.index << 32 | number


def addressee(plan: Plan, key: int) -> tuple[EpochPlan, int]:
    return plan.epochs[key >> 32], key & 0xFFFFFFFF


def set_out(placement: Placement, hops_left: int, budget: Budget) -> Iterator[Parcel]:
    """Like `hops.set_out`, with the ranges of the epoch as the targets."""
    needed, base = hops.digits(len(placement.epoch.cuts), budget)
    if needed == hops_left + 1:
        for parcel in _scatter(placement, budget, base**hops_left):
            if hops_left:
                targets = _range_of(placement.epoch, ints(parcel.rows["position"]))
                parcel = Parcel(parcel.key, hops.with_targets(parcel.rows, targets, base))
            yield parcel


def _scatter(placement: Placement, budget: Budget, width: int) -> Iterator[Parcel]:
    epoch, examples = placement.epoch, placement.block.examples
    inline = "payload" in examples.column_names
    carried = *(("payload", "size") if inline else POINTERS), "origin", *origins.SCHEMA.names
    load = Gatherer([examples.select([c for c in carried if c in examples.column_names])])
    if holds_rows(examples):
        # Rows are taken column by column, which misses the cache for every value unless each parcel
        # is sorted already. Then the range only merges them.
        order, limit = _order_of_sparse(placement.positions), 2 * budget.block_bytes
    else:
        order = stable_order(_range_of(epoch, placement.positions) // width, len(epoch.cuts))
        limit = min(budget.block_bytes, _SLICE_BYTES) if inline else 1 << 62
    # A group of ranges has just so many keys that none gets more than a worker can sort.
    lanes = min(ceil_div(epoch.weight * width, len(epoch.cuts) * budget.range_bytes), width)
    for part, taken in load.take(placement.rows[order], limit):
        positions, classes = placement.positions[order[part]], placement.classes[order[part]]
        rows = with_columns(taken, position=positions, class_index=classes.astype(np.int32))
        lane, firsts = derive(int(positions[0])) % lanes, epoch.cuts[width::width]
        # The positions are in the order of their targets, which is all that bisection needs.
        edges = np.concatenate([[0], np.searchsorted(positions, firsts), [len(rows)]])
        for target in np.flatnonzero(np.diff(edges)).tolist():
            some = forget_other_files(rows[edges[target] : edges[target + 1]])
            yield Parcel(address(epoch, target * width + lane), some)


def _order_of_sparse(positions: Ints) -> Ints:
    """An argsort. Sorting each position together with its index is several times faster."""
    bits = len(positions).bit_length()
    if int(positions.max(initial=0)) >> (63 - bits):
        return np.argsort(positions)
    return np.sort(positions << bits | np.arange(len(positions))) & ((1 << bits) - 1)


class SortedRange:
    """Iterating over it gives the rows of a range in order, in small slices, once.

    Ranges are planned from the mean size of a record. One that turns out too heavy, because sizes
    follow the order or one batch is huge, is sorted in several passes over its parcels.
    """

    def __init__(self, parcels: Iterable[pa.RecordBatch], budget: Budget, *, mapped: bool) -> None:
        self._parcels, self._budget, self._mapped = parcels, budget, mapped
        self._held: list[pa.RecordBatch] = []
        positions, weights, load = list[Ints](), list[Ints](), 0
        for rows in parcels:
            positions.append(ints(rows["position"]).copy())
            weights.append(_weights(rows))
            load += int(weights[-1].sum())
            self._held.append(rows)
            if load > 1.25 * budget.range_bytes:
                self._held.clear()
        self._positions, self._weights = np.concatenate(positions), np.concatenate(weights)
        self._order = order_of_distinct(self._positions)

    def outline(self) -> tuple[Ints, Ints]:
        """The positions in order, and the bytes of the payload that is held for each."""
        return self._positions[self._order], self._weights[self._order] - ROW_BYTES

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        if self._held:
            yield from _taken(self._held, self._order, self._mapped)
            return
        positions, sizes = self.outline()
        for part in slices_within(sizes + ROW_BYTES, self._budget.range_bytes):
            low, high = positions[part.start], positions[part.stop - 1]
            held = [some for rows in self._parcels if len(some := _between(rows, low, high))]
            order = order_of_distinct(np.concatenate([ints(rows["position"]) for rows in held]))
            yield from _taken(held, order, self._mapped)


def batches_in(
    key: int, parcels: Iterable[pa.RecordBatch], plan: Plan, budget: Budget
) -> Iterator[tuple[int, int, pa.Array]]:
    """For each batch of a range: its step, the class of one of its examples, and its payloads."""
    epoch, number = addressee(plan, key)
    in_order = SortedRange(parcels, budget, mapped=False)
    sizes, slices = epoch.batching.batch_sizes(in_order.outline()[0]), iter(in_order)
    rows = next(slices)
    for step, size in enumerate(sizes.tolist(), int(epoch.range_steps[number])):
        class_index, parts = 0, []
        while size:
            rows = rows if len(rows) else next(slices)
            class_index = rows["class_index"][0].as_py()
            parts.append(rows["payload"][:size])
            rows, size = rows[size:], size - len(parts[-1])
        yield step, class_index, pa.concat_arrays(parts)


def _between(rows: pa.RecordBatch, low: int, high: int) -> pa.RecordBatch:
    positions = ints(rows["position"])
    return rows.filter((low <= positions) & (positions <= high))


def _taken(held: list[pa.RecordBatch], order: Ints, mapped: bool) -> Iterator[pa.RecordBatch]:
    gatherer = Gatherer(held, mapped=mapped)
    columns = held[0]["payload"].type.num_fields if holds_rows(held[0]) else 1
    held.clear()
    limit = max(_SLICE_BYTES, min(columns * _COLUMN_BYTES, 4 * _SLICE_BYTES))
    return (rows for _, rows in gatherer.take(order, limit))


def _weights(rows: pa.RecordBatch) -> Ints:
    """What each row takes in memory, which is little if it only points to its payload."""
    if "payload" not in rows.column_names:
        return np.full(len(rows), ROW_BYTES)
    return sizes_of(rows) + ROW_BYTES


def _range_of(epoch: EpochPlan, positions: Ints) -> Ints:
    return np.searchsorted(epoch.cuts[1:], positions, side="right")
