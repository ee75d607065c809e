"""The size and the hash of each row, computed by column. Both depend only on the row's values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel.arrays import Hashes, Ints, unpack
from preshuffle.kernel.hashing import add_byte_hashes, add_number_hashes, derive, keyed
from preshuffle.records.rows.types import is_list, items_of

_OFFSET = 4  # The bytes that a text or a list takes beside its content.
_VARIABLE = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()


def sizes(rows: pa.StructArray, *, with_nulls: bool = True) -> Ints:
    """The bytes that each row takes in memory. A null has its type's width, or else none."""
    return np.zeros(len(rows), np.int64) + _sizes(rows, with_nulls)


def _sizes(array: pa.Array, with_nulls: bool) -> Ints | int:
    kind = array.type
    found: Ints | int
    if pa.types.is_struct(kind):
        parts = [_sizes(child, with_nulls) for child in array.flatten()]
        return sum(sorted(parts, key=np.ndim))  # Constants first, which cost nothing to add.
    if pa.types.is_null(kind):
        return 0
    if is_list(kind):
        items, bounds = items_of(array)
        each = _sizes(items, with_nulls)
        found = _OFFSET + (np.diff(bounds) * each if isinstance(each, int) else _sums(each, bounds))
    elif kind in _VARIABLE:
        found = _OFFSET + np.asarray(pc.binary_length(array).fill_null(0), np.int64)
    else:
        found = max(kind.bit_width // 8, 1)
    return found if with_nulls or not array.null_count else found * np.asarray(array.is_valid())


def hashes(array: pa.Array) -> Hashes:
    """A hash of each struct or list.

    A null adds nothing to it, so a hash stays the same when a column of nulls gets a type.
    """
    if pa.types.is_struct(array.type):
        sums = np.zeros(len(array), np.uint64)
        for field, child in zip(array.type, array.flatten(), strict=True):
            _add(child, derive(field.name), sums)
        return sums
    items, bounds = items_of(array)
    _add(items, 0, sums := np.zeros(len(items), np.uint64))
    lengths = np.diff(bounds)
    places = np.arange(len(items)) - bounds[:-1].repeat(lengths)
    return keyed(_sums(keyed(sums, places), bounds), lengths)


def _add(array: pa.Array, key: int, sums: Hashes) -> None:
    if array.null_count == len(array):
        return
    kind, own = array.type, np.zeros_like(sums) if array.null_count else sums
    if pa.types.is_nested(kind):
        add_number_hashes(hashes(array), key, own)
    elif pa.types.is_boolean(kind):
        add_number_hashes(np.asarray(array.fill_null(False)).view(np.uint8), key, own)
    elif kind in _VARIABLE:
        add_byte_hashes(*unpack(array), key, own)
    else:
        width = kind.bit_width // 8
        data = np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width)
        if width in (1, 2, 4, 8):
            add_number_hashes(data.view(f"u{width}"), key, own)
        else:
            add_byte_hashes(data, width * np.arange(len(array) + 1), key, own)
    if own is not sums:
        sums += own * np.asarray(array.is_valid())


def _sums(values: np.ndarray, bounds: Ints) -> np.ndarray:
    running = np.zeros(len(values) + 1, values.dtype)
    np.cumsum(values, out=running[1:])
    return np.diff(running[bounds])
