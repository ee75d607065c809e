"""Lays the short columns of a wide table end to end, so that one operation serves them all."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

from preshuffle.records.rows.flat import Column

T = TypeVar("T")

WIDE = 64
"""From this many columns on, a block has so few rows that the work for each column matters."""

_CELLS = 1 << 16  # A stack's temporary arrays should stay in the cache.
_SIMPLE = {x.id for x in (pa.large_string(), pa.float64(), pa.float32(), pa.int64(), pa.int32())}


def stacks_of(
    columns: Iterable[tuple[T, Column, Hashable]], length: int
) -> Iterator[tuple[list[T], Column]]:
    """Stacks the columns of single values that have one type and one key, unless that is None."""
    alike, height = defaultdict(list), _CELLS // length
    for item, column, key in columns:
        if key is None or height < 8 or column.bounds is not None or len(column.parts) != 1:
            yield [item], column
        else:
            kind = column.parts[0].type  # Its own hash is slow, but only few types need it.
            alike[key, kind.id in _SIMPLE or kind, kind.id, column[2:]].append((item, column))
    for group in alike.values():
        for at in range(0, len(group), height):
            items, some = zip(*group[at : at + height], strict=True)
            values = pa.concat_arrays([column.parts[0] for column in some])
            yield list(items), some[0]._replace(parts=(values,))
