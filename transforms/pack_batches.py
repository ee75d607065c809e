"""PackBatches: each place's batch, and its seat there."""

import apache_beam as beam

from preshuffle.planning import positions
from preshuffle.planning.positions import Placement
from preshuffle.transforms._runtime.primitives import Each, UnhintedTransform
from preshuffle.transforms._runtime.step import handover_to


class PackBatches(UnhintedTransform):
    """Fills in the `batches` and `seats` of `Placement`s, as `batching` says. No example moves."""

    def expand(self, shuffled: beam.PCollection) -> beam.PCollection:
        before = handover_to("PackBatches", shuffled, "ShuffleExamples")
        packed = before.elements | Each(
            lambda placement: [positions.pack(placement)], gives=Placement
        )
        return before.leave_on(packed, step="PackBatches")
