"""Runs the command line in a process that stops itself at a chosen file operation.

Processes are forked from a server that has imported Beam, which would otherwise be most of their
time.
"""

import ctypes
import multiprocessing
import os
import re
import resource
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from tests.faults.operations import watch_operations

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["preshuffle.pipelines.runners.launch", "preshuffle.report.summary", "psutil"]
)
_PATIENCE = 120
# Code after which a small shard is written in parts, as one is that does not fit in memory.
IN_PARTS = """
from preshuffle.options.memory import Budget
make = Budget.__init__
Budget.__init__ = lambda self, **given: make(self, **given | {"range_bytes": 200_000})
"""


class Process:
    """`stop_at` is a pattern for an operation, such as "read in/a.tfrecord" or "rename out/x".

    With `spilled`, a small input takes the way of one that does not fit the memory limit.
    """

    def __init__(
        self, folder, *arguments, stop_at=None, limits=None, unprivileged=False, spilled=False
    ):
        self._logs = tempfile.TemporaryDirectory()
        settings = str(folder), list(map(str, arguments)), self._logs.name, stop_at
        settings += limits or {}, unprivileged, spilled
        self._process = _CONTEXT.Process(target=_main, args=settings, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()
        self._logs.cleanup()

    def wait_until_stopped(self):
        deadline = time.monotonic() + _PATIENCE
        while self._process.is_alive() and time.monotonic() < deadline:
            try:
                if psutil.Process(self.pid).status() == psutil.STATUS_STOPPED:
                    return
            except psutil.NoSuchProcess:
                break
            time.sleep(0.005)
        raise AssertionError(f"The build did not get there.\n{self.log('stderr')}")

    def finish(self, *signals):
        """Sends these signals, lets the process go on, and gives its exit status."""
        if self._process.is_alive():
            for number in (*signals, *([] if signal.SIGKILL in signals else [signal.SIGCONT])):
                os.kill(self.pid, number)
        self._process.join(_PATIENCE)
        assert self._process.exitcode is not None, "The build hangs."
        assert not _in_session(self.pid), "A process has outlived the driver."
        assert "Traceback" not in self.log("stderr"), self.log("stderr")
        return self._process.exitcode

    def log(self, name):
        return Path(self._logs.name, name).read_text()

    def error(self):
        """The cause and the cure, which are the last two lines."""
        *_, cause, cure = self.log("stderr").splitlines()
        assert cause.startswith("error: "), self.log("stderr")
        return f"{cause}\n{cure}"


def _in_session(session):
    def is_member(pid):
        try:
            return os.getsid(pid) == session
        except OSError:
            return False

    return list(filter(is_member, psutil.pids()))


def _main(folder, arguments, logs, stop_at, limits, unprivileged, spilled):
    from preshuffle.pipelines.cli import main
    from preshuffle.planning import plan

    os.setsid()
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(os.path.join(logs, name), os.O_WRONLY | os.O_CREAT), descriptor)
    trace = os.open(os.path.join(logs, "operations"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for limit, value in limits.items():
        resource.setrlimit(limit, (value, value))
    if unprivileged:
        _obey_permissions()
    if spilled:
        plan._fits_mapped = lambda *_: False
    if "/parts/" in (stop_at or ""):
        exec(IN_PARTS, {})
    first = threading.Lock()

    def watch(operation):
        os.write(trace, f"{operation}\n".encode())
        if stop_at and re.fullmatch(stop_at, operation) and first.acquire(blocking=False):
            signal.raise_signal(signal.SIGSTOP)

    watch_operations(folder, watch)
    sys.exit(main(arguments))


def _obey_permissions():
    """Root would write to a folder without permission, unless it gives up its capabilities."""
    if sys.platform == "linux" and os.geteuid() == 0:
        header, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, nothing) == 0
