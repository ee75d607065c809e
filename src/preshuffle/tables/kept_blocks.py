"""Keeps what the survey has parsed in a file, so that a local build parses its text only once."""

import contextlib
import dataclasses
import os
import pickle
from collections.abc import Callable, Iterator
from typing import TypeAlias

from preshuffle.sources.files import File
from preshuffle.tables.parsed_block import FileWarning, ParsedBlock

Parsed: TypeAlias = ParsedBlock | FileWarning


@contextlib.contextmanager
def keeping(
    path: str | None, *, with_originals: bool
) -> Iterator[Callable[[File, Parsed], Parsed]]:
    """A function that passes on what it is given, and appends the blocks to the file, if any."""

    def keep(file: File, parsed: Parsed) -> Parsed:
        if stream and isinstance(parsed, ParsedBlock):
            block = parsed.block
            if not with_originals:  # Only the rejects file would show them.
                block = dataclasses.replace(block, originals=None)
            pickle.dump((file, parsed._replace(block=block)), stream, protocol=5)
        return parsed

    try:
        with open(path, "wb") if path else contextlib.nullcontext() as stream:
            yield keep
    except OSError as error:
        error.filename = error.filename or (path and os.path.dirname(path))
        raise


def kept_in(path: str | None) -> Iterator[tuple[File, Parsed]] | None:
    """The blocks that were kept, if any. Reading them deletes their file."""
    return _load(path) if path and os.path.exists(path) else None


def discard(path: str | None) -> None:
    if path and os.path.exists(path):
        os.remove(path)


def _load(path: str) -> Iterator[tuple[File, Parsed]]:
    with open(path, "rb") as stream:
        os.remove(path)
        while stream.peek(1):
            yield pickle.load(stream)
