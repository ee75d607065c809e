"""Keeps what the survey has parsed in a file, so that a local build parses its text only once.

Of rows that are still the very bytes of a local file, it keeps only the bounds.
"""

import contextlib
import dataclasses
import os
import pickle
from collections.abc import Callable, Iterator
from typing import TypeAlias

import pyarrow as pa

from preshuffle.kernel.arrays import allocate, binary, ints, unpack
from preshuffle.records.input_block import InputBlock
from preshuffle.records.pointers import changed
from preshuffle.sources.files import File
from preshuffle.storage import storage_of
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
            if block.stored_at and storage_of(file.path).local:
                bounds = pa.array(unpack(block.examples)[1])
                block = dataclasses.replace(block, examples=bounds, originals=None)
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
            file, parsed = pickle.load(stream)
            if pa.types.is_integer(parsed.block.examples.type):
                parsed = parsed._replace(block=_read_again(file, parsed.block))
            yield file, parsed


def _read_again(file: File, block: InputBlock) -> InputBlock:
    assert block.stored_at
    storage, bounds = storage_of(file.path), ints(block.examples)
    data = allocate(int(bounds[-1]))
    with contextlib.suppress(FileNotFoundError), storage.open(file.path) as stream:
        stream.seek(block.stored_at[1])
        stream.readinto(data)  # type: ignore[attr-defined]
    if not (now := storage.stat(file.path)) or (now.size, now.stamp) != (file.size, file.stamp):
        raise changed(file.path)
    rows = binary(data, bounds)
    return dataclasses.replace(block, examples=rows, originals=rows)
