"""Takes a numbered block through the order arithmetic: places, then batches, then positions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from preshuffle.arrays import Bools, Ints, copies, ints
from preshuffle.block import Block, rows_in_split
from preshuffle.epoch import Epoch
from preshuffle.plan import Plan

_NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class Numbered:
    """A block whose examples have their ordinals, and the plan that they belong to."""

    block: Block
    plan: Plan

    @property
    def nbytes(self) -> int:
        return self.block.nbytes


@dataclass(frozen=True)
class Draw:
    """Appearances of a block's examples in one epoch; a repeated example appears several times.

    The block is shared and its records are not copied. All arrays but `dropped` have one entry for
    each appearance.
    """

    block: Block
    plan: Plan
    epoch: Epoch
    dropped: Ints  # Rows of the block that the epoch leaves out.
    rows: Ints
    classes: Ints
    repeats: Bools
    places: Ints  # In the class's shuffled stream.
    batches: Ints
    seats: Ints
    positions: Ints

    @property
    def nbytes(self) -> int:
        return self.block.nbytes


def shuffle(numbered: Numbered, limit: int) -> Iterator[Draw]:
    """Gives each example its places in each epoch, in draws of at most `limit` appearances."""
    block, plan = numbered.block, numbered.plan
    for epoch in plan.epochs:
        rows = rows_in_split(block.examples, epoch.split)
        classes, ordinals = (ints(block.examples[c])[rows] for c in ("class_index", "ordinal"))
        dropped, appearances = epoch.rings.place(classes, ordinals, limit)
        empty = Draw(block, plan, epoch, _NONE, _NONE, _NONE, _NONE > 0, _NONE, _NONE, _NONE, _NONE)
        if len(dropped):
            yield replace(empty, dropped=rows[dropped])
        for some, places, repeats in appearances:
            yield replace(
                empty, rows=rows[some], classes=classes[some], repeats=repeats, places=places
            )


def pack(draw: Draw) -> Draw:
    batches, seats = draw.epoch.batching.pack(draw.classes, draw.places)
    return replace(draw, batches=batches, seats=seats)


def order(draw: Draw, limit: int) -> Iterator[Draw]:
    batching = draw.epoch.batching
    draw = replace(draw, positions=batching.order(draw.classes, draw.batches, draw.seats))
    counts = batching.appearances(draw.positions)
    if counts is None:
        yield draw
        return
    dropped = np.append(draw.dropped, draw.rows[counts == 0])
    if len(dropped):
        yield replace(_select(draw, _NONE), dropped=dropped)
    for some, lap in copies(counts, limit):
        again = _select(draw, some)
        yield replace(
            again,
            repeats=again.repeats | (lap > 0),
            places=again.places + lap * batching.slots[again.classes],
            positions=again.positions + lap * batching.span,
        )


def _select(draw: Draw, some: Ints) -> Draw:
    names = ("rows", "classes", "repeats", "places", "batches", "seats", "positions")
    return replace(draw, dropped=_NONE, **{name: getattr(draw, name)[some] for name in names})
