"""Computes the places, then the batches and seats, then the positions of a block's examples."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from preshuffle.kernel.arrays import Bools, Ints, copies, ints
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.plan import Plan
from preshuffle.records.block import Block, rows_in_split

_NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class NumberedBlock:
    """A block whose examples have their ordinals, and the plan that they belong to."""

    block: Block
    plan: Plan

    @property
    def nbytes(self) -> int:
        return self.block.nbytes


@dataclass(frozen=True)
class Placement:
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
    for epoch in plan.epochs:
        rows = rows_in_split(block.examples, epoch.split)
        classes, ordinals = (ints(block.examples[c])[rows] for c in ("class_index", "ordinal"))
        dropped, appearances = epoch.rings.place(classes, ordinals, limit)
        empty = Placement(
            block, plan, epoch, _NONE, _NONE, _NONE, _NONE > 0, _NONE, _NONE, _NONE, _NONE
        )
        if len(dropped):
            yield replace(empty, dropped=rows[dropped])
        for some, places, repeats in appearances:
            yield replace(
                empty, rows=rows[some], classes=classes[some], repeats=repeats, places=places
            )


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
