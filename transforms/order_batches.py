"""OrderBatches: each seat's position in its epoch."""

import apache_beam as beam

from preshuffle.planning import positions
from preshuffle.planning.positions import Placement
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import Each, UnhintedTransform
from preshuffle.transforms._runtime.step import handover_to


class OrderBatches(UnhintedTransform):
    """Fills in the `positions` of `Placement`s, as `order` says. No example moves."""

    def expand(self, packed: beam.PCollection) -> beam.PCollection:
        before = handover_to("OrderBatches", packed, "PackBatches")
        limit = context_of(packed.pipeline).budget.block_rows
        ordered = before.elements | Each(positions.order, limit, gives=Placement)
        return before.leave_on(ordered, step="OrderBatches")
