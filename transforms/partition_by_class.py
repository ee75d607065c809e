"""PartitionByClass: counts the classes, plans the dataset, and numbers the examples."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsList, AsSingleton

from preshuffle.dataset.manifest import Inputs
from preshuffle.options import Options, OutputOptions, PlanOptions
from preshuffle.options.checks import check_source_names
from preshuffle.outputs import output_of
from preshuffle.planning import class_counts, prefix_sums
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.planning.holdout import Holdout
from preshuffle.planning.plan import Plan, make_plan
from preshuffle.planning.positions import NumberedBlock
from preshuffle.planning.prefix_sums import BlockSize, BucketTotals
from preshuffle.records.block import Block, Parcel
from preshuffle.transforms._runtime.beam_internals import UnhintedTransform
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import Each, Once, Only, Receive, Send
from preshuffle.transforms._runtime.step import checked, handover_to, options_in

_Pair: TypeAlias = tuple[beam.PCollection, beam.PCollection]


class PartitionByClass(UnhintedTransform):
    """Turns `Block`s into `NumberedBlock`s: each example gets its split and its ordinal.

    It counts the classes without grouping the examples, and makes the plan. Options that the counts
    rule out are refused here, before any example is moved.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = checked(options, "PartitionByClass")

    def expand(self, blocks: beam.PCollection) -> beam.PCollection:
        step = "PartitionByClass"
        before = handover_to(step, blocks, "ReadExamples", "CollectExamples", "MapExamples")
        merged, context = before.with_options(self._options, step), context_of(blocks.pipeline)
        check_source_names(merged)
        options, output = PlanOptions.of(merged), output_of(OutputOptions.of(merged))
        if options.splits.split and not options.splits.split_by:
            # Exact splits need the ordinals, and then each split is numbered by itself.
            blocks, _ = (blocks, before.facts) | "Split" >> _Number(
                lambda counted, _: Holdout(counted, options.splits),
                lambda block, holdout: holdout.divide(block),
                Block,
            )

        def plan(counted: ClassCounts, inputs: Inputs) -> Plan:
            made = make_plan(
                counted, inputs, options, context.budget, output.payloads.name == "rows"
            )
            output.check_splits(made.epochs_by_split)
            context.monitor.planned(made)
            return made

        numbered, planned = (blocks, before.facts) | "Number" >> _Number(
            plan, NumberedBlock, NumberedBlock
        )
        own = dict.fromkeys([*options_in("batches", "order", "mixing", "splits"), "shards"], step)
        return before.leave_on(
            numbered, step=step, options=merged, used=own | dict(before.used), facts=planned
        )


class _Number(UnhintedTransform):
    """Takes the blocks and the `Inputs`, and numbers the examples within their classes.

    It gives each `then(numbered block, facts)`, and the one `facts = decide(counts, inputs)`.
    """

    def __init__(
        self,
        decide: Callable[[ClassCounts, Inputs], Any],
        then: Callable[[Block, Any], Any],
        gives: type,
    ) -> None:
        super().__init__()
        self._decide, self._then, self._gives = decide, then, gives

    def expand(self, given: _Pair) -> _Pair:
        (blocks, inputs), decide, then = given, self._decide, self._then
        pipeline, context = blocks.pipeline, context_of(blocks.pipeline)
        transport, budget = context.transport, context.budget

        def park(block: Block) -> list[Parcel]:
            return [Parcel(block.key, transport.park(block).examples)]

        def conclude(totals: list[BucketTotals], sizes: list[BlockSize], inputs: Inputs) -> Any:
            return decide(class_counts.join_counts(totals, sizes, inputs), inputs)

        def number(key: int, parcels: Iterable[pa.RecordBatch], facts: Any) -> list[Any]:
            return [then(class_counts.number(key, parcels, facts.counted), facts)]

        parked = blocks | "Park" >> Send(park)
        counted = blocks | "Count" >> Each(prefix_sums.count_block)
        sizes = counted | Only(BlockSize)
        routing = AsSingleton(
            pipeline | "Route" >> Once(prefix_sums.choose_routing, AsIter(sizes), budget)
        )
        counts = (counted | "Counts" >> Send(),) | "Stripe" >> Receive(
            prefix_sums.to_stripe, routing
        )
        if budget.stripe_blocks:
            counts = (counts | "Stripes" >> Send(),) | "SumStripe" >> Receive(
                prefix_sums.sum_stripe, routing, budget.block_rows
            )
        summed = (counts | "Buckets" >> Send(),) | "Sum" >> Receive(prefix_sums.sum_bucket)
        totals = summed | Only(BucketTotals)
        facts = pipeline | "Conclude" >> Once(
            conclude, AsList(totals), AsList(sizes), AsSingleton(inputs)
        )
        answers = summed | "Answers" >> Send()
        if budget.stripe_blocks:
            waiting = counts | "Waiting" >> Send(_if_waiting)
            answers = (
                (waiting, answers) | "PassBack" >> Receive(prefix_sums.pass_back) | "Back" >> Send()
            )
        join = Receive(number, AsSingleton(facts), gives=self._gives)
        return (parked, answers) | "Join" >> join, facts


def _if_waiting(element: object) -> list[Parcel]:
    return [element.parcel] if isinstance(element, prefix_sums.Waiting) else []
