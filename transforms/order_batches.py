"""OrderBatches: each seat's position in its epoch."""

from preshuffle import draw
from preshuffle.transforms.primitives import Each, Flow, Transform
from preshuffle.transforms.site import site_of


class OrderBatches(Transform):
    """Puts the batches in the order that `order` says, by arithmetic alone."""

    def expand(self, flow: Flow) -> Flow:
        limit = site_of(flow.blocks.pipeline).budget.block_rows
        return Flow(flow.blocks | Each(draw.order, limit), flow.facts)
