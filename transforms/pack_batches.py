"""PackBatches: each place's batch, and its seat there."""

from preshuffle import draw
from preshuffle.transforms.primitives import Each, Flow, Transform


class PackBatches(Transform):
    """Packs the shuffled examples into batches as `batching` says, by arithmetic alone."""

    def expand(self, flow: Flow) -> Flow:
        return Flow(flow.blocks | Each(lambda shuffled: [draw.pack(shuffled)]), flow.facts)
