"""Moves each example to the range of steps that it belongs to, and sorts it there.

The rows that travel have a payload (or a pointer to it), `position`, `class_index` and `origin`.
With `--origins` they also have the columns that say where they lay.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from preshuffle.dataset import origins
from preshuffle.kernel.arrays import Ints, ints, order_of_distinct, slices_within, starts_of
from preshuffle.kernel.hashing import derive
from preshuffle.kernel.take import Joined
from preshuffle.options.memory import ROW_BYTES, Budget
from preshuffle.order.rounding import ceil_div
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.plan import Plan
from preshuffle.planning.positions import Placement
from preshuffle.records import hops
from preshuffle.records.block import Parcel, holds_rows, sizes_of, with_columns, without
from preshuffle.records.gatherer import Gatherer, without_crumbs
from preshuffle.records.pointers import POINTERS, forget_other_files, payloads_of

_FACTS = ("position", "class_index", "origin", *origins.COLUMNS)

# Payloads are gathered in pieces that stay in the cache until they are written.
_PIECE_BYTES = 4 << 20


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
    """Sorts a block, and cuts it where the ranges meet.

    So a range only merges its parcels, and reads each of them from front to back. Every access at
    random stays within one column of one block, which the processor's cache holds.
    """
    epoch, examples = placement.epoch, placement.block.examples
    inline = "payload" in examples.column_names
    carried = *(("payload", "size") if inline else POINTERS), "origin", *origins.COLUMNS
    load = Gatherer([examples.select([c for c in carried if c in examples.column_names])])
    order, in_order = _sorted_sparse(placement.positions)
    chosen, limit = placement.rows.take(order), 2 * budget.block_bytes
    if not holds_rows(examples):
        limit = min(budget.block_bytes, _PIECE_BYTES) if inline else 1 << 62
    # A group of ranges has just so many keys that none gets more than a worker can sort.
    lanes = min(ceil_div(epoch.weight * width, len(epoch.cuts) * budget.range_bytes), width)
    narrow_classes = placement.classes.astype(np.int32)
    for part in slices_within(sizes_of(examples).take(chosen), limit):
        positions, classes = in_order[part], narrow_classes.take(order[part])
        rows = with_columns(load.take(chosen[part]), position=positions, class_index=classes)
        lane, firsts = derive(int(positions[0])) % lanes, epoch.cuts[width::width]
        edges = np.concatenate([[0], np.searchsorted(positions, firsts), [len(rows)]])
        for target in np.flatnonzero(np.diff(edges)).tolist():
            some = forget_other_files(rows[edges[target] : edges[target + 1]])
            yield Parcel(address(epoch, target * width + lane), some)


def _sorted_sparse(positions: Ints) -> tuple[Ints, Ints]:
    """An argsort, and its result. Sorting each position with its index is several times faster."""
    bits = len(positions).bit_length()
    if int(positions.max(initial=0)) >> (63 - bits):
        return (order := np.argsort(positions)), positions[order]
    both = np.sort(positions << bits | np.arange(len(positions)))
    return both & ((1 << bits) - 1), both >> bits


class SortedRange:
    """The examples of a range in order. `facts` has their `size`, and all else but their payloads.

    Ranges are planned from the mean size of a record. One that turns out too heavy, because sizes
    follow the order or one batch is huge, is sorted in several passes over its parcels.
    """

    def __init__(self, parcels: Iterable[pa.RecordBatch], budget: Budget, *, mapped: bool) -> None:
        self._parcels, self._budget, self._mapped = parcels, budget, mapped
        self._held: list[pa.RecordBatch] = []
        facts, load = list[pa.StructArray](), 0
        for rows in without_crumbs(parcels):
            names, sizes = [x for x in _FACTS if x in rows.column_names], sizes_of(rows)
            self._held.append(_payloads_in(rows))
            own = [*rows.select(names).columns, pa.array(sizes)]
            # A copy, or it would keep the parcel's payloads in memory.
            facts.append(pa.concat_arrays([pa.StructArray.from_arrays(own, [*names, "size"])]))
            load += ROW_BYTES * len(rows) + int(sizes.sum()) * ("payload" in rows.column_names)
            if load > 1.25 * budget.range_bytes:
                self._held.clear()
        self._order = order_of_distinct(np.concatenate([ints(x.field("position")) for x in facts]))
        self.facts = pa.RecordBatch.from_struct_array(Joined(facts).take(self._order))

    def payloads(self, starts: Ints | None = None) -> Iterator[tuple[slice, pa.Array]]:
        """Yields them once, in pieces, each with its rows of `facts`.

        Pieces are small, unless `starts` says where they should start.
        """
        positions, sizes = ints(self.facts["position"]), ints(self.facts["size"])
        if self._held:
            yield from self._pieces(self._held, self._order, slice(0, len(sizes)), starts)
            return
        for part in slices_within(sizes + ROW_BYTES, self._budget.range_bytes):
            low, high = positions[part.start], positions[part.stop - 1]
            wanted = (_between(rows, low, high) for rows in self._parcels)
            held = list(without_crumbs(filter(len, wanted)))
            order = order_of_distinct(np.concatenate([ints(rows["position"]) for rows in held]))
            held = list(map(_payloads_in, held))
            yield from self._pieces(held, order, part, starts)

    def _pieces(
        self, held: list[pa.RecordBatch], order: Ints, part: slice, starts: Ints | None
    ) -> Iterator[tuple[slice, pa.Array]]:
        """`held` has the payloads of this part of the range, and `order` sorts them."""
        gatherer, sizes = Gatherer(held, mapped=self._mapped), ints(self.facts["size"])
        held.clear()
        # Work on a piece may take several times its size, as work on a block does.
        limit = _PIECE_BYTES if starts is None else 2 * self._budget.block_bytes // 3
        within = [] if starts is None else starts[(part.start < starts) & (starts < part.stop)]
        for first, stop in itertools.pairwise([part.start, *within, part.stop]):
            for some in slices_within(sizes[first:stop], limit):
                indices = order[first - part.start :][some]
                piece = slice(first + some.start, first + some.stop)
                yield piece, payloads_of(gatherer.take(indices))


def batches_in(
    key: int, parcels: Iterable[pa.RecordBatch], plan: Plan, budget: Budget
) -> Iterator[tuple[int, int, pa.Array]]:
    """For each batch of a range: its step, the class of one of its examples, and its payloads."""
    epoch, number = addressee(plan, key)
    in_order = SortedRange(parcels, budget, mapped=False)
    sizes = epoch.batching.batch_sizes(ints(in_order.facts["position"]))
    classes = ints(in_order.facts["class_index"])[starts_of(sizes)].tolist()
    pieces = (piece for _, piece in in_order.payloads())
    payloads, steps = next(pieces), itertools.count(int(epoch.range_steps[number]))
    for step, size, class_index in zip(steps, sizes.tolist(), classes, strict=False):
        parts = []
        while size:
            payloads = payloads if len(payloads) else next(pieces)
            parts.append(payloads[:size])
            payloads, size = payloads[size:], size - len(parts[-1])
        yield step, class_index, pa.concat_arrays(parts)


def _between(rows: pa.RecordBatch, low: int, high: int) -> pa.RecordBatch:
    positions = ints(rows["position"])
    return rows.filter((low <= positions) & (positions <= high))


def _payloads_in(rows: pa.RecordBatch) -> pa.RecordBatch:
    return without(rows, *_FACTS, "size")


def _range_of(epoch: EpochPlan, positions: Ints) -> Ints:
    return np.searchsorted(epoch.cuts[1:], positions, side="right")
