"""Every use of Beam's private names and undocumented behaviour. Check these when Beam changes."""

import argparse
import contextlib
import copy
import importlib
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.worker.statecache import StateCache
from apache_beam.typehints.decorators import IOTypeHints


class StatelessDoFn(beam.DoFn):
    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()

    def __dir__(self) -> list[str]:
        # Beam searches every listed method for state and timers, eight times over for each step.
        # With all that a DoFn inherits, that is a third of a small build.
        return ["process"]

    def _inspect_setup(self) -> tuple[list[str], list[Any]]:
        return [], []  # The parameters and their defaults, which Beam would work out each time.

    _inspect_start_bundle = _inspect_finish_bundle = _inspect_teardown = _inspect_setup


def made_from(collection: beam.PCollection) -> list[beam.PCollection]:
    """The main inputs of the transform that gives this collection."""
    inputs = collection.producer.inputs if collection.producer else ()
    return [found for found in inputs if isinstance(found, beam.PCollection)]


class ThreadedRunner(fn_runner.FnApiRunner):
    """Beam's in-memory runner, less two costs. If Beam changes, only the saving is lost."""

    def _get_bundle_manager(self, stage: Any) -> Any:
        # A worker's cache weighs each side input by a walk over all modules, and is never asked
        # for one again, because a stage is one bundle for each worker.
        for worker in stage.worker_handlers:
            with contextlib.suppress(AttributeError):
                states = worker.bundle_processor_cache.state_handler_factory
                states.create_state_handler(None)._state_cache = StateCache(0)
        manager = super()._get_bundle_manager(stage)
        if type(manager) is fn_runner.ParallelBundleManager:
            manager.__class__ = _WithoutIdleWorkers
        return manager


class _WithoutIdleWorkers(fn_runner.ParallelBundleManager):
    """Each worker would set up all the steps of a stage, even for no element."""

    def process_bundle(self, inputs: dict[str, Any], *rest: Any, **named: Any) -> Any:
        each = zip(*(given.partition(self._num_workers) for given in inputs.values()), strict=True)
        busy = [own for own in each if any(map(any, own))] or [tuple([] for _ in inputs)]
        fewer, shares = copy.copy(self), map(_Shares, zip(*busy, strict=True))
        fewer._num_workers, inputs = len(busy), dict(zip(inputs, shares, strict=True))
        return fn_runner.ParallelBundleManager.process_bundle(fewer, inputs, *rest, **named)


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


def beam_flag_parser(kind: type[argparse.ArgumentParser], prog: str) -> Any:
    """A parser of that kind which knows all of Beam's own flags."""
    parser = type("BeamParser", (kind, _BeamArgumentParser), {})(
        prog=prog, add_help=False, conflict_handler="resolve"
    )
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    return parser


def on_job_server_flags(runner: Any, listener: Callable[[list[str]], None]) -> None:
    """Tells the listener which flags the job server knows, once the runner has connected to it."""
    connect = runner.create_job_service

    def connect_and_ask(settings: PipelineOptions) -> Any:
        handle = connect(settings)
        request = beam_job_api_pb2.DescribePipelineOptionsRequest()
        known = handle.job_service.DescribePipelineOptions(request, timeout=handle.timeout).options
        if not handle._retain_unknown_options:  # Otherwise a jar is sent, and nothing can be asked.
            listener([f"--{option.name}" for option in known])
        return handle

    runner.create_job_service = connect_and_ask


def has_dataflow_client() -> bool:
    try:
        importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
    except ImportError:
        return False
    return True


RUNNER_LOGGERS = (
    "apache_beam.runners.portability.fn_api_runner.fn_runner",
    "apache_beam.runners.common",
)

SPARK_SERVER_LOGGER = "SparkJarJobServer"
"""Gets each line that a Spark job server prints, if Beam has started that server."""
