"""Ends the job servers that a driver has started, once that driver has gone.

Beam stops them only on an orderly exit. After `kill -9`, a server would keep its memory, its open
port and its workers for ever. So each gets a mark on its command line, and a small process
waits for the driver to end and then stops whatever has that mark.
"""

import contextlib
import functools
import os
import sys
import time
import uuid

import psutil

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 10
_TOKEN = uuid.uuid4().hex  # A process id alone repeats, in time and among containers.


def mark() -> str:
    """The argument that makes a JVM this process's own."""
    return f"-Dpreshuffle.driver={os.getpid()}-{_TOKEN}"


def watch() -> None:
    """Makes sure that no JVM with the mark outlives this process."""
    _start_watcher(os.getpid(), mark())


@functools.cache
def _start_watcher(driver: int, marked: str) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(driver), marked]
    # It holds no pipe that the driver's caller waits on, and Ctrl-C does not reach its group.
    silence = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)]
    os.posix_spawn(sys.executable, command, os.environ, file_actions=silence, setpgroup=0)


def end(marked: str) -> None:
    """Ends the JVMs that have this argument, and the workers that they have started."""
    left = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and marked in process.cmdline():
                left += [process, *process.children(recursive=True)]
                process.terminate()  # An engine then removes its temporary files.
    for process in psutil.wait_procs(left, _GRACE_SECONDS)[1]:
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    while os.getppid() == int(sys.argv[1]):
        time.sleep(_POLL_SECONDS)
    end(sys.argv[2])
