"""A local build opens no socket, starts no process, and leaves TensorFlow alone."""

import json
import subprocess
import sys

import pytest

from tests.support import write_classes

# The threads of pyarrow.dataset can abort a process as it exits.
HEAVY = "tensorflow tensorflow_datasets PIL pyarrow.dataset"
WATCHED_BUILD = """
import json, sys
events = []
watched = ("socket.connect", "socket.getaddrinfo", "socket.sendto", "subprocess.Popen", "os.fork")
sys.addaudithook(lambda event, _: event in watched and events.append(event))

import grpc
def refuse(*arguments, **settings):
    events.append("grpc")
    raise ConnectionError
grpc.server = grpc.insecure_channel = grpc.secure_channel = refuse

from preshuffle.pipelines.cli import main
status = main(sys.argv[2:]) or main(["verify", sys.argv[-1], "--quiet"])
heavy = [name for name in sys.argv[1].split() if name in sys.modules]
print(json.dumps([status, events, heavy]))
"""


@pytest.mark.parametrize(
    ("flag", "unwanted"),
    [("--runner=DirectRunner", HEAVY), ("--workers=2", f"{HEAVY} pandas boto3")],
)
def test_a_local_build_keeps_to_itself(tmp_path, out, flag, unwanted):
    data = write_classes(tmp_path / "data", {"a": 30, "b": 20})
    flags = [flag, "--class-by=label", "--quiet"]
    command = [sys.executable, "-c", WATCHED_BUILD, unwanted, "build", *flags, "--input", data]
    result = subprocess.run([*command, "--output", out], capture_output=True, text=True)
    assert json.loads(result.stdout) == [0, [], []]
    assert result.stderr == ""
