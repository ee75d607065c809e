"""Copies byte strings that lie scattered in memory into one Arrow array."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import Bytes, Ints, allocate, binary, bounds_of, unpack


def gather(data: Bytes, starts: Ints, lengths: Ints) -> pa.LargeBinaryArray:
    """Copies stretches of `data`, which must be in order and must not overlap."""
    if kernel.compiled is not None:
        return _copy(starts + data.ctypes.data, lengths)
    edges = np.stack([starts, starts + lengths], axis=1).ravel()
    return binary(data, np.append(edges, len(data))).take(np.arange(0, len(edges), 2))


def as_one(arrays: Sequence[pa.Array]) -> "Scattered | _Joined":
    """The byte strings of several arrays without nulls, numbered as if they were one array."""
    if kernel.compiled is None:
        return _Joined(arrays)
    unpacked = [unpack(array) for array in arrays]
    addresses = np.concatenate([offsets[:-1] + data.ctypes.data for data, offsets in unpacked])
    return Scattered([data for data, _ in unpacked], addresses)


class Scattered:
    """Byte strings at addresses within `buffers`. Only the compiled kernel can read them."""

    def __init__(self, buffers: Sequence[Bytes], addresses: Ints) -> None:
        self._buffers = buffers  # Keeps the addresses valid.
        self._addresses = addresses

    def take(self, indices: Ints, sizes: Ints, parts: Iterable[slice]) -> Iterator[pa.Array]:
        """Yields the strings of each part of `indices`. `sizes` has a length for each index.

        Raises EOFError if a buffer maps a file that has since been cut short.
        """
        # Looked up at once, because copying a part pushes the addresses out of the cache.
        addresses = self._addresses[indices]
        return (_copy(addresses[part], sizes[part]) for part in parts)


class _Joined:
    """The twin of `Scattered`. It costs one more copy, because it first joins the arrays."""

    def __init__(self, arrays: Sequence[pa.Array]) -> None:
        self._strings = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)

    def take(self, indices: Ints, sizes: Ints, parts: Iterable[slice]) -> Iterator[pa.Array]:
        return (self._strings.take(indices[part]) for part in parts)


def _copy(addresses: Ints, lengths: Ints) -> pa.LargeBinaryArray:
    assert kernel.compiled is not None
    offsets = bounds_of(lengths)
    data = allocate(int(offsets[-1]))
    if not kernel.compiled.gather(addresses, offsets, data):
        raise EOFError("a mapped file was cut short")
    return binary(data, offsets)
