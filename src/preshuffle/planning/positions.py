"""Computes the places, then the batches and seats, then the positions of a block's examples."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import Bools, Ints, copies, ints, members
from preshuffle.order.batching.reseated import Reseated
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.plan import Plan
from preshuffle.records.block import (
    Block,
    ManyExamples,
    joined_up_to,
    rows_in_split,
)

_NONE = np.empty(0, np.int64)

FIRST, REPEAT, DROPPED = range(3)
"""The fate of an example in a row of `seat_rows`."""

_NUMBERS = "class_index", "ordinal"
_SEATS = {"epoch": "i4", "row": "i4", "fate": "i1", "window": "i4", "batch": "i4", "seat": "i8"}


@dataclass(frozen=True)
class NumberedBlock(ManyExamples):
    """A block whose examples have their ordinals, and the plan that they belong to."""

    block: Block
    plan: Plan
    seats: Iterable[pa.RecordBatch] | None = None  # As in `seat_rows`, if windows have chosen them.

    @property
    def nbytes(self) -> int:
        return self.block.nbytes


@dataclass(frozen=True)
class Placement(ManyExamples):
    """Where a block's examples go in one epoch.

    The arrays from `rows` on have an entry for each appearance of an example, so a repeated example
    has several. An array is empty until its step fills it in. No payload is copied.
    """

    block: Block
    plan: Plan
    epoch: EpochPlan
    dropped: Ints  # Rows of the block that the epoch leaves out.
    rows: Ints  # The example's row in the block.
    classes: Ints
    repeats: Bools  # Whether the example has appeared before in this epoch.
    places: Ints  # In the class's shuffled stream.
    batches: Ints  # What these two count depends on the batching mode.
    seats: Ints
    positions: Ints  # The epoch is sorted by these.

    @property
    def nbytes(self) -> int:
        return self.block.nbytes


def shuffle(numbered: NumberedBlock, limit: int) -> Iterator[Placement]:
    """Gives each example its places in each epoch, in placements of at most `limit` appearances."""
    block, plan = numbered.block, numbered.plan
    if numbered.seats is not None:
        yield from _seated(block, plan, numbered.seats, limit)
        return
    for epoch in plan.epochs:
        rows = rows_in_split(block.examples, epoch.split)
        classes, ordinals = (ints(block.examples[c]).take(rows) for c in _NUMBERS)
        dropped, appearances = epoch.rings.place(classes, ordinals, limit)
        empty = _empty(block, plan, epoch)
        if len(dropped):
            yield replace(empty, dropped=rows[dropped])
        for some, places, repeats in appearances:
            chosen, owners = rows.take(some), classes.take(some)
            yield replace(empty, rows=chosen, classes=owners, repeats=repeats, places=places)


def seat_rows(epoch: int, rows: Ints, fates: object, *where: object) -> pa.RecordBatch:
    """The fate of some of a block's rows, and the window, the batch and the seat of each."""
    columns = dict(zip(_SEATS, (epoch, rows, fates, *(where or (0, 0, 0))), strict=True))
    return pa.record_batch(
        {
            name: np.broadcast_to(np.asarray(x, _SEATS[name]), len(rows))
            for name, x in columns.items()
        }
    )


def _seated(
    block: Block, plan: Plan, seats: Iterable[pa.RecordBatch], limit: int
) -> Iterator[Placement]:
    for held in joined_up_to(seats, limit):
        epochs, rows, fates, *where = map(ints, held.columns)
        for index, own in members(epochs):
            epoch, kept = plan.epochs[index], own[fates[own] != DROPPED]
            assert isinstance(epoch.batching, Reseated)
            if len(kept) < len(own):
                yield replace(_empty(block, plan, epoch), dropped=rows[own[fates[own] == DROPPED]])
            if len(kept):
                yield replace(
                    _empty(block, plan, epoch),
                    rows=rows[kept],
                    classes=ints(block.examples["class_index"])[rows[kept]],
                    repeats=fates[kept] == REPEAT,
                    places=epoch.batching.places(*(column[kept] for column in where)),
                )


def _empty(block: Block, plan: Plan, epoch: EpochPlan) -> Placement:
    return Placement(block, plan, epoch, _NONE, _NONE, _NONE, _NONE > 0, _NONE, _NONE, _NONE, _NONE)


def pack(placement: Placement) -> Placement:
    batches, seats = placement.epoch.batching.pack(placement.classes, placement.places)
    return replace(placement, batches=batches, seats=seats)


def order(placement: Placement, limit: int) -> Iterator[Placement]:
    batching = placement.epoch.batching
    placement = replace(
        placement, positions=batching.order(placement.classes, placement.batches, placement.seats)
    )
    counts = batching.appearances(placement.positions)
    if counts is None:
        yield placement
        return
    dropped = np.append(placement.dropped, placement.rows[counts == 0])
    if len(dropped):
        yield replace(_select(placement, _NONE), dropped=dropped)
    for some, lap in copies(counts, limit):
        again = _select(placement, some)
        yield replace(
            again,
            repeats=again.repeats | (lap > 0),
            places=again.places + lap * batching.lengths[again.classes],
            positions=again.positions + lap * batching.span,
        )


def _select(placement: Placement, some: Ints) -> Placement:
    names = ("rows", "classes", "repeats", "places", "batches", "seats", "positions")
    return replace(
        placement, dropped=_NONE, **{name: getattr(placement, name)[some] for name in names}
    )
