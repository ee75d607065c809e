"""Payloads that stay in their files while only pointers to them are shuffled.

A pointer is the columns `file`, `offset` and `length`. Only a payload that is bytes can have one.
"""

import contextlib
import itertools
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError
from preshuffle.kernel.arrays import Bytes, Ints, allocate, binary, bounds_of, ints, members
from preshuffle.kernel.gather import read_runs
from preshuffle.records.block import with_columns
from preshuffle.storage import storage_of

POINTERS = ("file", "offset", "length")


def pointers(path: str, offset: int, sizes: Ints) -> dict[str, pa.Array]:
    """The columns that point to records that follow each other in a file."""
    offsets = offset + bounds_of(sizes)[:-1]
    name = pa.array([os.fsencode(path)], pa.large_binary())  # A file's name need not be UTF-8.
    return {
        "file": pa.DictionaryArray.from_arrays(np.zeros(len(sizes), np.int8), name),
        "offset": pa.array(offsets),
        "length": pa.array(sizes),
    }


def paths_of(rows: pa.RecordBatch) -> list[str]:
    """The paths that the indices of the column `file` stand for."""
    return [os.fsdecode(name) for name in rows["file"].dictionary.to_pylist()]


def forget_other_files(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Drops the paths that no row points to, after a few rows were cut from a block of many files.

    Each path that travels with the rows is stored, decoded and perhaps mapped where they arrive.
    """
    if "file" not in rows.column_names or len(rows["file"].dictionary) <= len(rows):
        return rows
    return with_columns(rows, file=rows["file"].dictionary_decode().dictionary_encode())


def payloads_of(rows: pa.RecordBatch) -> pa.LargeBinaryArray:
    """Each row's payload, read from its file where need be."""
    if "payload" not in rows.column_names:
        return _read(rows)
    records = rows["payload"]
    if not records.null_count:
        return records
    return pc.replace_with_mask(records, records.is_null(), _read(rows.filter(records.is_null())))


def evict(rows: pa.RecordBatch) -> None:
    """Frees the page cache under a block's pointers, so that the spill can have those pages."""
    if not hasattr(os, "posix_fadvise"):
        return
    files, offsets, sizes = ints(rows["file"].indices), ints(rows["offset"]), ints(rows["length"])
    edges = [0, *(np.flatnonzero(np.diff(files)) + 1).tolist(), len(rows)]
    paths = paths_of(rows)
    for first, stop in itertools.pairwise(edges):
        start, end = int(offsets[first]), int(offsets[stop - 1] + sizes[stop - 1])
        with contextlib.suppress(OSError), open(paths[files[first]], "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)


def _read(rows: pa.RecordBatch) -> pa.LargeBinaryArray:
    files, offsets, sizes = ints(rows["file"].indices), ints(rows["offset"]), ints(rows["length"])
    bounds = bounds_of(sizes)
    data = allocate(int(bounds[-1]))
    # Records that follow each other in a file are read at once, and each file is opened once.
    apart = (np.diff(files) != 0) | (offsets[1:] != (offsets + sizes)[:-1])
    edges = np.flatnonzero(np.concatenate([[len(rows) > 0], apart, [True]]))
    firsts = edges[:-1]
    order, paths = np.lexsort((offsets[firsts], files[firsts])), paths_of(rows)
    runs = np.stack([offsets[firsts], bounds[firsts], bounds[edges[1:]]], axis=1)[order]
    for index, some in members(files[firsts][order]):
        try:
            _fill(paths[index], runs[some], data)
        except (FileNotFoundError, EOFError):
            raise changed(paths[index]) from None
    return binary(data, bounds)


def _fill(path: str, runs: Ints, data: Bytes) -> None:
    """Each run is an offset in the file, and the start and the stop of its bytes in `data`."""
    storage = storage_of(path)
    if storage.local:
        with open(path, "rb", buffering=0) as file:
            read_runs(file.fileno(), runs, data)
        return
    for offset, start, stop in runs.tolist():
        if len(found := storage.read_range(path, offset, stop - start)) < stop - start:
            raise EOFError
        data[start:stop] = np.frombuffer(found, np.uint8)


def changed(path: str) -> DataError:
    return DataError(
        f"{path} changed or vanished during the build.\n"
        "Wait until nothing writes to the input, then build again."
    )
