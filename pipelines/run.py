"""Chooses the runner for a build, and runs it."""

from collections.abc import Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from preshuffle.budget import Budget
from preshuffle.commit import Staging
from preshuffle.errors import UsageError
from preshuffle.inputs.listing import check_apart
from preshuffle.options import Options
from preshuffle.pipelines.build import add_build
from preshuffle.pipelines.local import local_pipeline
from preshuffle.transforms.monitor import LocalMonitor

_LOCAL = ("direct", "switchingdirect", "bundlebaseddirect", "fnapi")


def run_build(
    options: Options,
    beam_flags: Sequence[str] = (),
    *,
    budget: Budget | None = None,
    monitor: LocalMonitor | None = None,
) -> None:
    if options.output is None:
        raise UsageError("There is nowhere to write.\nName a folder with --output.")
    staging = Staging.new(options.output)
    check_apart(options, staging.output)
    settings = PipelineOptions(list(beam_flags))
    runner = settings.view_as(StandardOptions).runner or "direct"
    if runner.rpartition(".")[2].lower().removesuffix("runner") in _LOCAL:
        budget = budget or Budget.within(options.memory_limit, options.workers)
        with local_pipeline(
            options, staging, budget, monitor or LocalMonitor(), beam_flags
        ) as pipeline:
            add_build(pipeline, options)
    else:
        with beam.Pipeline(options=settings) as pipeline:
            add_build(pipeline, options)
