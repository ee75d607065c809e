"""Names a process's file operations, such as "read in/a.tfrecord" or "rename out/manifest.json".

The product knows nothing of this: the operations are seen through Python's audit events.
"""

import os
import sys


def watch_operations(folder, listener):
    """From now on, calls the listener before each operation on a path within the folder."""

    def hook(event, details):
        if operation := _operation(folder, event, details):
            listener(operation)

    sys.addaudithook(hook)


def _operation(folder, event, details):
    if event == "open":
        verb, path = "write" if details[2] & (os.O_WRONLY | os.O_RDWR) else "read", details[0]
    elif event in ("os.rename", "os.link"):
        verb, path = event[3:], details[1]
    elif event in ("os.remove", "os.rmdir", "shutil.rmtree"):
        verb, path = event.partition(".")[2], details[0]
    else:
        return None
    path = "" if isinstance(path, int) else os.fsdecode(path)
    return f"{verb} {path[len(folder) + 1 :]}" if path.startswith(f"{folder}/") else None
