"""Run one command; measure its wall time and the peak memory of all its processes."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.05
# Finding descendants walks the whole process table; reading a known process's memory does not.
_SAMPLES_PER_SEARCH = 5
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024

_ENVIRONMENT = {
    # A probe for cloud credentials would put a network timeout into the figures.
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    exit_status: int
    out_of_memory: bool


def measure(command: Sequence[str], log: Path) -> Measurement:
    """Run `command` from the repository's root, with both of its output streams sent to `log`."""
    # A child's ru_maxrss starts at its parent's peak, and this process has held whole datasets.
    # A fresh, small interpreter therefore stands in as the parent.
    with log.open("wb") as stream:
        supervisor = subprocess.Popen(
            [sys.executable, "-m", __name__, *command],
            cwd=Path(__file__).parents[1],
            env=os.environ | _ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=stream,
        )
        answer, _ = supervisor.communicate()
    if supervisor.returncode:
        return Measurement(0.0, 0, supervisor.returncode, out_of_memory=False)
    return Measurement(**json.loads(answer))


class _MemoryWatch(threading.Thread):
    """Samples a process tree's resident memory, and ends it before the machine starts to thrash."""

    def __init__(self, pid: int, limit: int) -> None:
        super().__init__(daemon=True)
        self.peak = 0
        self.over_limit = False
        self.finished = threading.Event()
        self._root = psutil.Process(pid)
        self._limit = limit

    def run(self) -> None:
        with suppress(psutil.NoSuchProcess):
            while True:
                tree = [self._root, *self._root.children(recursive=True)]
                for _ in range(_SAMPLES_PER_SEARCH):
                    if self.finished.wait(_SAMPLE_SECONDS):
                        return
                    self.peak = max(self.peak, sum(map(_resident_bytes, tree)))
                    if self.peak > self._limit:
                        self.over_limit = True
                        _kill_group(self._root.pid)
                        return


def _supervise(command: Sequence[str]) -> Measurement:
    # Should the kernel run out of memory first, it picks the contender and no bystander.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    limit = int(0.95 * psutil.virtual_memory().available)

    start = time.perf_counter()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, process_group=0)
    try:
        watch = _MemoryWatch(child.pid, limit)
        watch.start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        watch.finished.set()
        watch.join()
    finally:
        # Neither stray workers nor an interrupted contender may live on into the next run.
        _kill_group(child.pid)

    # Samples see the sum but miss short peaks; ru_maxrss sees every peak, but of one process.
    peak = max(watch.peak, usage.ru_maxrss * _MAXRSS_UNIT)
    return Measurement(seconds, peak, os.waitstatus_to_exitcode(status), watch.over_limit)


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.Error:
        return 0


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    print(json.dumps(asdict(_supervise(sys.argv[1:]))))
