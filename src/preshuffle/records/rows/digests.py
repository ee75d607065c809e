"""The size and the hash of each row, computed by column. Both depend only on the row's values."""

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import Bytes, Hashes, Ints, offsets_of, sums_between, unpack
from preshuffle.kernel.hashing import add_byte_hashes, add_number_hashes, derive, hash_lists
from preshuffle.records.rows.types import is_json, is_list, items_of

_OFFSET = 4  # The bytes that a text or a list takes beside its content.
_VARIABLE = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()


def sizes(rows: pa.StructArray, *, with_nulls: bool = True) -> Ints:
    """The bytes that each row takes in memory. A null has its type's width, or else none."""
    return np.zeros(len(rows), np.int64) + _sizes(rows, with_nulls)


def _sizes(array: pa.Array, with_nulls: bool) -> Ints | int:
    kind = array.type
    found: Ints | int
    if is_json(kind):
        return _sizes(array.storage, with_nulls)
    if pa.types.is_struct(kind):
        parts = [_sizes(child, with_nulls) for child in array.flatten()]
        return sum(sorted(parts, key=np.ndim))  # Constants first, which cost nothing to add.
    if pa.types.is_null(kind):
        return 0
    if is_list(kind):
        items, bounds = items_of(array)
        each = _sizes(items, with_nulls)
        found = _OFFSET + (
            np.diff(bounds) * each if isinstance(each, int) else sums_between(each, bounds)
        )
    elif kind in _VARIABLE:
        found = np.add(np.diff(offsets_of(array)), _OFFSET, dtype=np.int64)
        found[nulls_in(array)] = _OFFSET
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
    if not items.null_count and (numbers := bits_of(items)) is not None:
        return hash_lists(numbers, bounds, hashed=False)
    _add(items, 0, sums := np.zeros(len(items), np.uint64))
    return hash_lists(sums, bounds, hashed=True)


def _add(array: pa.Array, key: int, sums: Hashes) -> None:
    if array.null_count == len(array):
        return
    if is_json(array.type):
        array = array.storage
    nulls = nulls_in(array)
    before = sums[nulls]
    if (numbers := bits_of(array)) is not None:
        add_number_hashes(numbers, key, sums)
    elif pa.types.is_nested(array.type):
        add_number_hashes(hashes(array), key, sums)
    elif array.type in _VARIABLE:
        add_byte_hashes(*unpack(array), key, sums)
    else:
        add_byte_hashes(
            fixed_bytes(array), array.type.byte_width * np.arange(len(array) + 1), key, sums
        )
    sums[nulls] = before


def bits_of(array: pa.Array) -> np.ndarray | None:
    """The values as unsigned integers, if they have the width of some."""
    kind = array.type
    if pa.types.is_nested(kind) or pa.types.is_null(kind) or kind in _VARIABLE or is_json(kind):
        return None
    if pa.types.is_boolean(kind):
        return np.asarray(array.fill_null(False)).view(np.uint8)
    return (
        fixed_bytes(array).view(f"u{kind.byte_width}") if kind.byte_width in (1, 2, 4, 8) else None
    )


def fixed_bytes(array: pa.Array) -> Bytes:
    width = array.type.byte_width
    return np.frombuffer(array.buffers()[1] or b"", np.uint8)[array.offset * width :][
        : len(array) * width
    ]


def nulls_in(array: pa.Array) -> Ints:
    if not array.null_count:
        return np.arange(0)
    first, skip = divmod(array.offset, 8)
    bitmap = np.frombuffer(array.buffers()[0], np.uint8)[first:][: len(array) // 8 + 2]
    return np.flatnonzero(np.unpackbits(~bitmap, bitorder="little").view(bool)[skip:][: len(array)])
