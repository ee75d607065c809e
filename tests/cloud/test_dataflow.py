"""The launcher with Beam's real Dataflow client, which writes the job down and connects nowhere."""

import json
import shutil
import subprocess
import sys

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from preshuffle.dataset import commit
from tests.jobs import TEMPLATES, assert_same_as_local
from tests.support import write_classes

GRAPH_LIMIT = 10_000_000


@pytest.fixture
def service(tmp_path):
    """The flags that Dataflow adds, with local stand-ins for its buckets and its address."""
    (tmp_path / "staging").mkdir()
    return {
        "runner": "DataflowRunner",
        "project": "example",
        "region": "us-central1",
        "job_name": "preshuffle",
        "labels": '{"goog-dataflow-provided-template-type": "flex"}',
        "sdk_container_image": "example/preshuffle:1",
        "temp_location": tmp_path / "staging",
        "staging_location": tmp_path / "staging",
        "template_location": tmp_path / "job.json",
        "dataflow_endpoint": "http://localhost:1",
    }


def launch(**parameters):
    flags = [f"--{name}={value}" for name, value in parameters.items()]
    command = [sys.executable, TEMPLATES / "dataflow" / "launcher.py", *flags, "--no_auth"]
    return subprocess.run(command, capture_output=True, text=True)


def run_here(staged):
    """Runs the staged graph as Dataflow would: with no driver, and none of the launcher's state."""
    graph = beam_runner_api_pb2.Pipeline.FromString(staged.read_bytes())
    for environment in graph.components.environments.values():
        environment.urn, environment.payload = python_urns.EMBEDDED_PYTHON, b""
    FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
    return graph


def test_the_job_graph_is_small_and_writes_the_manifest_itself(service, data, tmp_path, out):
    options = {"batch_size": 8, "batching": "stratified", "weights": "a=3,b=1"}
    sources = f"a=file://{data}/a.tfrecord;b=file://{data}/b.tfrecord"
    parameters = {"input": sources, "output": f"file://{out}", "reuse": "true", **options}
    done = launch(**parameters, **service)
    assert done.returncode == 0, done.stderr
    assert not out.exists()

    job, staged = service["template_location"], next(tmp_path.rglob("pipeline.pb"))
    described = json.loads(job.read_text())
    assert described["type"] == "JOB_TYPE_BATCH" and "example/preshuffle:1" in job.read_text()
    assert job.stat().st_size + staged.stat().st_size < GRAPH_LIMIT / 10
    run_here(staged)
    assert_same_as_local(sources.replace("file://", "").split(";"), out, **options)

    # A launch fails unless it leaves a job, so a build that is reused leaves one that is idle.
    before = (out / "manifest.json").stat().st_mtime_ns
    job.unlink()
    staged.unlink()
    assert "Nothing was written" in launch(**parameters, **service).stdout
    assert job.exists()
    run_here(next(tmp_path.rglob("pipeline.pb")))
    assert (out / "manifest.json").stat().st_mtime_ns == before


def test_each_launch_of_one_classic_template_has_its_own_staging_folder(
    service, data, tmp_path, out, monkeypatch
):
    data = shutil.copytree(data, tmp_path / "in")
    done = launch(input=f"file://{data}", output=f"file://{out}", overwrite="true", **service)
    assert done.returncode == 0, done.stderr
    staged, finish, ids = next(tmp_path.rglob("pipeline.pb")), commit.finish, []

    def die_at_first(staging, manifest):
        ids.append(staging.id)
        if len(ids) == 1:
            raise RuntimeError("the job has died")
        finish(staging, manifest)

    monkeypatch.setattr(commit, "finish", die_at_first)
    monkeypatch.setattr("preshuffle.storage.lease.RENEWAL_SECONDS", 0.1)
    with pytest.raises(RuntimeError, match="the job has died"):
        run_here(staged)
    write_classes(data / "c.tfrecord", {"fox": 7})
    run_here(staged)
    assert len(set(ids)) == 2
    assert_same_as_local(data, out)


def test_a_launch_without_an_image_is_refused(service, data, out):
    del service["sdk_container_image"]
    done = launch(input=f"file://{data}", output=f"file://{out}", **service)
    assert done.returncode == 2 and "would not have preshuffle" in done.stderr
    assert not service["template_location"].exists() and not out.exists()
