"""PackSequences: joins the examples of each class and split into rows of `pack_length` values."""

import functools

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton

from preshuffle.dataset.demands import Demands
from preshuffle.options import Options, OutputOptions, PlanOptions
from preshuffle.outputs import output_of
from preshuffle.planning.packing import PackedCounts, Packer, count_tokens
from preshuffle.reading.mapped_schema import with_final_types
from preshuffle.records.block import Block
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.match import Recall
from preshuffle.transforms._runtime.move import Move
from preshuffle.transforms._runtime.numbering import Number, Pair
from preshuffle.transforms._runtime.primitives import (
    Each,
    Once,
    Only,
    Receive,
    UnhintedTransform,
    transform,
)
from preshuffle.transforms._runtime.step import READING_STEPS, checked, handover_to, unchanged
from preshuffle.transforms.split_examples import SPLIT_OPTIONS, SplitExamples


class PackSequences(UnhintedTransform):
    """Turns `Block`s of examples into `Block`s of packed rows. Without `pack`, it passes them on.

    To the steps after it, a row is an ordinary example. No row may span two splits, so this step
    first applies `SplitExamples` if that was left out.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = checked(options, "PackSequences")

    def expand(self, blocks: beam.PCollection) -> beam.PCollection:
        step = "PackSequences"
        before = handover_to(step, blocks, *READING_STEPS, "SplitExamples")
        options, blocks = before.with_options(self._options, step), before.elements
        if before.step != "SplitExamples":
            blocks |= SplitExamples(self._options)
        divided = handover_to(step, blocks, "SplitExamples")
        inputs, recalled = divided.facts, list(divided.recalled)
        if options.pack and recalled:
            blocks, inputs, *recalled = (blocks, inputs, *recalled) | Recall(options)
        if options.pack:
            pack = _Pack(PlanOptions.of(options), output_of(OutputOptions.of(options)))
            rows, inputs = (blocks, inputs) | "Pack" >> pack
        else:
            rows = unchanged(blocks)
        used = dict.fromkeys(SPLIT_OPTIONS, step) | dict(before.used)
        return before.leave_on(
            rows, step=step, options=options, used=used, facts=inputs, recalled=tuple(recalled)
        )


@transform
def _Pack(given: Pair, options: PlanOptions, output: Demands) -> Pair:
    """Gives blocks of packed rows, and the `Inputs` that describe them."""
    pipeline = given[0].pipeline
    budget = context_of(pipeline).budget
    numbered, packers = given | "Count" >> Number(
        options,
        lambda counted, inputs: Packer(counted, inputs, options.train, output, budget),
        lambda block, packer: (with_final_types(block, packer.inputs), packer),
        count=functools.partial(count_tokens, length=options.train.sequences.pack_length or 1),
    )
    packer = AsSingleton(packers)
    # Not with the side input: the local runner would hold in memory the blocks that wait for it.
    pieces = numbered | "Scatter" >> Each(lambda pair: pair[1].scatter(pair[0])) | Move()
    results = pieces | "Fill" >> Receive(lambda key, parcels, own: own.pack(key, parcels), packer)
    counts = AsIter(results | Only(PackedCounts))
    return results | Only(Block), pipeline | "Account" >> Once(Packer.account, packer, counts)
