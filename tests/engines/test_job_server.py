"""Builds on Flink and Spark, through job servers that are running already."""

import pytest

from tests.jobs import MODES, build_and_compare

LOOPBACK = "--environment_type=LOOPBACK"

# A LOOPBACK worker's threads end with an error when their job server stops.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.mark.parametrize("mode", MODES)
def test_loopback_gives_the_bytes_of_a_local_build(server, data, out, mode):
    build_and_compare(data, out, mode, [*server, LOOPBACK])


@pytest.mark.parametrize("mode", MODES)
def test_so_do_processes_that_share_no_temporary_folder(server, worker, data, out, mode):
    flags = ["--environment_type=PROCESS", f"--environment_option=process_command={worker}"]
    build_and_compare(data, out, mode, [*server, *flags, "--sdk_worker_parallelism=2"])
    assert len(list(worker.parent.glob("own-*"))) >= 2


def test_a_workers_error_arrives_as_it_would_locally(server, cli, data, out):
    command = ["build", "--input", data, "--output", out, "--class-by", "lable", "--quiet"]
    there, here = cli(*command, *server, LOOPBACK), cli(*command)
    assert here.returncode != 0
    assert (there.returncode, there.stderr) == (here.returncode, here.stderr)
    assert not out.exists()


def test_a_flag_that_the_engine_does_not_know_either_is_refused(engine, server, cli, data, out):
    own = {"flink": "--max_bundle_size=5", "spark": "--storage_level=DISK_ONLY"}[engine.name]
    done = cli("build", "--input", data, "--output", out, *server, LOOPBACK, own, "--sead=1")
    assert done.returncode == 2
    assert "There is no flag --sead.\nDid you mean '--seed'?" in done.stderr
    assert not out.exists()
