"""PortableRunner against Beam's local job service. tests/engines has Flink and Spark."""

import json
import sys
import time

import pytest

from tests.jobs import (
    MODES,
    assert_same_as_local,
    build_and_compare,
    free_port,
    job_server,
    write_input,
)

LEAVING = "--environment_type=LOOPBACK", "--no_wait_until_finish"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """The service is its own worker, in another process and another folder."""
    port = free_port()
    module = "apache_beam.runners.portability.local_job_service_main"
    command = [sys.executable, "-m", module, "--port", port]
    with job_server(command, port, tmp_path_factory.mktemp("service")) as endpoint:
        yield [
            "--runner=PortableRunner",
            f"--job_endpoint={endpoint}",
            "--environment_type=beam:env:embedded_python:v1",
        ]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_input(tmp_path_factory.mktemp("data"))


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_the_bytes_are_those_of_a_local_build(service, data, out, mode):
    build_and_compare(data, out, mode, service)


@pytest.mark.slow
def test_tables_images_and_tfds_need_nothing_of_the_driver(service, cli, tmp_path, out):
    from PIL import Image

    (tmp_path / "t.csv").write_text("id,kind\n" + "".join(f"{i},k{i % 3}\n" for i in range(40)))
    for i in range(8):
        (folder := tmp_path / "images" / f"c{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (i, 0, 0)).save(folder / f"{i}.png")
    for name, format_ in [("t.csv", "tfds"), ("images", "tfrecord")]:
        command = ["build", "--input", tmp_path / name, "--format", format_, "--output"]
        assert cli(*command, out / name, *service).returncode == 0
        assert cli(*command, out / f"local-{name}").returncode == 0
        manifests = (out / each / "manifest.json" for each in (name, f"local-{name}"))
        assert len({path.read_text() for path in manifests}) == 1  # They hold each file's checksum.


def test_relative_paths_are_the_drivers(service, cli, data, out, monkeypatch):
    monkeypatch.chdir(data)
    done = cli("build", "--input", ".", "--output", f"../{out.parent.name}/out", "--json", *service)
    assert json.loads(done.stdout)["read"] == 314
    assert cli("verify", out).returncode == 0


@pytest.mark.parametrize("wrong", [("--class-by", "lable"), ("--weights", "nobody=1")])
@pytest.mark.slow
def test_a_workers_error_arrives_as_it_would_locally(service, cli, data, out, wrong):
    command = ["build", "--input", data, "--output", out, "--quiet", *wrong]
    there, here = cli(*command, *service), cli(*command)
    assert here.returncode != 0
    assert (there.returncode, there.stderr) == (here.returncode, here.stderr)
    assert not out.exists()


def test_a_misspelt_flag_is_refused_and_not_dropped(service, cli, data, out):
    done = cli("build", "--input", data, "--output", out, "--sead", 3, *service)
    assert done.returncode == 2
    assert "There is no flag --sead.\nDid you mean '--seed'?" in done.stderr
    assert not out.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "advice", "on_the_service"),
    [
        (["--runner=DaskRunner"], "Leave out --runner", False),
        (["--runner=PortableRunner", LEAVING[0]], "Add --job_endpoint", True),
        (["--runner=flink", "--job_server_java_launcher=no-java"], "with --job_endpoint", True),
        (["--runner=PortableRunner", "--job_endpoint=embed", *LEAVING], "Let it wait", False),
    ],
    ids=["another runner", "no endpoint", "no Java", "not waiting"],
)
def test_the_advice_about_a_runners_flags(service, cli, data, out, wrong, advice, on_the_service):
    command = "build", "--input", data, "--output", out
    refused = cli(*command, *wrong)
    assert refused.returncode == 2 and advice in refused.stderr
    cured = [*wrong, *service[1:]] if on_the_service else wrong[:-1]
    assert cli(*command, *cured).returncode == 0
    assert_same_as_local(data, out)


def test_a_job_that_is_not_awaited_commits_by_itself(service, cli, data, out):
    done = cli("build", "--input", data, "--output", out, "--no_wait_until_finish", *service)
    assert done.returncode == 0 and "Handed over" in done.stdout
    deadline = time.monotonic() + 120
    while not (out / "manifest.json").exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert cli("verify", out).returncode == 0
