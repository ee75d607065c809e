"""Blocks of examples, and the records that they hold or point to.

A block is an Arrow record batch with a row for each example. Its framed record is in the column
`record`, or lies in a plain file at `file`, `offset` and `length`. A block that has just been
read from a plain file has both, until the carrier chooses.

Reading adds `class`, `split` (both dictionaries of text) and `hash`.
"""

import contextlib
import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.arrays import Bytes, Ints, allocate, binary, bounds_of, ints, unpack
from preshuffle.errors import DataError
from preshuffle.storage import storage_of

POINTERS = ("file", "offset", "length")


@dataclass(frozen=True)
class Block:
    key: int  # Sorting blocks by key puts them in input order.
    examples: pa.RecordBatch

    @property
    def nbytes(self) -> int:
        return int(self.examples.nbytes)


@dataclass(frozen=True)
class Parcel:
    """Rows on their way to the worker that gathers this key."""

    key: int
    rows: pa.RecordBatch

    @property
    def nbytes(self) -> int:
        return int(self.rows.nbytes)


def lengths(rows: pa.RecordBatch) -> Ints:
    """The size of each row's framed record."""
    if "record" not in rows.column_names:
        return ints(rows["length"])
    records = rows["record"]
    if records.null_count:
        return ints(pc.coalesce(pc.binary_length(records), rows["length"]))
    return np.diff(unpack(records)[1])


def rows_in_split(examples: pa.RecordBatch, split: str) -> Ints:
    splits = examples["split"]
    return np.flatnonzero(np.asarray(splits.indices) == splits.dictionary.index(split).as_py())


def pointers(path: str, offset: int, sizes: Ints) -> dict[str, pa.Array]:
    """The columns that point to records that follow each other in a file."""
    offsets = offset + bounds_of(sizes)[:-1]
    name = pa.array([os.fsencode(path)], pa.large_binary())  # A file's name need not be UTF-8.
    return {
        "file": pa.DictionaryArray.from_arrays(np.zeros(len(sizes), np.int8), name),
        "offset": pa.array(offsets),
        "length": pa.array(sizes),
    }


def files_of(rows: pa.RecordBatch) -> list[str]:
    """The paths that the indices of the column `file` stand for."""
    return [os.fsdecode(name) for name in rows["file"].dictionary.to_pylist()]


def forget_other_files(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Leaves no more paths than rows, where a few rows were cut from a block of many files.

    Each path that travels with the rows is stored, decoded and perhaps mapped where they arrive.
    """
    if "file" not in rows.column_names or len(rows["file"].dictionary) <= len(rows):
        return rows
    return with_columns(rows, file=rows["file"].dictionary_decode().dictionary_encode())


def without(rows: pa.RecordBatch, *names: str) -> pa.RecordBatch:
    return rows.select([name for name in rows.column_names if name not in names])


def with_columns(rows: pa.RecordBatch, **columns: object) -> pa.RecordBatch:
    return pa.record_batch(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def concat(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Joins batches that are not all empty. A column that some lack is null there."""
    if len(batches) == 1:
        return batches[0]
    tables = [pa.Table.from_batches([_widen_indices(batch)]) for batch in batches]
    return pa.concat_tables(tables, promote_options="default").combine_chunks().to_batches()[0]


def _widen_indices(batch: pa.RecordBatch) -> pa.RecordBatch:
    narrow = [field for field in batch.schema if pa.types.is_dictionary(field.type)]
    wide = {
        f.name: batch[f.name].cast(pa.dictionary(pa.int32(), f.type.value_type)) for f in narrow
    }
    return with_columns(batch, **wide) if wide else batch


def records_of(rows: pa.RecordBatch) -> pa.LargeBinaryArray:
    """Each row's framed record, read from its file where need be."""
    if "record" not in rows.column_names:
        return _read(rows)
    records = rows["record"]
    if not records.null_count:
        return records
    return pc.replace_with_mask(records, records.is_null(), _read(rows.filter(records.is_null())))


def evict(rows: pa.RecordBatch) -> None:
    """Frees the page cache under a block's pointers, so that the spill can have those pages."""
    if not hasattr(os, "posix_fadvise"):
        return
    files, offsets, sizes = ints(rows["file"].indices), ints(rows["offset"]), ints(rows["length"])
    edges = [0, *(np.flatnonzero(np.diff(files)) + 1).tolist(), len(rows)]
    paths = files_of(rows)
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
    columns = (files[firsts], offsets[firsts], bounds[firsts], bounds[edges[1:]])
    runs = sorted(zip(*(column.tolist() for column in columns), strict=True))
    paths = files_of(rows)
    for index, group in itertools.groupby(runs, key=lambda run: run[0]):
        try:
            _fill(paths[index], ((at, data[start:stop]) for _, at, start, stop in group))
        except (FileNotFoundError, EOFError):
            raise changed(paths[index]) from None
    return binary(data, bounds)


def _fill(path: str, wanted: Iterable[tuple[int, Bytes]]) -> None:
    """Fills each buffer with the bytes at its offset in a file."""
    storage = storage_of(path)
    if not storage.local:
        for offset, buffer in wanted:
            if len(found := storage.read_range(path, offset, len(buffer))) < len(buffer):
                raise EOFError
            buffer[:] = np.frombuffer(found, np.uint8)
        return
    with open(path, "rb", buffering=0) as file:
        for offset, buffer in wanted:
            while len(buffer):
                if not (count := os.preadv(file.fileno(), [buffer.data], offset)):
                    raise EOFError
                offset, buffer = offset + count, buffer[count:]


def changed(path: str) -> DataError:
    return DataError(
        f"{path} changed or vanished during the build.\n"
        "Wait until nothing writes to the input, then build again."
    )
