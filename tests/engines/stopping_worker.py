"""templates/worker.py, but the first worker to come to an operation stops itself there.

Usage: stopping_worker.py FOLDER OPERATION [the worker's flags]. FOLDER/stopped links to its id.
"""

import contextlib
import os
import re
import runpy
import signal
import sys
from pathlib import Path

from tests.faults.operations import watch_operations

folder, chosen = sys.argv.pop(1), sys.argv.pop(1)


def stop_at(operation):
    if re.fullmatch(chosen, operation):
        with contextlib.suppress(FileExistsError):
            Path(folder, "stopped").symlink_to(str(os.getpid()))
            signal.raise_signal(signal.SIGSTOP)


watch_operations(folder, stop_at)
runpy.run_path(Path(__file__).parents[2] / "templates" / "worker.py", run_name="__main__")
