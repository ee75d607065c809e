"""Runs a build on Flink, Spark, Dataflow or another job server."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from preshuffle.errors import JobMayBeRunning, PreshuffleError, UsageError
from preshuffle.options import Options, flag
from preshuffle.options.fields import Resolved
from preshuffle.pipelines.runners.beam_flags import check_runner_flags
from preshuffle.pipelines.runners.beam_patches import on_job_server_flags
from preshuffle.pipelines.runners.failures import LASTING, explained
from preshuffle.pipelines.runners.jobs import Job
from preshuffle.pipelines.runners.remote_run import Runner
from preshuffle.sources.class_names import folder_in
from preshuffle.storage import storage_of
from preshuffle.transforms._runtime.context import DrivenPipeline, RunContext

_SUBMIT_CURE = "Check the runner's flags against docs/runners.md; --verbose shows Beam's log."
_RUN_CURE = "The workers' logs say more, and so does --verbose."
_MAY_GO_ON = "The job may go on and finish the dataset. Check on the cluster that it has stopped."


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

    folder, old = folder_in(options.class_names), options.continue_from
    return dataclasses.replace(
        options,
        input=tuple(dataclasses.replace(s, path=resolve(s.path, "input")) for s in options.input),
        output=options.output and resolve(options.output, "output"),
        continue_from=old and Resolved(resolve(old, "continue_from")),
        features=options.features and resolve(options.features, "features"),
        class_names=(resolve(folder, "class_names"),) if folder else options.class_names,
    )


@contextlib.contextmanager
def cluster_pipeline(
    runner: Runner, beam_flags: Sequence[str], context: RunContext, on_submit: Callable[[str], None]
) -> Iterator[beam.Pipeline]:
    """A pipeline that is submitted when the block ends, and awaited if the runner waits."""
    try:
        settings = PipelineOptions(list(beam_flags), save_main_session=False, **runner.overrides())
        pipeline = DrivenPipeline(runner.name, settings, context)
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
    job = runner.job()
    with contextlib.ExitStack() as stack:
        runner.prepare(stack)
        stack.enter_context(_leaving_no_job_unreported(job))
        with explained(f"The job could not be submitted to {runner.name}", _SUBMIT_CURE):
            job.result = pipeline.run()
            if not runner.waits():
                job.hand_over()
        with contextlib.suppress(AttributeError):  # Only Dataflow's result has these.
            if job.result.has_job:
                on_submit(job.result.job_id())
        if runner.waits():
            with explained(f"The job failed on {runner.name}", _RUN_CURE):
                job.wait()


@contextlib.contextmanager
def _leaving_no_job_unreported(job: Job) -> Iterator[None]:
    """Raises `JobMayBeRunning` in place of any error after which the job may still be writing."""
    try:
        yield
    except (KeyboardInterrupt, *LASTING) as error:
        has_ended = False
        with contextlib.suppress(KeyboardInterrupt):  # A second one gives up waiting.
            has_ended = job.cancel()
        if not has_ended:
            error.add_note(_MAY_GO_ON)
            raise JobMayBeRunning(_MAY_GO_ON) from error
        if job.result is not None and isinstance(error, KeyboardInterrupt):
            error.add_note("The job has been cancelled.")
        raise
    except PreshuffleError as error:
        if job.has_ended():
            raise
        reason = str(error).splitlines()[0].partition(": ")[2]
        raise JobMayBeRunning(
            f"The driver has lost contact with the job, and has deleted nothing: {reason}\n"
            f"{_MAY_GO_ON}"
        ) from None
