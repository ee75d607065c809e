"""Runs a build on this machine: one process, a thread for each worker, and no socket.

Beam's `DirectRunner` is not used, because it tries to download another runner. Beam's own threaded
and multi-process modes talk over gRPC; its in-memory mode runs a bundle in each thread without.
The work on blocks releases the GIL, so threads use all the cores, and they start at no cost.
"""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Sequence

import apache_beam as beam
import numpy as np

from preshuffle.dataset.staging import Staging
from preshuffle.options import DestinationOptions, Options, OutputOptions
from preshuffle.options.memory import Budget
from preshuffle.outputs import output_of
from preshuffle.pipelines.runners.beam_patches import (
    RUNNER_LOGGERS,
    CachedOptions,
    ThreadedRunner,
)
from preshuffle.pipelines.runners.disk_space import check_room
from preshuffle.reading.tokenizer_files import find_tokenizer
from preshuffle.transforms._runtime.context import DrivenPipeline, RunContext
from preshuffle.transforms._runtime.monitor import LocalMonitor, Stopped
from preshuffle.transforms._runtime.shelf import Shelf
from preshuffle.transforms._runtime.transport import SpillTransport
from preshuffle.writing.destination import claim


def local_budget(options: Options) -> Budget:
    tokenizer = find_tokenizer(options)
    tokenizer_bytes = tokenizer.memory if tokenizer else 0
    return Budget.within(options.memory_limit, options.workers, tokenizer_bytes)


@contextlib.contextmanager
def local_pipeline(
    options: Options,
    staging: Staging,
    budget: Budget,
    monitor: LocalMonitor,
    beam_flags: Sequence[str] = (),
) -> Iterator[beam.Pipeline]:
    """A pipeline that holds the output, and checks for room on the disks before it moves data."""
    with claim(staging, DestinationOptions.of(options)), contextlib.ExitStack() as stack:
        temp = staging.temp(options.temp_dir)
        os.makedirs(temp)
        budget = dataclasses.replace(budget, scratch=temp)
        output = output_of(OutputOptions.of(options))
        monitor.on_plan.append(lambda plan: check_room(plan, output, budget, staging.output, temp))
        _keep_freed_memory(7 * budget.block_bytes // 8)
        transport = SpillTransport(temp, Shelf(budget.held_bytes))
        stack.callback(transport.shelf.shrink, 0)  # Beam's objects wait for the garbage collector.
        context = RunContext(
            budget, transport, monitor, staging, is_local=True, outlives_driver=False
        )
        with threaded_pipeline(context, monitor, beam_flags) as pipeline:
            yield pipeline


@contextlib.contextmanager
def threaded_pipeline(
    context: RunContext, monitor: LocalMonitor, beam_flags: Sequence[str]
) -> Iterator[beam.Pipeline]:
    """A pipeline that runs when the block ends, and raises a worker's error as it was raised."""
    settings = CachedOptions(
        list(beam_flags),
        direct_running_mode="in_memory",
        direct_num_workers=context.budget.workers,
        direct_runner_bundle_repeat=0,
        save_main_session=False,
    )
    with contextlib.ExitStack() as stack:
        # Beam warns that in-memory workers are not parallel, and logs each error that it raises.
        for logger in map(logging.getLogger, RUNNER_LOGGERS):
            # A worker may raise `Stopped` after the build has ended, so this filter stays. It goes
            # first, because a thread that is in a filter while it is removed skips the next one.
            logger.addFilter(_is_no_stop)
            logger.addFilter(is_minor := lambda record: record.levelno < logging.WARNING)
            stack.callback(logger.removeFilter, is_minor)
        pipeline = DrivenPipeline(ThreadedRunner(), settings, context)
        yield pipeline
        try:
            pipeline.run().wait_until_finish()
        except BaseException as error:
            raise monitor.stop(_interrupt_behind(error) or error) from None


def _keep_freed_memory(size: int) -> None:
    """glibc keeps twice the largest size that it has freed, and returns the rest to the system.

    Without this, most of NumPy's temporary arrays would lie in new pages, which cost more than the
    work on them.
    """
    np.empty(size, np.uint8)


def _interrupt_behind(error: BaseException | None) -> BaseException | None:
    """Beam turns a Ctrl-C that arrives in the middle of a step into an error of its own."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error


def _is_no_stop(record: logging.LogRecord) -> bool:
    # Beam logs an error of its own here, so only the attached exception tells what it is.
    return not (record.exc_info and isinstance(record.exc_info[1], Stopped))
