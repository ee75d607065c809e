"""Number: counts the classes without grouping the examples, and gives each its ordinal."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsList, AsSingleton

from preshuffle.dataset.manifest import Inputs
from preshuffle.options import PlanOptions
from preshuffle.planning import class_counts, prefix_sums
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.planning.class_memory import ClassMemory
from preshuffle.planning.prefix_sums import BlockSize, BucketTotals
from preshuffle.records.block import Block, Parcel
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import (
    Each,
    Once,
    Only,
    Receive,
    Send,
    Shared,
    UnhintedTransform,
    Work,
)

Pair: TypeAlias = tuple[beam.PCollection, beam.PCollection]


class Number(UnhintedTransform):
    """Takes the blocks and the `Inputs`, and numbers the examples within their classes.

    It gives each `then(numbered block, facts)`, and the one `facts = decide(counts, inputs)`.
    It refuses classes that would not fit in the memory limit of a build with these options.
    """

    def __init__(
        self,
        options: PlanOptions,
        decide: Callable[[ClassCounts, Inputs], Any],
        then: Callable[[Block, Any], Any],
        gives: type | None = None,
        count: Work = prefix_sums.count_block,
    ) -> None:
        super().__init__()
        self._options, self._decide, self._then, self._gives = options, decide, then, gives
        self._count = count

    def expand(self, given: Pair) -> Pair:
        (blocks, inputs), options, decide, then = given, self._options, self._decide, self._then
        pipeline, context = blocks.pipeline, context_of(blocks.pipeline)
        transport, budget = context.transport, context.budget

        def park(block: Block) -> list[Parcel]:
            return [Parcel(block.key, transport.park(block).examples)]

        def conclude(sent: list[tuple[int, bytes]], sizes: list[BlockSize], inputs: Inputs) -> Any:
            def totals() -> Iterator[BucketTotals]:
                parcels = transport.receive(ticket for _, ticket in sent)
                return (pickle.loads(parcel["totals"][0].as_buffer()) for parcel in parcels)

            memory = ClassMemory.of_totals(options, inputs, totals())
            budget.check_classes(memory.classes, memory.nbytes)
            transport.hold_at_most(budget.beside(memory.nbytes(budget.workers)).held_bytes)
            counted = class_counts.join_counts(totals(), sizes, inputs, options.continue_from)
            return decide(counted, inputs)

        def number(key: int, parcels: Iterable[pa.RecordBatch], facts: Any) -> list[Any]:
            return [then(class_counts.number(key, parcels, facts.counted), facts)]

        parked = blocks | "Park" >> Send(park)
        counted = blocks | "Count" >> Each(self._count)
        sizes = counted | Only(BlockSize)
        routing = AsSingleton(
            pipeline | "Route" >> Once(prefix_sums.choose_routing, AsIter(sizes), budget)
        )
        counts = (counted | "Counts" >> Send(),) | "Stripe" >> Receive(
            prefix_sums.to_stripe, routing
        )
        if budget.stripe_blocks:
            counts = (counts | "Stripes" >> Send(),) | "SumStripe" >> Receive(
                prefix_sums.sum_stripe, budget.block_rows
            )
        summed = (counts | "Buckets" >> Send(),) | "Sum" >> Receive(prefix_sums.sum_bucket)
        # As parcels, a local build keeps them on the disk until it knows that they fit in memory.
        totals = summed | "Totals" >> Send(_if_totals)
        facts = pipeline | "Conclude" >> Shared(
            conclude, AsList(totals), AsList(sizes), AsSingleton(inputs)
        )
        answers = summed | "Answers" >> Send()
        if budget.stripe_blocks:
            waiting = counts | "Waiting" >> Send(_if_waiting)
            answers = (
                (waiting, answers) | "PassBack" >> Receive(prefix_sums.pass_back) | "Back" >> Send()
            )
        typed = {"gives": self._gives} if self._gives else {}
        join = Receive(number, AsSingleton(facts), **typed)
        return (parked, answers) | "Join" >> join, facts


def _if_totals(element: object) -> Iterator[Parcel]:
    if isinstance(element, BucketTotals):
        pickled = pa.array([pickle.dumps(element, protocol=5)], pa.large_binary())
        yield Parcel(0, pa.record_batch({"totals": pickled}))


def _if_waiting(element: object) -> list[Parcel]:
    return [element.parcel] if isinstance(element, prefix_sums.Waiting) else []
