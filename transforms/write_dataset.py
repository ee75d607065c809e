"""WriteDataset: moves each example once, writes the shards, and commits the manifest."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsDict, AsList, AsSingleton

from preshuffle import ranges, shards
from preshuffle.commit import commit, prepare
from preshuffle.draw import Draw
from preshuffle.errors import UsageError
from preshuffle.finish import finish
from preshuffle.inputs.listing import check_unchanged
from preshuffle.inputs.rejects import with_rejects
from preshuffle.ledger import Ledger, add_up, ledger_of
from preshuffle.manifest import Manifest
from preshuffle.options import Options
from preshuffle.plan import Plan
from preshuffle.samples import Sample, sample_input
from preshuffle.transforms.counters import ReportCounts
from preshuffle.transforms.primitives import (
    Each,
    Flow,
    Gather,
    Once,
    Only,
    Receive,
    Send,
    Transform,
)
from preshuffle.transforms.site import site_of
from preshuffle.transforms.staging import staging_of


class WriteDataset(Transform):
    """Writes the dataset to `options.output`, all or nothing, and gives its one manifest."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        if options.output is None:
            raise UsageError("There is nowhere to write.\nName a folder with --output.")
        self._options, self._output = options, options.output

    def expand(self, flow: Flow) -> beam.PCollection:
        pipeline, options, draws = flow.blocks.pipeline, self._options, flow.blocks
        site = site_of(pipeline)
        budget, monitor, staging = site.budget, site.monitor, staging_of(pipeline, self._output)
        if site.staging is None:
            prepare(staging.output, options)

        def write(key: int, parcels: Iterable[pa.RecordBatch], plan: Plan) -> Iterator[Any]:
            progress = functools.partial(monitor.advance, "write")
            return shards.write_range(key, parcels, plan, staging, budget, progress)

        def join(key: int, parts: Iterable[shards.Part], plan: Plan) -> list[shards.WrittenShard]:
            progress = functools.partial(monitor.advance, "join")
            return [shards.join_parts(key, parts, plan, staging, progress)]

        def conclude(
            plan: Plan,
            written: list[shards.WrittenShard],
            ledgers: dict[int, Ledger],
            before: list[Sample],
            after: list[Sample],
        ) -> Manifest:
            check_unchanged(plan.inputs, options)
            return with_rejects(finish(plan, written, ledgers, before + after, staging), staging)

        def publish(_: int, manifests: Iterable[Manifest]) -> Iterator[Manifest]:
            for manifest in manifests:
                commit(staging, manifest)
                yield manifest

        scattered = draws | "Scatter" >> Send(ranges.to_ranges, budget)
        detours = draws | "Detour" >> Send(ranges.to_groups, budget)
        forwarded = (
            (detours,)
            | "Forward" >> Receive(ranges.forward, AsSingleton(flow.facts), budget)
            | Send()
        )
        results = (scattered, forwarded) | "Write" >> Receive(write, AsSingleton(flow.facts))
        written = (
            results
            | Only(shards.Part)
            | "Join" >> Gather(lambda part: part.shard, join, AsSingleton(flow.facts))
        )
        ledgers = (
            draws | "Account" >> Each(_entry, gives=tuple[int, Any]) | beam.CombinePerKey(_add_up)
        )
        manifest = pipeline | "Conclude" >> Once(
            conclude,
            AsSingleton(flow.facts),
            AsList(written),
            AsDict(ledgers),
            AsList(draws | "SampleInput" >> Each(sample_input)),
            AsList(results | Only(Sample)),
        )
        # A step of its own, so that a retry of the commit does not write the tables again.
        return manifest | "Commit" >> Gather(lambda _: 0, publish) | ReportCounts()


def _entry(draw: Draw) -> list[tuple[int, Ledger]]:
    return [(draw.epoch.index, ledger_of(draw))]


def _add_up(ledgers):  # type: ignore[no-untyped-def]  # Beam would act on hints.
    return add_up(ledgers)
