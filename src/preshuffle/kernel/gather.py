"""Copies byte strings that lie scattered in memory or in a file into one Arrow array."""

import os

import numpy as np
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import Bytes, Ints, allocate, binary, bounds_of


def gather(data: Bytes, starts: Ints, lengths: Ints) -> pa.LargeBinaryArray:
    """Copies stretches of `data`, which must be in order and must not overlap."""
    if (np.minimum(starts, len(data) - starts - lengths) < 0).any():
        raise ValueError("a stretch lies outside the data")
    if kernel.compiled is not None:
        return copy_from(starts + data.ctypes.data, lengths)
    edges = np.stack([starts, starts + lengths], axis=1).ravel()
    return binary(data, np.append(edges, len(data))).take(np.arange(0, len(edges), 2))


def copy_from(addresses: Ints, lengths: Ints) -> pa.LargeBinaryArray:
    """Copies from addresses in memory, which only the compiled kernel can do.

    Raises EOFError if the memory maps a file that has since been cut short.
    """
    assert kernel.compiled is not None
    offsets = bounds_of(lengths)
    data = allocate(int(offsets[-1]))
    if not kernel.compiled.gather(addresses, offsets, data):
        raise EOFError("a mapped file was cut short")
    return binary(data, offsets)


def read_runs(descriptor: int, runs: Ints, data: Bytes) -> None:
    """Each run is an offset in a file, and the start and the stop of its bytes in `data`."""
    done = 0 if kernel.compiled is None else kernel.compiled.read_runs(descriptor, runs, data)
    # The C code leaves a short read and any error to this loop.
    for offset, start, stop in runs[done:].tolist():
        while start < stop:
            if not (count := os.preadv(descriptor, [data[start:stop].data], offset)):
                raise EOFError
            offset, start = offset + count, start + count
