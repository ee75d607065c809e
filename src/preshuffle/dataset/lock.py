"""Lets one build at a time change an output folder."""

import contextlib
import os
from collections.abc import Iterator

from preshuffle.dataset.commit import publish
from preshuffle.dataset.staging import Staging, stagings
from preshuffle.errors import UsageError
from preshuffle.storage import storage_of


@contextlib.contextmanager
def locked(own: Staging) -> Iterator[None]:
    """Holds the output, having finished or cleared whatever dead builds left there."""
    storage = storage_of(own.output)
    check_is_no_file(own.output)
    is_new = storage.local and not os.path.lexists(own.output)
    with storage.lock(own.output):
        try:
            _recover(own)
            yield
        finally:
            if is_new:
                storage.prune(own.output)


def check_is_no_file(output: str) -> None:
    if storage_of(output).stat(output):
        raise UsageError(f"The output {output} exists, and is a file.\nName a folder.")


def _recover(own: Staging) -> None:
    for staging in stagings(own.output):
        if staging == own:
            continue
        if staging.is_complete():
            with contextlib.suppress(FileNotFoundError):  # Then it was being cleared.
                publish(staging)
        elif staging.is_leased():
            continue
        staging.clear()
