"""Array types, and the block operations that NumPy and Arrow lack."""

import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Ints: TypeAlias = npt.NDArray[np.int64]
Hashes: TypeAlias = npt.NDArray[np.uint64]
Bools: TypeAlias = npt.NDArray[np.bool_]
Bytes: TypeAlias = npt.NDArray[np.uint8]

_OFFSETS = {kind.id: np.dtype("i4") for kind in (pa.binary(), pa.string())}
_OFFSETS |= {kind.id: np.dtype("i8") for kind in (pa.large_binary(), pa.large_string())}


def starts_of(counts: Ints) -> Ints:
    """Where each run starts when runs of these lengths are laid end to end."""
    return np.cumsum(counts) - counts


def bounds_of(counts: Ints) -> Ints:
    """`starts_of`, followed by the end of the last run."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=bounds[1:])
    return bounds


def collapsed(values: Ints) -> Ints:
    """Just one of the values if all are equal, as the classes of a block mostly are.

    NumPy broadcasts it, so what follows from it is computed once. Index the result with `among`.
    """
    return values[:1] if len(values) and values.min() == values.max() else values


def among(values: npt.NDArray[Any], indices: Ints) -> npt.NDArray[Any]:
    return values if len(values) == 1 else values.take(indices)


def counts_by(groups: Ints, size: int) -> Ints:
    return np.array([len(groups)]) if size == 1 else np.bincount(groups, minlength=size)


def sums_by(groups: Ints, values: npt.NDArray[Any], size: int) -> npt.NDArray[Any]:
    """Sums values by group in their own type, where `bincount` would round them to floats."""
    if size == 1:
        return np.asarray(values.sum(dtype=values.dtype, keepdims=True))
    sums = np.zeros(size, values.dtype)
    np.add.at(sums, groups, values)
    return sums


def sums_between(values: npt.NDArray[Any], bounds: Ints) -> npt.NDArray[Any]:
    """Sums each stretch of values. Unlike `reduceat`, it gives 0 for an empty one."""
    running = np.zeros(len(values) + 1, values.dtype)
    np.cumsum(values, out=running[1:])
    return np.diff(running[bounds])


def stable_order(groups: Ints, size: int) -> Ints:
    """A stable argsort of values below `size`, by radix sort, 16 bits a pass."""
    order = np.argsort(groups.astype(np.uint8 if size <= 1 << 8 else np.uint16), kind="stable")
    for shift in range(16, (size - 1).bit_length(), 16):
        order = order[np.argsort((groups[order] >> shift).astype(np.uint16), kind="stable")]
    return order


def order_of_distinct(values: Ints) -> Ints:
    """An argsort of distinct values, in linear time where they leave few gaps between them."""
    low = values.min()
    span = int(values.max() - low) + 1
    if span > 4 * len(values):
        return np.argsort(values)
    order = np.full(span, -1)
    order[values - low] = np.arange(len(values))
    return order if span == len(values) else order[order >= 0]


def ranks_in_runs(counts: Ints) -> Ints:
    """0 to n - 1, for each count n."""
    return np.arange(counts.sum()) - starts_of(counts).repeat(counts)


def ranks_in_groups(groups: Ints, size: int) -> Ints:
    """For each item, how many earlier items are in its group."""
    if size == 1:
        return np.arange(len(groups))
    counts = np.bincount(groups, minlength=size)
    ranks = np.empty(len(groups), np.int64)
    ranks[stable_order(groups, size)] = ranks_in_runs(counts)
    return ranks


def members(groups: Ints) -> Iterator[tuple[int, Ints]]:
    """Yields each group that occurs, with the indices of its items in order."""
    counts = np.bincount(groups)
    order, bounds = stable_order(groups, len(counts)), bounds_of(counts)
    for group in np.flatnonzero(counts).tolist():
        yield group, order[bounds[group] : bounds[group + 1]]


def copies(counts: Ints, limit: int) -> Iterator[tuple[Ints, Ints]]:
    """Yields (item, copy number) for `counts[item]` copies of each item, `limit` at a time."""
    if counts.max(initial=0) <= 1:
        items = np.arange(len(counts)) if counts.all() else np.flatnonzero(counts)
        for first in range(0, len(items), limit):
            yield (some := items[first : first + limit]), np.zeros_like(some)
        return
    bounds = bounds_of(counts)
    for first in range(0, int(bounds[-1]), limit):
        clipped = bounds.clip(first, first + limit)
        inside = clipped[1:] - clipped[:-1]
        items = np.arange(len(counts)).repeat(inside)
        yield items, np.arange(first, first + len(items)) - bounds[items]


def slices_within(weights: Ints, limit: int) -> Iterator[slice]:
    """Cuts items into runs that weigh at most `limit`; a heavier item is a run by itself."""
    bounds, cuts = bounds_of(weights), [0]
    while cuts[-1] < len(weights):
        fitting = int(np.searchsorted(bounds, bounds[cuts[-1]] + limit, side="right")) - 1
        cuts.append(max(fitting, cuts[-1] + 1))
    return itertools.starmap(slice, itertools.pairwise(cuts))


def allocate(size: int) -> Bytes:
    """Uninitialised bytes from Arrow's pool, which reuses pages where NumPy asks for new ones."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


def binary(data: Bytes, offsets: Ints) -> pa.LargeBinaryArray:
    """Views the stretches of `data` between `offsets` as an Arrow array."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def offsets_of(values: pa.Array) -> npt.NDArray[Any]:
    """The offsets of strings or bytes, as their array holds them."""
    kind = _OFFSETS[values.type.id]
    if not len(values):
        return np.zeros(1, kind)
    return np.frombuffer(values.buffers()[1], kind, len(values) + 1, values.offset * kind.itemsize)


def unpack(values: pa.Array) -> tuple[Bytes, Ints]:
    """The inverse of `binary`, for any array of strings or bytes. The offsets start at 0."""
    if values.type.id not in _OFFSETS:
        values = values.cast(pa.large_binary())
    bounds = offsets_of(values)
    found = np.frombuffer(values.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]
    return found, np.subtract(bounds, bounds[0], dtype=np.int64)


def ints(column: pa.Array | pa.ChunkedArray) -> Ints:
    return np.asarray(column, np.int64)
