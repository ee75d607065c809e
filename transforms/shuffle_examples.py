"""ShuffleExamples: each example's place in its class's shuffled stream."""

import dataclasses
from collections.abc import Iterator

import apache_beam as beam

from preshuffle.planning import positions
from preshuffle.planning.positions import NumberedBlock, Placement
from preshuffle.reading.mapped_schema import with_final_types
from preshuffle.records.block import sizes_of
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import Each, UnhintedTransform
from preshuffle.transforms._runtime.step import handover_to


class ShuffleExamples(UnhintedTransform):
    """Turns `NumberedBlock`s into `Placement`s with `places`.

    In each epoch an example gets one place, none if it is dropped, or several if it is repeated.
    This step also loads the payloads that blocks have only pointed to so far.
    """

    def expand(self, numbered: beam.PCollection) -> beam.PCollection:
        before = handover_to("ShuffleExamples", numbered, "PartitionByClass")
        context = context_of(numbered.pipeline)

        def shuffle(numbered: NumberedBlock) -> Iterator[Placement]:
            block, plan = with_final_types(numbered.block, numbered.plan.inputs), numbered.plan
            if not plan.pointed:
                evicting = bool(plan.counted.bytes.sum() > context.budget.cached_bytes)
                block = context.transport.fetch(block, evicting=evicting)
            limit = max(context.budget.block_rows, len(block.examples))
            yield from positions.shuffle(dataclasses.replace(numbered, block=block), limit)
            context.monitor.advance("shuffle", int(sizes_of(block.examples).sum()))

        placed = before.elements | Each(shuffle, gives=Placement)
        return before.leave_on(placed, step="ShuffleExamples")
