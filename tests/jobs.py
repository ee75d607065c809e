"""Starts job servers, and holds what they build against a local build."""

import contextlib
import dataclasses
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from preshuffle import Options
from preshuffle.pipelines.runners.launch import run_build
from tests.support import TINY, build, shard_bytes, write_classes

TEMPLATES = Path(__file__).parents[1] / "templates"

MODES = {
    "mixed": {"batch_size": 7, "split": "train=0.8,test=0.2", "shards": 2},
    "pure": {"batching": "pure", "batch_size": 7, "epochs": 2},
    "stratified": {"batching": "stratified", "batch_size": 8, "temperature": 3},
    "pk": {"batching": "pk", "batch_size": 6, "classes_per_batch": 3, "compression": "gzip"},
    "lines": {"batch_size": 5, "weights": "uniform", "format": "jsonl", "compression": "zstd"},
    "tokens": {"batching": "pure", "length_by": "id", "batch_tokens": 600, "format": "parquet"},
}


def write_input(folder):
    write_classes(folder / "a.tfrecord", {"ant": 150, "bee": 60, "cat": 9})
    write_classes(folder / "b.tfrecord", {"bee": 30, "dog": 45, "eel": 20})
    return folder


def assert_same_as_local(data, output, **options):
    local = output.with_name(f"{output.name}-local")
    build(data, local, **options)
    assert shard_bytes(local)
    assert shard_bytes(output) == shard_bytes(local)
    assert (output / "manifest.json").read_text() == (local / "manifest.json").read_text()
    assert not (output / ".preshuffle").exists()


def build_and_compare(data, output, mode, beam_flags):
    """With a tiny budget, so that a few examples take every path of the graph."""
    options = MODES[mode] | {"class_by": "label", "seed": 5}
    budget = dataclasses.replace(TINY, fan_out=2, hops=3)
    run_build(Options(input=data, output=output, **options), beam_flags, budget=budget)
    assert_same_as_local(data, output, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def job_server(command, port, folder, **environment):
    """Gives the endpoint once it answers, and afterwards ends the server and its workers."""
    log = folder / "server.log"
    with log.open("w") as stream:
        server = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | environment,
            stdout=stream,
            stderr=stream,
            process_group=0,
        )
    try:
        deadline = time.monotonic() + 120
        while not _answers(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def require_loopback_only():
    """Java's job servers and Beam's LOOPBACK workers listen on every interface."""
    routes = Path("/proc/net/route")
    if not routes.exists() or routes.read_text().splitlines()[1:]:
        pytest.skip("needs a network of its own: use `make test-runners` or `make test-templates`")
