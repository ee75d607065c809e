"""PartitionByClass: counts the classes, plans the dataset, and numbers the examples."""

from collections.abc import Iterable

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton

from preshuffle.dataset.demands import Demands
from preshuffle.dataset.manifest import Inputs
from preshuffle.options import Options, OrderOptions, OutputOptions, PlanOptions
from preshuffle.options.checks import check_source_names
from preshuffle.outputs import output_of
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.planning.holdout import Holdout
from preshuffle.planning.outcomes import Outcome, starts_with_units
from preshuffle.planning.packing import PackedCounts, Packer
from preshuffle.planning.plan import Plan, make_plan
from preshuffle.planning.positions import NumberedBlock
from preshuffle.reading.mapping import with_final_types
from preshuffle.records.block import Block
from preshuffle.records.split_labels import check_split_names
from preshuffle.transforms._runtime.beam_internals import UnhintedTransform
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.move import Move
from preshuffle.transforms._runtime.numbering import Number, Pair
from preshuffle.transforms._runtime.primitives import Each, Once, Only, Receive, transform
from preshuffle.transforms._runtime.reseat import Reseat
from preshuffle.transforms._runtime.step import checked, handover_to, options_in


class PartitionByClass(UnhintedTransform):
    """Turns `Block`s into `NumberedBlock`s: each example gets its split and its ordinal.

    It counts the classes without grouping the examples, and makes the plan. Options that the counts
    rule out are refused here, before any example is moved.

    Under `pack`, it first joins the examples into rows. Under `length_by` or `unique_by`, it also
    finds each example's seats.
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
            blocks, _ = (blocks, before.facts) | "Split" >> Number(
                lambda counted, _: Holdout(counted, options.splits),
                lambda block, holdout: holdout.divide(block),
                Block,
            )

        given, sequences = (blocks, before.facts), options.train.sequences
        if sequences.pack:
            given = given | "Pack" >> _Pack(options.train, output)

        def plan(
            counted: ClassCounts,
            inputs: Inputs,
            outcomes: Iterable[Outcome] = (),
            is_final: bool = True,
        ) -> Plan:
            check_split_names(counted.splits, merged.split_from, merged.format)
            as_rows = output.payloads.name == "rows"
            made = make_plan(counted, inputs, options, context.budget, as_rows, outcomes)
            output.check_splits(made.epochs_by_split)
            if is_final:
                context.monitor.planned(made)
            return made

        number = (
            Reseat(plan, twice=starts_with_units(options.train))
            if sequences.reseats
            else Number(plan, NumberedBlock, NumberedBlock)
        )
        numbered, planned = given | "Number" >> number
        own = dict.fromkeys([*options_in("batches", "order", "mixing", "splits"), "shards"], step)
        return before.leave_on(
            numbered, step=step, options=merged, used=own | dict(before.used), facts=planned
        )


@transform
def _Pack(given: Pair, options: OrderOptions, output: Demands) -> Pair:
    """Gives blocks of packed rows, and the `Inputs` that describe them."""
    pipeline = given[0].pipeline
    budget = context_of(pipeline).budget
    numbered, packers = given | "Count" >> Number(
        lambda counted, inputs: Packer(counted, inputs, options, output, budget),
        lambda block, packer: (with_final_types(block, packer.inputs), packer),
    )
    packer = AsSingleton(packers)
    # Not with the side input: the local runner would hold in memory the blocks that wait for it.
    pieces = numbered | "Scatter" >> Each(lambda pair: pair[1].scatter(pair[0])) | Move()
    results = pieces | "Fill" >> Receive(lambda key, parcels, own: own.pack(key, parcels), packer)
    counts = AsIter(results | Only(PackedCounts))
    return results | Only(Block), pipeline | "Account" >> Once(Packer.account, packer, counts)
