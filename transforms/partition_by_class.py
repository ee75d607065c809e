"""PartitionByClass: counts the classes, plans the dataset, and numbers the examples."""

from collections.abc import Iterable

import apache_beam as beam

from preshuffle.dataset.manifest import Inputs
from preshuffle.options import Options, OutputOptions, PlanOptions
from preshuffle.options.checks import check_source_names
from preshuffle.outputs import output_of
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.planning.outcomes import Outcome
from preshuffle.planning.plan import Plan, make_plan
from preshuffle.planning.positions import NumberedBlock
from preshuffle.records.example_splits import check_split_names
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.numbering import Number
from preshuffle.transforms._runtime.primitives import UnhintedTransform
from preshuffle.transforms._runtime.reseat import Reseat
from preshuffle.transforms._runtime.step import READING_STEPS, checked, handover_to, options_in
from preshuffle.transforms.pack_sequences import PackSequences


class PartitionByClass(UnhintedTransform):
    """Turns `Block`s into `NumberedBlock`s: each example gets its ordinal in its class.

    It counts the classes without grouping the examples, and makes the plan. Options that the counts
    rule out are refused here, before any example is moved.

    Under `length_by` or `unique_by`, the plan depends on the examples' seats, so it finds them too.
    It first applies `SplitExamples` and `PackSequences` if they were left out.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = checked(options, "PartitionByClass")

    def expand(self, blocks: beam.PCollection) -> beam.PCollection:
        step = "PartitionByClass"
        before = handover_to(step, blocks, *READING_STEPS, "SplitExamples", "PackSequences")
        merged, context = before.with_options(self._options, step), context_of(blocks.pipeline)
        check_source_names(merged)
        options, output = PlanOptions.of(merged), output_of(OutputOptions.of(merged))
        blocks = before.elements
        if before.step != "PackSequences":
            blocks |= PackSequences(self._options)
        packed = handover_to(step, blocks, "PackSequences")

        def plan(
            counted: ClassCounts,
            inputs: Inputs,
            outcomes: Iterable[Outcome] = (),
            is_final: bool = True,
        ) -> Plan:
            counted = counted.unmarked() if inputs.continued else counted
            check_split_names(counted.splits, merged.split_from, merged.format)
            as_rows = output.payloads.name == "rows"
            made = make_plan(counted, inputs, options, context.budget, as_rows, outcomes)
            output.check_splits(made.epochs_by_split)
            if is_final:
                context.monitor.planned(made)
            return made

        number = (
            Reseat(options, plan)
            if options.train.sequences.reseats
            else Number(options, plan, NumberedBlock, NumberedBlock)
        )
        numbered, planned = (blocks, packed.facts) | "Number" >> number
        own = dict.fromkeys([*options_in("batches", "order", "mixing", "splits"), "shards"], step)
        return packed.leave_on(
            numbered, step=step, options=merged, used=own | dict(before.used), facts=planned
        )
