"""Runs a build on this machine: one process, a thread for each worker, and no socket.

Beam's `DirectRunner` is not used, because it tries to download another runner. Beam's own threaded
and multi-process modes talk over gRPC; its in-memory mode runs a bundle in each thread without.
The work on blocks releases the GIL, so threads use all the cores, and they start at no cost.
"""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from preshuffle.budget import Budget
from preshuffle.commit import Staging, claim
from preshuffle.options import Options
from preshuffle.pipelines.settings import Settings
from preshuffle.pipelines.space import check_room
from preshuffle.transforms.carrier import SpillCarrier
from preshuffle.transforms.monitor import LocalMonitor, Stopped
from preshuffle.transforms.site import Site, set_site


@contextlib.contextmanager
def local_pipeline(
    options: Options,
    staging: Staging,
    budget: Budget,
    monitor: LocalMonitor,
    beam_flags: Sequence[str] = (),
) -> Iterator[beam.Pipeline]:
    """A pipeline that holds the output, and checks for room on the disks before it moves data."""
    with claim(staging, options):
        temp = staging.temp(options.temp_dir)
        os.makedirs(temp)
        monitor.on_plan.append(lambda plan: check_room(plan, budget, staging.output, temp))
        site = Site(budget, SpillCarrier(temp), monitor, staging)
        with threaded_pipeline(site, monitor, beam_flags) as pipeline:
            yield pipeline


@contextlib.contextmanager
def threaded_pipeline(
    site: Site, monitor: LocalMonitor, beam_flags: Sequence[str]
) -> Iterator[beam.Pipeline]:
    """A pipeline that runs when the block ends, and raises a worker's error as it was raised."""
    settings = Settings(
        list(beam_flags),
        direct_running_mode="in_memory",
        direct_num_workers=site.budget.workers,
        direct_runner_bundle_repeat=0,
        save_main_session=False,
    )
    with _quiet_runner():
        pipeline = beam.Pipeline(FnApiRunner(), settings)
        set_site(pipeline, site)
        yield pipeline
        try:
            pipeline.run().wait_until_finish()
        except BaseException as error:
            raise monitor.stop(_interrupt_behind(error) or error) from None


def _interrupt_behind(error: BaseException | None) -> BaseException | None:
    """Beam turns a Ctrl-C that arrives in the middle of a step into an error of its own."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error


@contextlib.contextmanager
def _quiet_runner() -> Iterator[None]:
    """Beam warns that in-memory workers are not parallel, and logs each error that it raises."""
    names = ("portability.fn_api_runner.fn_runner", "common")
    loggers = [logging.getLogger(f"apache_beam.runners.{name}") for name in names]

    def is_chatter(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING

    for logger in loggers:
        # A worker may come to its stop after the build, so this filter stays. It goes first,
        # because removing a filter makes a thread that is passing it skip the next one.
        logger.addFilter(_is_no_stop)
        logger.addFilter(is_chatter)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_chatter)


def _is_no_stop(record: logging.LogRecord) -> bool:
    # The message is an error of Beam's own making, which only quotes the worker's.
    return not (record.exc_info and isinstance(record.exc_info[1], Stopped))
