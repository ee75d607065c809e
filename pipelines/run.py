"""Chooses the runner for a build, and runs it."""

import contextlib
import enum
from collections.abc import Callable, Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from preshuffle.budget import Budget
from preshuffle.commit import Staging, claim, prepare
from preshuffle.errors import UsageError
from preshuffle.inputs.listing import check_apart
from preshuffle.options import Options
from preshuffle.pipelines.build import add_build
from preshuffle.pipelines.cluster import cluster_pipeline, for_workers
from preshuffle.pipelines.local import local_pipeline
from preshuffle.pipelines.runners import Dataflow, Runner, runner_named
from preshuffle.reuse import can_reuse
from preshuffle.transforms.monitor import LocalMonitor
from preshuffle.transforms.site import Site, set_site


class Outcome(enum.Enum):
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
) -> Outcome:
    if options.output is None:
        raise UsageError("There is nowhere to write.\nName a folder with --output.")
    if runner := runner_of(beam_flags):
        options = for_workers(options, runner)
        runner.check()
    staging = Staging.new(str(options.output))
    check_apart(options, staging.output)

    if can_reuse(options, staging):
        if isinstance(runner, Dataflow):  # Templates and Airflow both fail unless a job follows.
            with cluster_pipeline(runner, beam_flags, on_submit) as pipeline:
                pipeline | "Reused" >> beam.Impulse() | beam.Map(len)
        return Outcome.REUSED

    if runner is None:
        budget = budget or Budget.within(options.memory_limit, options.workers)
        monitor = monitor or LocalMonitor()
        with local_pipeline(options, staging, budget, monitor, beam_flags) as pipeline:
            add_build(pipeline, options)
        return Outcome.BUILT

    # Only a driver that outlives the job can hold the output, and clear up after a failure.
    if not runner.waits():
        prepare(staging.output, options)
    with (
        claim(staging, options) if runner.waits() else contextlib.nullcontext(),
        cluster_pipeline(runner, beam_flags, on_submit) as pipeline,
    ):
        set_site(pipeline, Site(budget or runner.budget, staging=staging))
        add_build(pipeline, options)
    return Outcome.BUILT if runner.waits() else Outcome.SUBMITTED
