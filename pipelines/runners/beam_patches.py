"""Every use of Beam's private names. If one is gone, only a saving or an early check is lost."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

_GONE = ImportError, AttributeError, TypeError
"""What comes of a module or a name that Beam has dropped, or of parameters that it has changed."""


class ThreadedRunner(FnApiRunner):
    """Beam's in-memory runner, less two costs."""

    def _get_bundle_manager(self, *arguments: Any, **named: Any) -> Any:
        manager = super()._get_bundle_manager(*arguments, **named)
        with contextlib.suppress(*_GONE):
            _drop_state_caches(manager.bundle_context_manager.worker_handlers)
        with contextlib.suppress(*_GONE):  # A manager of one worker has no count of them.
            _skip_idle_workers(manager, manager._num_workers)
        return manager


def _drop_state_caches(workers: list[Any]) -> None:
    """A worker's cache weighs each side input by a walk over all modules.

    It is never asked for one again, because a stage is one bundle for each worker.
    """
    for worker in workers:
        states = worker.bundle_processor_cache.state_handler_factory.create_state_handler(None)
        states._state_cache = type(states._state_cache)(0)


def _skip_idle_workers(manager: Any, workers: int) -> None:
    """Each worker would set up all the steps of a stage, even for no element."""
    process_bundle = manager.process_bundle

    def on_busy_workers(inputs: dict[str, Any], *rest: Any, **named: Any) -> Any:
        with contextlib.suppress(*_GONE):
            each = zip(*(buffer.partition(workers) for buffer in inputs.values()), strict=True)
            busy = [own for own in each if any(map(any, own))] or [tuple([] for _ in inputs)]
            inputs = dict(zip(inputs, map(_Shares, zip(*busy, strict=True)), strict=True))
            manager._num_workers = len(busy)
        return process_bundle(inputs, *rest, **named)

    manager.process_bundle = on_busy_workers


class _Shares(list[list[bytes]]):
    def partition(self, _: int) -> list[list[bytes]]:
        return self


class CachedOptions(PipelineOptions):
    """Beam parses the flags again for each view, and asks for hundreds while it builds a graph.

    All views share their values, so one of each kind will do.
    """

    def __init__(self, *arguments: Any, **values: Any) -> None:
        super().__init__(*arguments, **values)
        object.__setattr__(self, "_views", {})

    def view_as(self, cls: type[PipelineOptions]) -> Any:
        if cls not in self._views:
            self._views[cls] = super().view_as(cls)
        return self._views[cls]


def on_job_server_flags(runner: Any, listener: Callable[[list[str]], None]) -> None:
    """Tells the listener which flags the job server knows, once the runner has connected to it."""

    def connect_and_ask(*arguments: Any, **named: Any) -> Any:
        handle = connect(*arguments, **named)
        try:
            from apache_beam.portability.api import beam_job_api_pb2

            if handle._retain_unknown_options:  # Then a jar is sent, and nothing can be asked.
                return handle
            request = beam_job_api_pb2.DescribePipelineOptionsRequest()
            answer = handle.job_service.DescribePipelineOptions(request, timeout=handle.timeout)
        except _GONE:
            return handle
        listener([f"--{option.name}" for option in answer.options])
        return handle

    with contextlib.suppress(*_GONE):
        connect, runner.create_job_service = runner.create_job_service, connect_and_ask


def has_dataflow_client() -> bool:
    """Also true if Beam has moved its client. Then Beam itself says what that lacks."""
    try:
        importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
    except ImportError as error:
        return (error.name or "").startswith("apache_beam.")
    return True


RUNNER_LOGGERS = (
    "apache_beam.runners.portability.fn_api_runner.fn_runner",
    "apache_beam.runners.common",
)

SPARK_SERVER_LOGGER = "SparkJarJobServer"
"""Gets each line that a Spark job server prints, if Beam has started that server."""
