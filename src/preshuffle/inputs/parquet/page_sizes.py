"""Finds out how much memory a row group of Parquet takes, before it is read."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel.arrays import Ints, bounds_of, ints, sums_between
from preshuffle.kernel.dictionary import measure_entries
from preshuffle.records.rows.types import is_list, items_of

BUFFER = 1 << 18  # Bytes read at a time for each column: a whole row group might not fit.

# A page's header starts with three numbers in Thrift: its type, its size, and its stored size.
_HEADER = re.compile(rb"\x15([\x80-\xff]{0,4}[\0-\x7f])" * 3)
_SMALL_CHUNK = 2 << 20

Fetch = Callable[[int, int], bytes]


class _Page(NamedTuple):
    size: int
    stored: int


def _page_in(head: bytes, chunk: Any) -> _Page:
    """The sizes in a page's header. If that is not as usual, those of its whole column chunk."""
    whole = _Page(chunk.total_uncompressed_size, chunk.total_compressed_size)
    if not (found := _HEADER.match(head)):
        return whole
    sizes = (sum((x & 127) << 7 * n for n, x in enumerate(found[i])) // 2 for i in (2, 3))
    return _Page(*map(min, sizes, whole))


def reader_bytes(chunk: Any, fetch: Fetch) -> int:
    """What Arrow holds to read a column chunk: its dictionary, and a page in both its forms."""
    if (size := chunk.total_uncompressed_size) <= _SMALL_CHUNK:
        return int(2 * size + min(chunk.total_compressed_size, BUFFER))
    starts = [chunk.dictionary_page_offset] if chunk.has_dictionary_page else []
    pages = [_page_in(fetch(max(at, 0), 18), chunk) for at in (*starts, chunk.data_page_offset)]
    return sum(page.size for page in pages[:-1]) + max(map(sum, pages)) + BUFFER


def dictionary_of(chunk: Any, fetch: Fetch) -> tuple[int, int]:
    """The number of texts in a column chunk's dictionary, and the length of the longest."""
    if not any("DICTIONARY" in encoding for encoding in chunk.encodings):
        return 0, 0
    start, stop = chunk.dictionary_page_offset or 0, chunk.data_page_offset
    with contextlib.suppress(pa.ArrowException, OSError, ValueError):
        if 0 < start < stop <= start + chunk.total_compressed_size:
            page = _page_in(data := fetch(start, stop - start), chunk)
            stored = pa.py_buffer(data)[-page.stored :]
            if (codec := chunk.compression.lower().replace("lz4", "lz4_raw")) == "uncompressed":
                return measure_entries(stored)
            return measure_entries(pa.decompress(stored, page.size, codec))
    return chunk.num_values, chunk.total_uncompressed_size  # Some old writers hide the page.


def rows_within(batches: Callable[[int], Iterator[Any]], entries: int, rows: int, room: int) -> int:
    """How many rows in a run fit the room, wherever the long texts of a dictionary recur.

    `batches` gives one column with that dictionary still encoded, in batches of a given size.
    """
    with contextlib.suppress(pa.ArrowNotImplementedError):  # Nor do such pages use a dictionary.
        if (first := _row_bytes(next(batches(min(2 * entries + 1, rows)))[0])) is None:
            return 0
        if first[1] > entries and first[0].sum() <= room:
            return rows  # As usual with distinct texts, the writer gave up the dictionary at once.
        before, most = np.zeros(0, np.int64), rows
        for batch in batches(rows):
            found = _row_bytes(batch[0])
            assert found is not None
            # Two rows always fit, or a single long text would make all the batches tiny.
            bounds = bounds_of(np.append(before, before := np.minimum(found[0], room // 2)))
            ends = np.searchsorted(bounds, bounds + room, side="right") - 1
            most = min(most, int((ends - np.arange(len(ends)))[ends < ends[-1]].min(initial=most)))
            rows = most
            if found[1] > entries:
                break  # The writer has given up the dictionary, so the footer's size holds.
    return rows


def _row_bytes(array: pa.Array) -> tuple[Ints, int] | None:
    """The size of each row once it is decoded, and the length of the dictionary."""
    array = getattr(array, "storage", array)
    if pa.types.is_struct(array.type):
        return _row_bytes(array.flatten()[0])
    if is_list(array.type):
        items, bounds = items_of(array)
        found = _row_bytes(items)
        return found and (sums_between(found[0], bounds), found[1])
    if not pa.types.is_dictionary(array.type):
        return None
    lengths = pc.binary_length(array.dictionary).take(array.indices)
    return ints(lengths.fill_null(0)), len(array.dictionary)


def chunks_of(parquet: Any, group: int, leaves: Sequence[int]) -> list[Any]:
    """The footer's entries for some columns of a row group."""
    # Reading no rows raises on a damaged footer, where `column` would abort the process.
    if leaves:
        next(parquet.reader.iter_batches(0, [group], leaves, use_threads=False), None)
    return list(map(parquet.metadata.row_group(group).column, leaves))
