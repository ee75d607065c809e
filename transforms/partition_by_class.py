"""PartitionByClass: counts the classes, plans the dataset, and numbers the examples."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from apache_beam.pvalue import AsList, AsSingleton

from preshuffle import census
from preshuffle.block import Block, Parcel
from preshuffle.census import BlockSize, BucketTotals, Census
from preshuffle.draw import Numbered
from preshuffle.holdout import Holdout
from preshuffle.manifest import Inputs
from preshuffle.options import Options
from preshuffle.order.rounding import ceil_div
from preshuffle.plan import Plan, make_plan
from preshuffle.transforms.primitives import Each, Flow, Once, Only, Receive, Send, Transform
from preshuffle.transforms.site import site_of


class PartitionByClass(Transform):
    """Gives each example its split and its ordinal in its class, without grouping the examples.

    Options that the class counts rule out are refused here, before any example is moved.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options

    def expand(self, flow: Flow) -> Flow:
        options, site = self._options, site_of(flow.blocks.pipeline)
        if options.split and not options.split_by:
            # Exact splits need the ordinals, and then each split is numbered by itself.
            divided = flow | "Split" >> _Number(
                lambda counted, _: Holdout(counted, options),
                lambda block, holdout: holdout.divide(block),
            )
            flow = Flow(divided.blocks, flow.facts)

        def plan(counted: Census, inputs: Inputs) -> Plan:
            made = make_plan(counted, inputs, options, site.budget)
            site.monitor.planned(made)
            return made

        return Flow(*flow | "Number" >> _Number(plan, Numbered))


class _Number(Transform):
    """Gives `then(numbered block, facts)`, where the new facts are `decide(census, inputs)`."""

    def __init__(
        self, decide: Callable[[Census, Inputs], Any], then: Callable[[Block, Any], Any]
    ) -> None:
        super().__init__()
        self._decide, self._then = decide, then

    def expand(self, flow: Flow) -> Flow:
        pipeline, decide, then = flow.blocks.pipeline, self._decide, self._then
        site = site_of(pipeline)
        carrier, bucket_rows = site.carrier, site.budget.bucket_rows

        def park(block: Block) -> list[Parcel]:
            return [Parcel(block.key, carrier.park(block).examples)]

        def count_buckets(sizes: list[BlockSize]) -> int:
            return ceil_div(sum(size.groups for size in sizes), bucket_rows)

        def to_buckets(_: int, tallies: Iterable[pa.RecordBatch], buckets: int) -> Iterator[Parcel]:
            for tally in tallies:
                yield from census.to_buckets(tally, buckets)

        def conclude(totals: list[BucketTotals], sizes: list[BlockSize], inputs: Inputs) -> Any:
            return decide(census.take_census(totals, sizes, inputs), inputs)

        def number(key: int, parcels: Iterable[pa.RecordBatch], facts: Any) -> list[Any]:
            return [then(census.number(key, parcels, facts.census), facts)]

        parked = flow.blocks | "Park" >> Send(park)
        tallied = flow.blocks | "Tally" >> Each(census.tally)
        sizes = tallied | Only(BlockSize)
        buckets = pipeline | "CountBuckets" >> Once(count_buckets, AsList(sizes))
        tallies = tallied | "Tallies" >> Send()
        bucketed = (tallies,) | "Bucket" >> Receive(to_buckets, AsSingleton(buckets))
        summed = (bucketed | "Buckets" >> Send(),) | "Sum" >> Receive(census.sum_bucket)
        totals = summed | Only(BucketTotals)
        facts = pipeline | "Conclude" >> Once(
            conclude, AsList(totals), AsList(sizes), AsSingleton(flow.facts)
        )
        answers = summed | "Answers" >> Send()
        return Flow((parked, answers) | "Join" >> Receive(number, AsSingleton(facts)), facts)
