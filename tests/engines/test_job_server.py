"""Builds on Flink and Spark, through job servers that are running already."""

import signal
import subprocess
import time

import grpc
import pytest
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc

from tests.jobs import MODES, build_and_compare
from tests.support import command

LOOPBACK = "--environment_type=LOOPBACK"

# A LOOPBACK worker's threads end with an error when their job server stops.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.mark.parametrize("mode", MODES)
def test_loopback_gives_the_bytes_of_a_local_build(server, data, out, mode):
    build_and_compare(data, out, mode, [*server, LOOPBACK])


def test_so_do_processes_that_share_no_temporary_folder(server, worker, data, out):
    """tests/cluster has the other batching modes, on separate machines."""
    flags = ["--environment_type=PROCESS", f"--environment_option=process_command={worker}"]
    build_and_compare(data, out, "pk", [*server, *flags, "--sdk_worker_parallelism=2"])
    assert len(list(worker.parent.glob("own-*"))) >= 2


def test_a_workers_error_arrives_as_it_would_locally(server, cli, data, out):
    build = ["build", "--input", data, "--output", out, "--class-by", "lable", "--quiet"]
    there, here = cli(*build, *server, LOOPBACK), cli(*build)
    assert here.returncode != 0
    assert (there.returncode, there.stderr) == (here.returncode, here.stderr)
    assert not out.exists()


def test_a_flag_that_the_engine_does_not_know_either_is_refused(engine, server, cli, data, out):
    own = {"flink": "--max_bundle_size=5", "spark": "--storage_level=DISK_ONLY"}[engine.name]
    done = cli("build", "--input", data, "--output", out, *server, LOOPBACK, own, "--sead=1")
    assert done.returncode == 2
    assert "There is no flag --sead.\nDid you mean '--seed'?" in done.stderr
    assert not out.exists()


def test_ctrl_c_asks_the_job_server_to_cancel(server, worker, data, out):
    # A process in the background starts with the signal ignored. Python code cannot undo that
    # between fork and exec here, because it may crash while gRPC has threads.
    heed_ctrl_c = ["env", "--default-signal=INT"]
    flags = ["--environment_type=PROCESS", f"--environment_option=process_command={worker}"]
    build = command("build", "--input", data, "--output", out, *server, *flags)
    with subprocess.Popen([*heed_ctrl_c, *build], stderr=subprocess.PIPE) as driver:
        while not any(worker.parent.glob("own-*")):
            assert driver.poll() is None
            time.sleep(0.05)
        driver.send_signal(signal.SIGINT)
        assert b"Check on the cluster" in driver.communicate(timeout=60)[1]
    assert driver.returncode in (130, -signal.SIGINT)
    with grpc.insecure_channel(server[1].partition("=")[2]) as channel:
        service = beam_job_api_pb2_grpc.JobServiceStub(channel)
        jobs = service.GetJobs(beam_job_api_pb2.GetJobsRequest()).job_info
    states = {beam_job_api_pb2.JobState.Enum.Name(job.state) for job in jobs}
    assert states & {"CANCELLING", "CANCELLED"} and "RUNNING" not in states
