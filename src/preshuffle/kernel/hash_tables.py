"""Runs the C functions that keep statistics in a hash table, and leave some payloads to a twin."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import unpack

_DONE, _FULL = 0, 1  # `Outcome` in kernel.h.
_ROOMS = 1 << 8, 1 << 13, 1 << 18
_FOR_THE_TWIN = 256  # One unusual payload is likely to be followed by others.


class Stretch(NamedTuple):
    """Consecutive payloads. If the C function has taken them, `rows` is what it has found."""

    start: int
    payloads: pa.Array
    rows: dict[int, list[int]] | None = None  # The rows in use, by their numbers.
    results: tuple[int, ...] = ()  # Whatever else the function returns.


def stretches_of(
    payloads: pa.Array, fill: Callable[..., Any] | None, width: int
) -> Iterator[Stretch]:
    """Covers the payloads in their order. A row of `fill` has `width` fields, the first not 0."""
    start = 0
    while start < len(payloads):
        if fill:
            stretch = _usual(payloads, start, fill, width)
            yield stretch
            start += len(stretch.payloads)
        if len(rest := payloads[start : start + _FOR_THE_TWIN]):
            yield Stretch(start, rest)
            start += len(rest)


def _usual(payloads: pa.Array, start: int, fill: Callable[..., Any], width: int) -> Stretch:
    """The payloads up to the first one that is unusual, or for which no table has room."""
    data, offsets = unpack(payloads[start:])
    for room in _ROOMS:
        table = np.zeros((room, width), np.int64)
        outcome, done, *results = fill(data, offsets, table)
        if outcome != _FULL:
            break
    if outcome != _DONE:  # The table holds a part of the payload that stopped it.
        table.fill(0)
        _, _, *results = fill(data, offsets[: done + 1], table)
    used = np.flatnonzero(table[:, 0])
    rows = dict(zip(used.tolist(), table[used].tolist(), strict=True))
    return Stretch(start, payloads[start : start + done], rows, tuple(results))
