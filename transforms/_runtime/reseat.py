"""Reseat: the pass without payloads for `--length-by` and `--unique-by`."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton

from preshuffle.dataset.manifest import Inputs
from preshuffle.options import PlanOptions
from preshuffle.planning import positions, reseating
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.planning.outcomes import Outcome, starts_with_units
from preshuffle.planning.plan import Plan
from preshuffle.planning.positions import NumberedBlock, Placement
from preshuffle.records.block import Block, Parcel, sizes_of, with_columns, without
from preshuffle.records.hops import Addressed
from preshuffle.records.pointers import POINTERS
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.move import Relay
from preshuffle.transforms._runtime.numbering import Number, Pair
from preshuffle.transforms._runtime.primitives import Each, Only, Receive, Send, Shared, transform

_NUMBERS = ["class_index", "ordinal", "origin"]


Planner: TypeAlias = Callable[[ClassCounts, Inputs, list[Outcome], bool], Plan]
"""Makes the plan from the outcomes so far. The last argument says whether they are all."""


@transform
def Reseat(given: Pair, options: PlanOptions, plan: Planner) -> Pair:
    """Like `Number`, but the `NumberedBlock`s have seats, which took one round or two."""
    blocks, inputs = given
    light = blocks | "Lighten" >> Each(_lightened, gives=Block)
    state: tuple[beam.PCollection, ...] = (light, inputs) | "Draft" >> Number(
        options,
        lambda counted, inputs: plan(counted, inputs, [], False),
        NumberedBlock,
        NumberedBlock,
    )
    if starts_with_units(options.train):
        state = (light, *state) | "FirstRound" >> _Round(plan, is_last=False)
    numbered, final, *_ = (blocks, *state) | "Round" >> _Round(plan, is_last=True)
    return numbered, final


@transform
def _Round(
    given: tuple[beam.PCollection, ...], plan: Planner, *, is_last: bool
) -> tuple[beam.PCollection, ...]:
    """Takes the blocks to seat, their numbered light copies, the draft, and any earlier outcomes.

    Gives the seated blocks, their plan, and this round's outcomes.
    """
    blocks, numbered, drafts, *earlier = given
    pipeline, context = blocks.pipeline, context_of(blocks.pipeline)
    transport, budget = context.transport, context.budget

    def park(block: Block) -> list[Parcel]:
        kept = without(block.examples, "values") if is_last else block.examples
        return [Parcel(block.key, transport.park(Block(block.key, kept)).examples)]

    def place(numbered: NumberedBlock) -> Iterator[Placement]:
        limit = max(budget.block_rows, len(numbered.block.examples))
        for placement in positions.shuffle(numbered, limit):
            yield from positions.order(positions.pack(placement), limit)

    gates: dict[int, threading.Semaphore] = {}  # A worker fills it, since no lock can be pickled.

    def solve(key: int, parcels: Iterable[pa.RecordBatch], draft: Plan) -> list[object]:
        solvers = reseating.solvers(draft, budget)
        with gates.setdefault(solvers, threading.Semaphore(solvers)):
            return list(reseating.solve(key, parcels, draft))

    def conclude(draft: Plan, *outcomes: Iterable[Outcome]) -> Plan:
        return plan(draft.counted, draft.inputs, list(itertools.chain(*outcomes)), is_last)

    def join(key: int, parcels: Iterable[pa.RecordBatch], final: Plan) -> list[NumberedBlock]:
        columns, seats = dict[str, pa.Array](), _Seats(parcels, budget.range_bytes)
        for part in parcels:
            if not seats.take(part):
                columns |= dict(zip(part.column_names, part.columns, strict=True))
        return [
            NumberedBlock(Block(key, pa.record_batch(dict(sorted(columns.items())))), final, seats)
        ]

    draft, placed = AsSingleton(drafts), numbered | "Place" >> Each(place, gives=Placement)
    windows = placed | "Address" >> Each(reseating.to_windows, budget) | "ToWindows" >> Relay()
    solved = windows | "Solve" >> Receive(solve, draft)
    outcomes = solved | Only(Outcome)
    final = pipeline | "Conclude" >> Shared(conclude, draft, *map(AsIter, [*earlier, outcomes]))
    back = solved | Only(Addressed) | "ToBlocks" >> Relay()
    seats = back | "Collect" >> Receive(reseating.to_block, draft, budget.block_rows)
    sent = (
        blocks | "Park" >> Send(park),
        numbered | "Numbers" >> Send(_numbers),
        placed | "Dropped" >> Send(reseating.dropped_by_the_draft),
        seats | "Seats" >> Send(),
    )
    return sent | "Join" >> Receive(join, AsSingleton(final), gives=NumberedBlock), final, outcomes


def _lightened(block: Block) -> list[Block]:
    light = without(block.examples, "payload", *POINTERS)
    return [Block(block.key, with_columns(light, size=sizes_of(block.examples)))]


def _numbers(numbered: NumberedBlock) -> list[Parcel]:
    return [Parcel(numbered.block.key, numbered.block.examples.select(_NUMBERS))]


class _Seats:
    """A block's seats in all the epochs. If they are too many to hold, they are read again."""

    def __init__(self, parcels: Iterable[pa.RecordBatch], room: int) -> None:
        self._parcels, self._room, self._held = parcels, room, list[pa.RecordBatch]()

    def take(self, part: pa.RecordBatch) -> bool:
        if are_seats := "fate" in part.column_names:
            self._room -= part.nbytes
            self._held += [part] * (self._room >= 0)
        return are_seats

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        parts = self._held if self._room >= 0 else self._parcels
        return (part for part in parts if "fate" in part.column_names)

    def __reduce__(self) -> tuple[type, tuple[list[pa.RecordBatch]]]:
        return list, (list(self),)  # The parcels last only while this worker has the block.
