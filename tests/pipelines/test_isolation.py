"""A local build opens no socket, starts no process, and leaves TensorFlow alone."""

import json
import subprocess
import sys

from tests.support import write_classes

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
status = main(sys.argv[1:]) or main(["verify", sys.argv[-1], "--quiet"])
heavy = [name for name in ("tensorflow", "tensorflow_datasets", "PIL") if name in sys.modules]
print(json.dumps([status, events, heavy]))
"""


def test_a_local_build_keeps_to_itself(tmp_path, out):
    data = write_classes(tmp_path / "data", {"a": 30, "b": 20})
    flags = ["--runner=DirectRunner", "--class-by=label", "--workers=2", "--quiet"]
    command = [sys.executable, "-c", WATCHED_BUILD, "build", *flags, "--input", data]
    result = subprocess.run([*command, "--output", out], capture_output=True, text=True)
    assert json.loads(result.stdout) == [0, [], []]
    assert result.stderr == ""
