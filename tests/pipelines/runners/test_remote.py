"""What is refused before anything is sent to a runner."""

import socket
import sys
import zipfile

import pytest

from preshuffle.pipelines.runners.launch import runner_of
from tests.support import write_classes

PROCESS = "--environment_type=PROCESS"
IMAGE = "--sdk_container_image=preshuffle"


@pytest.fixture
def refused(cli, tmp_path, out):
    data = write_classes(tmp_path / "in", {"a": 3})

    def check(*flags, scheme="", status=2):
        done = cli("build", f"--input={scheme}{data}", f"--output={scheme}{out}", *flags)
        assert done.returncode == status
        assert len(done.stderr.splitlines()) == 2
        assert not out.exists()
        return done.stderr

    return check


@pytest.fixture
def deaf():
    """An address of our own at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def jar(tmp_path):
    zipfile.ZipFile(tmp_path / "empty.jar", "w").close()
    return tmp_path / "empty.jar"


@pytest.mark.parametrize(
    "runner, words",
    [
        ("DaskRunner", "skips steps"),
        ("apache_beam.runners.dask.dask_runner.DaskRunner", "skips steps"),
        ("PrismRunner", "one of DataflowRunner, FlinkRunner, PortableRunner, SparkRunner"),
        ("FilnkRunner", "Did you mean 'flink'?"),
    ],
)
def test_an_unsupported_runner(refused, runner, words):
    assert words in refused("--runner", runner)


@pytest.mark.parametrize("name", ["direct", "DirectRunner", "FnApiRunner", "SwitchingDirectRunner"])
def test_beams_local_runners_all_mean_a_local_build(name):
    assert runner_of([f"--runner={name}"]) is None


def test_a_local_path_for_workers_elsewhere(refused, deaf):
    for flags in [
        ("--runner=DataflowRunner", IMAGE),
        ("--runner=FlinkRunner", f"--flink_master={deaf}", PROCESS),
        ("--runner=SparkRunner", f"--spark_master_url=spark://{deaf}", PROCESS),
        ("--runner=FlinkRunner", "--environment_type=DOCKER"),
        ("--runner=PortableRunner", f"--job_endpoint={deaf}"),
    ]:
        message = refused(*flags)
        assert "--input" in message and "is a local path" in message and "file:///" in message


@pytest.mark.parametrize("engine", ["flink", "spark"])
def test_a_missing_jar_or_java(refused, tmp_path, jar, engine):
    start = f"--runner={engine}", f"--{engine}_job_server_jar"
    assert "no.jar does not exist" in refused(*start, tmp_path / "no.jar")
    assert "is not a jar" in refused(*start, tmp_path / "in")
    assert "Install Java" in refused(*start, jar, f"--job_server_java_launcher={tmp_path}/java")


@pytest.mark.parametrize("engine", ["flink", "spark"])
def test_not_waiting_for_a_job_that_would_end_with_the_command(refused, jar, engine):
    own = f"--{engine}_job_server_jar={jar}", f"--job_server_java_launcher={sys.executable}"
    assert "--job_endpoint" in refused(
        f"--runner={engine}", *own, PROCESS, "--no_wait_until_finish"
    )


def test_a_missing_extra(refused, monkeypatch):
    monkeypatch.delitem(sys.modules, "apache_beam.runners.dataflow.internal.apiclient", False)
    monkeypatch.setitem(sys.modules, "google.cloud", None)
    assert "pip install '.[gcp]'" in refused("--runner=DataflowRunner", IMAGE, scheme="file://")


def test_an_endpoint_that_does_not_answer(refused, deaf, jar):
    java = f"--job_server_java_launcher={sys.executable}"  # Any program: it is never started.
    for flags in [
        ("--runner=PortableRunner", f"--job_endpoint={deaf}"),
        ("--runner=flink", f"--flink_job_server_jar={jar}", f"--flink_master={deaf}"),
        ("--runner=spark", f"--spark_job_server_jar={jar}", f"--spark_master_url=spark://{deaf}"),
    ]:
        message = refused(*flags, java, PROCESS, scheme="file://", status=1)
        assert f"{deaf}: Connection refused" in message
        assert f"check {flags[-1].partition('=')[0]}" in message


@pytest.mark.parametrize(
    "flags, words",
    [
        ((), "Add --job_endpoint"),
        (("--job_endpoint=localhost",), "HOST:PORT"),
        (("--job_endpoint=localhost:port",), "HOST:PORT"),
        (("--job_endpoint=embed", "--no_wait_until_finish"), "it must stay"),
        (("--job_endpoint=embed", PROCESS), "process_command is required"),
    ],
)
def test_portable_flags_that_cannot_work(refused, flags, words):
    assert words in refused("--runner=PortableRunner", "--environment_type=LOOPBACK", *flags)
