"""Chooses the runner for a build, and runs it."""

import contextlib
import dataclasses
import enum
from collections.abc import Callable, Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from preshuffle.dataset.staging import Staging
from preshuffle.errors import JobMayBeRunning, UsageError
from preshuffle.options import DestinationOptions, Options
from preshuffle.options.memory import Budget
from preshuffle.pipelines.build import add_build
from preshuffle.pipelines.runners.cluster import cluster_pipeline, for_workers
from preshuffle.pipelines.runners.local_run import local_budget, local_pipeline
from preshuffle.pipelines.runners.remote_run import Dataflow, Runner, runner_named
from preshuffle.pipelines.runners.reuse import can_reuse
from preshuffle.reading.inheritance import inherit
from preshuffle.sources.files import check_apart
from preshuffle.transforms._runtime.context import RunContext
from preshuffle.transforms._runtime.monitor import LocalMonitor
from preshuffle.transforms._runtime.transport import StoreTransport
from preshuffle.writing.destination import claim


class Ending(enum.Enum):
    BUILT = enum.auto()
    REUSED = enum.auto()  # The output was this very build already.
    SUBMITTED = enum.auto()  # The job runs later, so there is no manifest yet.


def runner_of(beam_flags: Sequence[str]) -> Runner | None:
    """The runner that the flags ask for, or None for a local build."""
    settings = PipelineOptions(list(beam_flags))
    kind = runner_named(settings.view_as(StandardOptions).runner)
    return kind(settings.get_all_options()) if kind else None


def run_build(
    options: Options,
    beam_flags: Sequence[str] = (),
    *,
    budget: Budget | None = None,
    monitor: LocalMonitor | None = None,
    on_submit: Callable[[str], None] = lambda job_id: None,
) -> Ending:
    if options.output is None:
        raise UsageError("There is nowhere to write.\nName a folder with --output.")
    options = inherit(options)
    if runner := runner_of(beam_flags):
        options = for_workers(options, runner)
        runner.check()
    staging = Staging.new(str(options.output))
    check_apart(DestinationOptions.of(options))

    if can_reuse(options, staging):
        if isinstance(runner, Dataflow):  # Templates and Airflow both fail unless a job follows.
            with cluster_pipeline(runner, beam_flags, RunContext(), on_submit) as pipeline:
                pipeline | "Reused" >> beam.Impulse() | beam.Map(len)
        return Ending.REUSED

    if runner is None:
        budget = budget or local_budget(options)
        monitor = monitor or LocalMonitor()
        with local_pipeline(options, staging, budget, monitor, beam_flags) as pipeline:
            add_build(pipeline, options)
        return Ending.BUILT

    # Only a driver that outlives the job can hold the output, and clear up after a failure.
    held = staging if runner.waits() else None
    outlives = not (held and runner.sees_local_files())  # Workers here end with this process.
    context = RunContext(budget or runner.budget, staging=held, outlives_driver=outlives)
    if held and runner.has_job_server:  # Then no parcel of any size has to fit in the JVM.
        transport = StoreTransport(held.parcels, held.renew if outlives else lambda: None)
        context = dataclasses.replace(context, budget=budget or Budget(), transport=transport)
    try:
        with (
            claim(held, DestinationOptions.of(options)) if held else contextlib.nullcontext(),
            cluster_pipeline(runner, beam_flags, context, on_submit) as pipeline,
        ):
            add_build(pipeline, options)
    except JobMayBeRunning as error:
        # It has kept `claim` from deleting. The caller wants the interrupt or error behind it.
        raise error.__cause__ or error from None
    return Ending.BUILT if runner.waits() else Ending.SUBMITTED
