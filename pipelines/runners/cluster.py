"""Runs a build on Flink, Spark, Dataflow or another job server, and explains how it failed."""

import contextlib
import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions

from preshuffle import errors
from preshuffle.errors import PreshuffleError, UsageError
from preshuffle.options import Options, flag
from preshuffle.pipelines.runners.beam_flags import check_runner_flags
from preshuffle.pipelines.runners.remote import Runner
from preshuffle.storage import storage_of
from preshuffle.transforms._runtime.beam_internals import on_job_server_flags
from preshuffle.transforms._runtime.context import DrivenPipeline, RunContext

# One of our errors, as a worker's traceback shows it: its kind, then cause and cure.
_EXPECTED = re.compile(r"preshuffle\.errors\.(\w+Error): (.+(?:\n.+?){1,20}?)(?= \[while running)")
_LAST_WORDS = re.compile(r"(?:\w+\.)*\w*(?:Error|Exception): .+")
# All that a job server knows of a worker's death is that it has hung up.
_HUNG_UP = re.compile(r"StatusRuntimeException: CANCELLED")

_DEATH_CURE = "Look in its node's log for a lack of memory, and build again."
_SUBMIT_CURE = "Check the runner's flags against docs/runners.md; --verbose shows Beam's log."
_RUN_CURE = "The workers' logs say more, and so does --verbose."
_CURES = {
    "No module named 'preshuffle": "Install this version of preshuffle on every worker.",
    "Record too large": "Raise Flink's managed memory, as templates/flink/config.yaml does.",
    "OutOfMemoryError": "Give the JVM more heap for each task, or run fewer tasks in it.",
    'Cannot run program "docker"': "Install Docker there, or choose another --environment_type.",
}


def for_workers(options: Options, runner: Runner) -> Options:
    """The options with paths that mean the same to a worker in another folder."""

    def resolve(path: str, name: str) -> str:
        if not storage_of(path).local:
            return path
        absolute = storage_of(path).absolute(path)
        if not (runner.sees_local_files() or path.startswith("file://")):
            raise UsageError(
                f"{flag(name)} {path} is a local path, which {runner.name}'s workers cannot see.\n"
                f"Use gs:// or s3://, or write file://{absolute} if every worker mounts it."
            )
        return absolute

    return dataclasses.replace(
        options,
        input=tuple(dataclasses.replace(s, path=resolve(s.path, "input")) for s in options.input),
        output=options.output and resolve(options.output, "output"),
        features=options.features and resolve(options.features, "features"),
    )


@contextlib.contextmanager
def cluster_pipeline(
    runner: Runner, beam_flags: Sequence[str], context: RunContext, on_submit: Callable[[str], None]
) -> Iterator[beam.Pipeline]:
    """A pipeline that is submitted when the block ends, and awaited if the runner waits."""
    try:
        pipeline = DrivenPipeline(
            runner.name, PipelineOptions(list(beam_flags), **runner.overrides()), context
        )
    except ValueError as error:
        problems = str(error).splitlines()
        raise UsageError(
            f"{runner.name} refuses its options. {' '.join(problems[1:] or problems)}\n"
            "docs/runners.md shows a whole command."
        ) from None
    if runner.has_job_server:
        # Beam drops a flag that its job server does not know, and a misspelt --seed with it.
        on_job_server_flags(pipeline.runner, functools.partial(check_runner_flags, beam_flags))
    yield pipeline
    with runner.running():
        with _explained(f"The job could not be submitted to {runner.name}", _SUBMIT_CURE):
            result = pipeline.run()
        if getattr(result, "has_job", False):
            on_submit(result.job_id())
        if runner.waits():
            with _explained(f"The job failed on {runner.name}", _RUN_CURE):
                _wait(result)


def _wait(result: Any) -> None:
    try:
        result.wait_until_finish()
    except KeyboardInterrupt:
        with contextlib.suppress(Exception):  # A job server of our own has stopped already.
            result.cancel()
        raise


@contextlib.contextmanager
def _explained(what: str, cure: str) -> Iterator[None]:
    try:
        yield
    except PreshuffleError:
        raise
    except Exception as error:
        logging.getLogger(__name__).info(what, exc_info=True)
        text = error.details() if isinstance(error, grpc.Call) else str(error)
        if expected := _EXPECTED.search(text):
            raise getattr(errors, expected[1], PreshuffleError)(expected[2]) from None
        reasons = _LAST_WORDS.findall(text) or text.strip().splitlines() or [type(error).__name__]
        reason = reasons[-1][:500].rstrip(".")
        if _HUNG_UP.search(reasons[-1]):
            reason, cure = "A Python worker has died, or has lost its connection", _DEATH_CURE
        cure = next((known for sign, known in _CURES.items() if sign in text), cure)
        raise PreshuffleError(f"{what}: {reason}.\n{cure}") from error
