"""SplitExamples: holds out an exact share of each class."""

import apache_beam as beam

from preshuffle.options import Options, PlanOptions, SplitOptions
from preshuffle.planning.holdout import Holdout
from preshuffle.records.block import Block
from preshuffle.transforms._runtime.match import Deduplicate, Recall
from preshuffle.transforms._runtime.numbering import Number
from preshuffle.transforms._runtime.primitives import UnhintedTransform
from preshuffle.transforms._runtime.step import READING_STEPS, checked, handover_to, unchanged

SPLIT_OPTIONS = "split", "seed"


class SplitExamples(UnhintedTransform):
    """Gives each example of the `Block`s its final split, in the shares of `options.split`.

    Before that, it marks the examples that a run has seen under `continue_from`, and drops the
    duplicates under `dedup_by`. Under `split_by`, an example's own values have chosen its split.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = checked(options, "SplitExamples")

    def expand(self, blocks: beam.PCollection) -> beam.PCollection:
        step = "SplitExamples"
        before = handover_to(step, blocks, *READING_STEPS)
        options = before.with_options(self._options, step)
        splits, blocks, inputs = SplitOptions.of(options), before.elements, before.facts
        recalled: list[beam.PCollection] = []
        if options.continue_from:
            blocks, inputs, *recalled = (blocks, inputs) | Recall(options)
        if options.dedup_by:
            blocks, inputs = (blocks, inputs, before.facts) | Deduplicate()
        if splits.split and not splits.split_by:
            # Exact shares need each example's ordinal in its class.
            divided, _ = (blocks, inputs) | Number(
                PlanOptions.of(options),
                lambda counted, inputs: Holdout(counted, splits, inputs),
                lambda block, holdout: holdout.divide(block),
                Block,
            )
        else:
            divided = unchanged(blocks)
        used = dict.fromkeys(SPLIT_OPTIONS, step) | dict(before.used)
        return before.leave_on(
            divided, step=step, options=options, used=used, facts=inputs, recalled=tuple(recalled)
        )
