"""WriteDataset: moves the examples, writes the shards, and commits the manifest."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.pvalue import AsDict, AsList, AsSingleton

from preshuffle.dataset import history
from preshuffle.dataset.manifest import FileInfo, Manifest
from preshuffle.dataset.staging import Staging
from preshuffle.errors import UsageError
from preshuffle.options import DestinationOptions, Options, OutputOptions
from preshuffle.outputs import output_of
from preshuffle.outputs.base import Progress
from preshuffle.planning.plan import Plan
from preshuffle.planning.positions import Placement
from preshuffle.sources.files import Found, check_unchanged
from preshuffle.storage import storage_of
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.list_files import listed_files
from preshuffle.transforms._runtime.move import Move
from preshuffle.transforms._runtime.primitives import (
    Each,
    Gather,
    Once,
    Only,
    Receive,
    UnhintedTransform,
)
from preshuffle.transforms._runtime.publish import Publish
from preshuffle.transforms._runtime.step import checked, handover_to
from preshuffle.writing import destination, ranges
from preshuffle.writing.finalize import finalize, with_past
from preshuffle.writing.leaks import with_leak_warning
from preshuffle.writing.rejects_file import with_rejects, write_rejects
from preshuffle.writing.samples import Sample, sample_input
from preshuffle.writing.shards import Part, ShardWriter, WrittenShard
from preshuffle.writing.tallies import Tally, add_up, tally_of


class WriteDataset(UnhintedTransform):
    """Writes `Placement`s to `options.output`, all or nothing, and gives the one `Manifest`.

    Applying it only looks at the output. Nothing there changes until the pipeline runs.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = checked(options, "WriteDataset")
        if options.output is None:
            raise UsageError("There is nowhere to write.\nGive it Options(output=FOLDER).")

    def expand(self, placements: beam.PCollection) -> beam.PCollection:
        before = handover_to("WriteDataset", placements, "OrderBatches")
        placements = before.elements
        options, pipeline = before.with_options(self._options, "WriteDataset"), placements.pipeline
        context, output = context_of(pipeline), output_of(OutputOptions.of(options))
        # Leave to overwrite one folder must not be inherited for another.
        own = dataclasses.replace(options, overwrite=self._options.overwrite)
        target, stored = DestinationOptions.of(own), options.stored()
        _reserve(pipeline, target.output)
        budget, monitor = context.budget, context.monitor
        staging: Any = context.staging or Staging.new(target.output)
        plan = AsSingleton(before.facts)
        started = []  # A side input that holds the writing back until the output has been checked.
        if context.staging is None:
            destination.check_destination(target)
            # A template's graph may be launched many times, so a worker names the staging folder.
            is_template = pipeline.options.view_as(GoogleCloudOptions).template_location
            start = Once(destination.start_unattended, staging, target, bool(is_template))
            started.append(AsSingleton(pipeline | "Start" >> start))
            staging = started[0] if is_template else staging
        outlives_driver, continue_from = context.outlives_driver, options.continue_from

        def leased(staging: Staging) -> contextlib.AbstractContextManager[None]:
            """While the job runs, its lease keeps other builds away, even without a driver."""
            return staging.leased() if outlives_driver else contextlib.nullcontext()

        writer = functools.partial(ShardWriter, output, budget=budget, with_origins=options.origins)

        def write(
            key: int, parcels: Iterable[pa.RecordBatch], staging: Staging, plan: Plan, *_: Any
        ) -> list[Any]:
            with leased(staging):
                return list(writer(staging).write_range(key, parcels, plan, progress("write")))

        def set_aside(
            key: int, parcels: Iterable[pa.RecordBatch], staging: Staging, *_: Any
        ) -> list[int]:
            with leased(staging):
                write_rejects(key, parcels, staging)
            return [key]

        def record(
            part: int, parcels: Iterable[pa.RecordBatch], staging: Staging, plan: Plan, *_: Any
        ) -> list[FileInfo]:
            with leased(staging):
                return [history.write_part(staging.dataset, part, plan.inputs, parcels)]

        def join(key: int, parts: Iterable[Part], staging: Staging, plan: Plan) -> list[Any]:
            with leased(staging):
                return [writer(staging).join_parts(key, parts, plan, progress("join"))]

        def progress(phase: str) -> Progress:
            return functools.partial(monitor.advance, phase)

        def conclude(
            staging: Staging,
            plan: Plan,
            found: Found | None,
            written: list[WrittenShard],
            tallies: dict[int, Tally],
            input_samples: list[Sample],
            output_samples: list[Sample],
            *extras: list[int] | list[pa.RecordBatch] | list[FileInfo],
        ) -> Manifest:
            reject_keys = [x for extra in extras for x in extra if isinstance(x, int)]
            files = [x for extra in extras for x in extra if isinstance(x, pa.RecordBatch)]
            past = [x for extra in extras for x in extra if isinstance(x, FileInfo)]
            with leased(staging):
                check_unchanged(plan.inputs, target.input, found)
                samples = input_samples + output_samples
                manifest = finalize(plan, written, tallies, samples, files, staging, output, stored)
                manifest = with_past(manifest, past, continue_from, staging)
                return with_leak_warning(with_rejects(manifest, reject_keys, staging), target)

        sent = placements | "MoveToRanges" >> Move(ranges.set_out)
        results = sent | "Write" >> Receive(write, staging, plan, *started)
        parts = results | Only(Part)
        written = parts | "Join" >> Gather(lambda part: part.shard, join, staging, plan)
        entries = placements | "Tally" >> Each(_entry, gives=tuple[int, Any])
        awaited = [
            AsList(written),
            AsDict(entries | beam.CombinePerKey(_add_up)),
            AsList(placements | "SampleInput" >> Each(sample_input)),
            AsList(results | Only(Sample)),
        ]
        if before.rejects is not None:
            awaited.append(
                AsList((before.rejects,) | "Rejects" >> Receive(set_aside, staging, plan, *started))
            )
        if before.recalled:
            awaited.append(
                AsList(before.recalled | "History" >> Receive(record, staging, plan, *started))
            )
        if options.origins and before.counts is not None:
            awaited.append(AsList(before.counts | "Files" >> Each(lambda counts: [counts.files])))
        files = listed_files(pipeline, target.input, AsList(written))
        manifest = pipeline | "Conclude" >> Once(conclude, staging, plan, files, *awaited)
        return manifest | "Commit" >> Publish(target.output, staging, target.overwrite)


def _reserve(pipeline: beam.Pipeline, output: str) -> None:
    """Refuses a second dataset in or around the folder of one that this pipeline writes."""
    taken: list[str] = vars(pipeline).setdefault("preshuffle_outputs", [])
    folder = storage_of(output).absolute(output) + "/"
    for other in taken:
        if folder.startswith(other) or other.startswith(folder):
            raise UsageError(
                f"This pipeline writes a dataset to {other} already, so it cannot write one to "
                f"{folder}.\nGive each build a folder of its own, outside the other's."
            )
    taken.append(folder)


def _entry(placement: Placement) -> list[tuple[int, Tally]]:
    return [(placement.epoch.index, tally_of(placement))]


def _add_up(tallies):  # type: ignore[no-untyped-def]  # Beam would act on hints.
    return add_up(tallies)
