"""Lets one build at a time write to an output folder."""

import contextlib
import os
from collections.abc import Iterator

from preshuffle.dataset.commit import finish_others, persist
from preshuffle.dataset.staging import Staging, stagings
from preshuffle.errors import UsageError
from preshuffle.storage import storage_of
from preshuffle.storage.base import LockHeld


@contextlib.contextmanager
def locked(own: Staging) -> Iterator[None]:
    """Holds the output, having finished or cleared whatever dead builds left there."""
    storage = storage_of(own.output)
    check_is_no_file(own.output)
    is_new = storage.local and not os.path.lexists(own.output)
    try:
        with own.holding("build"):
            _recover(own)
            yield
    except LockHeld:
        raise UsageError(
            f"Another build is writing to {own.output}.\n"
            "Wait for it to end, or choose another --output."
        ) from None
    finally:
        if is_new:
            storage.prune(own.output)


def check_is_no_file(output: str) -> None:
    if storage_of(output).stat(output):
        raise UsageError(f"The output {output} exists, and is a file.\nName a folder.")


def _recover(own: Staging) -> None:
    others = [staging for staging in stagings(own.output) if staging != own]
    if any(other.is_active() for other in others):
        raise LockHeld  # A job without a driver is running.
    if others:
        with own.holding("commit", wait=True):
            persist(lambda: finish_others(own))
            for other in others:
                if not other.is_leased():
                    other.clear()
