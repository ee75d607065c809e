"""A later Beam may rename what the patches use. Each name is renamed here throughout Beam."""

import importlib
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import apache_beam as beam
import pytest
from apache_beam.runners.worker import bundle_processor, statecache
from apache_beam.runners.worker.sdk_worker import BundleProcessorCache

from preshuffle.pipelines.runners import beam_patches
from preshuffle.transforms._runtime.uncopied import Uncopied
from tests.jobs import TEMPLATES
from tests.stores import contents
from tests.support import build, run_in_loopback, write_classes

CHANGED_BEAM = Path(__file__).with_name("changed_beam.py")
JOB_SERVER = [
    "--runner=PortableRunner",
    "--job_endpoint=embed",
    "--environment_type=beam:env:embedded_python:v1",
]
SDK_WORKER = r"runners\.worker\.sdk_worker"
LOCAL_RUNNER = r"runners\.(portability\.fn_api_runner|worker)\..*"


class Events(Uncopied):
    def __init__(self):
        self.seen = []


def renamed(name, modules=r"runners\..*"):
    return pytest.param((modules, rf"\b({name})\b", r"\1_anew"), id=name)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """An input, and the files that today's Beam makes of it."""
    folder = tmp_path_factory.mktemp("built")
    source = write_classes(folder / "in", {"a": 24, "b": 16})
    build(source, folder / "out", class_by="label", shards=2)
    return source, contents(str(folder / "out"))


def command(change, source, out):
    flags = "--input", source, "--output", out, "--class-by=label", "--shards=2", "--quiet"
    return [sys.executable, CHANGED_BEAM, *change, "build", *flags]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        renamed("_get_bundle_manager"),
        renamed("bundle_context_manager"),
        pytest.param(
            (LOCAL_RUNNER, r"(def |manager\.|self\.)worker_handlers\b", r"\1anew"),
            id="worker_handlers",
        ),
        renamed("bundle_processor_cache"),
        renamed("state_handler_factory"),
        renamed("create_state_handler"),
        renamed("_state_cache"),
        renamed("_num_workers"),
        renamed("partition", LOCAL_RUNNER),
        pytest.param(
            (r"runners\..*\.fn_runner", r"process_bundle\(", "anew("), id="process_bundle"
        ),
        renamed("BundleProcessorCache"),
        pytest.param(
            (SDK_WORKER, r"(cache\.|def )get(\(\s*(self, )?instruction_id)", r"\1anew\2"), id="get"
        ),
        renamed("default_type_hints", ".*"),
        renamed("_BeamArgumentParser|_add_argparse_args", ".*"),
        pytest.param((r"io\.textio", r"\Z", "\nimport pandas\n"), id="a hidden module is required"),
    ],
)
def test_a_local_build_gives_the_same_bytes(built, out, change):
    source, files = built
    done = subprocess.run(
        [*command(change, source, out), "--workers=2"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert contents(str(out)) == files


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [renamed("create_job_service"), renamed("_retain_unknown_options"), renamed("job_service")],
)
def test_a_job_server_gives_the_same_bytes(built, out, change):
    source, files = built
    run_in_loopback(*command(change, source, out), *JOB_SERVER)
    assert contents(str(out)) == files


@pytest.mark.parametrize(
    ("missing", "is_tried"),
    [("google.cloud", False), ("apache_beam.runners.dataflow.internal", True)],
)
def test_dataflow_is_refused_for_googles_libraries_and_not_for_a_moved_client(
    monkeypatch, missing, is_tried
):
    def import_module(name):
        raise ModuleNotFoundError(name=missing)

    monkeypatch.setattr(importlib, "import_module", import_module)
    assert beam_patches.has_dataflow_client() is is_tried


@pytest.mark.parametrize("transforms", ["transforms", "renamed"])
def test_a_worker_that_cannot_load_a_job_says_why_and_connects_if_it_can(monkeypatch, transforms):
    def get(*arguments):
        raise ModuleNotFoundError("No module named 'preshuffle'")

    spec = SimpleNamespace(urn=bundle_processor.DATA_INPUT_URN, payload=b"")
    stage, ports = SimpleNamespace(**{transforms: {"read": SimpleNamespace(spec=spec)}}), []
    channels = SimpleNamespace(create_data_channel=ports.append)
    cache = SimpleNamespace(fns={"stage": stage}, data_channel_factory=channels)
    monkeypatch.setattr(BundleProcessorCache, "get", get)
    runpy.run_path(TEMPLATES / "worker.py")["report_load_failures"]()
    with pytest.raises(RuntimeError, match=r"cannot load the job: .*No module named"):
        BundleProcessorCache.get(cache, "instruction", "stage")
    assert len(ports) == (transforms == "transforms")


def test_the_savings_hold_on_this_beam(monkeypatch):
    """A patch falls away without a word, so only this shows that it has."""
    events = Events()

    class Noting(beam.DoFn):
        def start_bundle(self):
            events.seen.append("started")

        def process(self, element, side):
            yield side

    monkeypatch.setattr(statecache, "get_deep_size", lambda *_: events.seen.append("weighed") or 1)
    settings = beam_patches.CachedOptions([], direct_num_workers=3, max_cache_memory_usage_mb=100)
    with beam.Pipeline(beam_patches.ThreadedRunner(), settings) as pipeline:
        one = pipeline | beam.Impulse()
        one | beam.ParDo(Noting(), beam.pvalue.AsSingleton(one | beam.Map(len)))
    assert events.seen == ["started"]
