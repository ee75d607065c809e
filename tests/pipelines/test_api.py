"""`preshuffle.build`."""

import subprocess
import sys

import pytest
from PIL import Image

import preshuffle
from tests.support import shard_bytes, write_classes


@pytest.fixture
def source(tmp_path):
    return write_classes(tmp_path / "in", {"a": 20, "b": 12})


@pytest.mark.slow
def test_it_writes_what_the_command_writes_and_returns_the_manifest(source, out, tmp_path, cli):
    config = tmp_path / "config.yaml"
    config.write_text("class-by: label\nbatch_size: 2\ntemperature: 2\n")
    manifest = preshuffle.build(source, out, config=config, batch_size=4, weights={"a": 1, "b": 1})
    flags = ["--class-by", "label", "--batch-size", 4, "--weights", "a=1,b=1"]
    assert cli("build", "--input", source, "--output", tmp_path / "cli", *flags).returncode == 0
    assert shard_bytes(out) == shard_bytes(tmp_path / "cli")
    assert isinstance(manifest, preshuffle.Manifest)
    assert manifest.encode() == (out / "manifest.json").read_bytes()


@pytest.mark.slow
def test_it_prints_nothing_and_leaves_logging_alone(source, out):
    program = "import logging, sys, preshuffle; preshuffle.build(*sys.argv[1:]); "
    program += "print(logging.root.handlers)"
    done = subprocess.run([sys.executable, "-c", program, source, out], capture_output=True)
    assert (done.stdout, done.stderr) == (b"[]\n", b"")


def test_it_warns_as_python_does(source, out):
    with pytest.warns(UserWarning, match="shards") as caught:
        preshuffle.build([f"all={source}"], out, batch_size=16, shards=5)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batchsize": 4}, "Did you mean 'batch_size'"),
        ({"batch_size": 0}, "cannot be 0"),
        ({"output": None}, "needs an input and an output"),
        ({"beam_flags": ["--runer=FlinkRunner"]}, "--runner"),
        ({"beam_flags": "--runner=FlinkRunner"}, "Give a list"),
        ({"beam_flags": ["--runner=PortableRunner", "--no_wait_until_finish"]}, "no manifest"),
    ],
)
def test_wrong_usage_is_refused(source, out, arguments, message):
    with pytest.raises(preshuffle.UsageError, match=message):
        preshuffle.build(**{"input": source, "output": out} | arguments)
    assert not out.exists()


def test_failures_are_its_own_errors(source, out):
    with pytest.raises(preshuffle.DataError, match="No input files"):
        preshuffle.build(source.with_name("none"), out)
    with pytest.raises(preshuffle.PreshuffleError, match="Not a directory"):
        preshuffle.build(source, out, temp_dir=source / "below-a-file")


CALLER = """
import gc, logging, os, signal, sys, warnings
import preshuffle

def state():
    return {
        "environment": dict(os.environ),
        "collector": (gc.isenabled(), gc.get_freeze_count()),
        "logging": (logging.root.handlers[:], logging.root.level),
        "warnings": (warnings.filters[:], warnings.showwarning),
        "streams": (sys.stdout, sys.stderr),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
    }

os.environ.pop("TF_CPP_MIN_LOG_LEVEL")
gc.disable()
build, before = preshuffle.build, state()
build(sys.argv[1], sys.argv[2], beam_flags=["--runner=DirectRunner"])
print([name for name, now in state().items() if now != before[name]])
warnings.warn("a warning of the caller's")
logging.getLogger("caller").warning("a record of the caller's")
"""


@pytest.mark.slow
def test_it_leaves_its_caller_as_it_was(tmp_path, out):
    (tmp_path / "in").mkdir()
    Image.new("L", (2, 2)).save(tmp_path / "in" / "a.png")  # So that Pillow is imported too.
    command = [sys.executable, "-c", CALLER, tmp_path / "in", out]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "[]\n"
    assert "a warning of the caller's" in result.stderr
    assert "a record of the caller's" in result.stderr
