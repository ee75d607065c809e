"""The `preshuffle` command, which then prints how many of its own lines ran, on all threads.

It needs a process of its own, because Beam keeps its threads and only a new one can be traced.
"""

import itertools
import os
import sys
import threading

import preshuffle
from preshuffle.pipelines.cli import main

PACKAGE = os.path.dirname(preshuffle.__file__)
lines = itertools.count()  # Unlike `+=`, it loses nothing between threads.


def trace(frame, event, _):
    if event == "line":
        next(lines)
    return trace if frame.f_code.co_filename.startswith(PACKAGE) else None


if __name__ == "__main__":
    threading.settrace(trace)
    sys.settrace(trace)
    status = main()
    print(next(lines))
    sys.exit(status)
