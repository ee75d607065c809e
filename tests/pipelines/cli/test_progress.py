import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest

from preshuffle.dataset.manifest import SourceInfo
from preshuffle.options import Options, OutputOptions
from preshuffle.outputs import output_of
from preshuffle.pipelines.cli.phases import PhaseMonitor
from preshuffle.pipelines.cli.progress import Log
from tests.support import command, command_parsers, run, write_classes

MIB = 1 << 20


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def reading():
    """A monitor that has begun to read 100 MiB of files."""
    monitor = PhaseMonitor(output_of(OutputOptions.of(Options())), Clock())
    sizes = {"files": 1, "bytes": 100 * MIB, "fingerprint": "0", "stamp": "0"}
    monitor.listed([SourceInfo(name="in", path="in", format="csv", **sizes)])
    return monitor


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    path = write_classes(tmp_path_factory.mktemp("in") / "in", {"a": 300, "b": 200})
    return "build", "--input", path, "--class-by=label", "--compression=gzip"


def test_the_time_left_allows_for_input_that_expands(reading):
    reading.advance("read", 40 * MIB)
    assert reading.phases[-1].figures(20) == "40 MiB, 2 MiB/s"
    reading.consumed(10 * MIB)
    assert reading.phases[-1].figures(20) == "40 MiB of 400 MiB, 2 MiB/s, 3 min 0 s left"


def test_an_hour_makes_only_a_few_lines_in_a_log(reading, capsys):
    log = Log(reading)
    for reading.clock.now in range(1, 3601):
        reading.advance("read", MIB)
        log.update()
    reading.finish()
    log.update()
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "read: 15 MiB, 1 MiB/s"
    assert lines[-1] == "read: 3.52 GiB in 1 h 0 min, 1 MiB/s"
    assert len(lines) <= 12


@pytest.mark.slow
def test_a_log_has_a_plain_line_for_each_phase_and_no_chatter(flags, out):
    plain = [str(flag).replace("gzip", "none") for flag in flags]
    result = run(*plain, "--output", out, "--format=tfds", "--name=fruit")
    phase = r"(\w+): [\d.]+ KiB in [\d.]+ s, [\d.]+ \w+/s"
    found = [re.fullmatch(phase, line) for line in result.stderr.splitlines()]
    assert all(found), result.stderr
    assert [match[1] for match in found] == ["read", "shuffle", "write"]
    assert "\x1b" not in result.stdout


@pytest.mark.slow
def test_verbose_shows_the_logs_of_beam(flags, out):
    assert "INFO:apache_beam" in run(*flags, "--output", out, "--verbose").stderr


def test_quiet_shows_nothing(cli, flags, out):
    result = cli(*flags, "--output", out, "--quiet")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.slow
def test_a_terminal_gets_bars_and_then_its_cursor_back(flags, out):
    flags = *flags[:-1], "--format=array-record"  # Whose shards are always joined from parts.
    ours, theirs = pty.openpty()
    settings = {"stdout": subprocess.PIPE, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command(*flags, "--output", out), **settings) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                shown += data
        assert process.stdout.read().startswith(b"Built")
    for phase in (b"read", b"shuffle", b"write", b"join"):
        assert re.search(phase + rb"[^\n]*KiB in [^\n]*/s", shown)
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")


@pytest.mark.parametrize("name", [None, *command_parsers()])
def test_help_imports_nothing_heavy(name):
    arguments = [sys.executable, "-X", "importtime", "-m", "preshuffle", name, "--help"]
    result = subprocess.run(list(filter(None, arguments)), capture_output=True, text=True)
    assert result.returncode == 0
    assert "usage: preshuffle" in result.stdout and "examples:" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "preshuffle.errors" in imported
    assert not imported & {"apache_beam", "numpy", "pyarrow", "rich", "tensorflow", "yaml"}
