"""Lays the short columns of a wide table end to end, so that one operation serves them all."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")

WIDE = 64
"""From this many columns on, a block has so few rows that the work for each column matters."""

_CELLS = 1 << 16  # A stack's temporary arrays should stay in the cache.


def stacks_of(
    columns: Iterable[tuple[T, pa.Array, Hashable]], length: int
) -> Iterator[tuple[list[T], pa.Array]]:
    """Stacks the arrays of `length` values that have one key and one type.

    Each comes with an item that stands for it. One whose key is None stays alone.
    """
    alike, height = defaultdict(list), _CELLS // max(length, 1)
    for item, values, key in columns:
        if key is None or height < 8:
            yield [item], values
        else:
            kind = values.type
            # A type's hash is slow, and only one with parameters, such as a unit, needs it.
            parameters = None if type(kind) is pa.DataType else kind
            alike[key, kind.id, parameters].append((item, values))
    for group in alike.values():
        for at in range(0, len(group), height):
            items, arrays = zip(*group[at : at + height], strict=True)
            yield list(items), pa.concat_arrays(arrays) if len(arrays) > 1 else arrays[0]
