"""ShuffleExamples: each example's place in its class's shuffled stream."""

from collections.abc import Iterator

from preshuffle import draw
from preshuffle.block import lengths
from preshuffle.draw import Draw, Numbered
from preshuffle.transforms.primitives import Each, Flow, Transform
from preshuffle.transforms.site import site_of


class ShuffleExamples(Transform):
    """Gives each example its places in each epoch: none if it is dropped, several if repeated."""

    def expand(self, flow: Flow) -> Flow:
        site = site_of(flow.blocks.pipeline)

        def shuffle(numbered: Numbered) -> Iterator[Draw]:
            block, plan = numbered.block, numbered.plan
            if not plan.mapped:
                evicting = bool(plan.census.bytes.sum() > site.budget.cached_bytes)
                block = site.carrier.fetch(block, evicting=evicting)
            limit = max(site.budget.block_rows, len(block.examples))
            yield from draw.shuffle(Numbered(block, plan), limit)
            site.monitor.advance("shuffle", int(lengths(block.examples).sum()))

        return Flow(flow.blocks | Each(shuffle), flow.facts)
