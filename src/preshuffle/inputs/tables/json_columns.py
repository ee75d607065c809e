"""Turns JSON objects into columns."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import Ints, bounds_of
from preshuffle.records.rows.flat import MAX_NESTING, NESTED_LISTS, TOO_DEEP, Column

_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.large_string()}
_NO_OBJECT: dict[str, Any] = {}


def columns_of(
    objects: Sequence[dict[str, Any]],
    wants: Callable[[str], bool],
    check_width: Callable[[int], None],
    prefix: str = "",
    bounds: Ints | None = None,
    depth: int = 1,
) -> Iterator[tuple[str, Column]]:
    """Yields a column for each key. A name comes twice if only some rows have it within a list."""
    keys = dict.fromkeys(itertools.chain.from_iterable(objects))
    check_width(len(keys))
    for key in keys:
        name = prefix + key
        if not wants(name):
            yield name, Column()
            continue
        values, own = [each.get(key) for each in objects], bounds
        types = set(map(type, values))
        if list in types and bounds is None:
            if (
                dict in types and depth < MAX_NESTING
            ):  # An object outside a list gives single values.
                lone = [x if type(x) is dict else _NO_OBJECT for x in values]
                yield from columns_of(lone, wants, check_width, f"{name}/", None, depth + 1)
                values = [None if type(x) is dict else x for x in values]
            # Among lists, a single value is a list of one.
            lists = [x if type(x) is list else [] if x is None else [x] for x in values]
            own = bounds_of(np.fromiter(map(len, lists), np.int64, len(lists)))
            values = list(itertools.chain.from_iterable(lists))
            types = set(map(type, values))
        if list in types or (dict in types and depth >= MAX_NESTING):
            yield name, Column(refusal=NESTED_LISTS if list in types else TOO_DEEP)
            continue
        if dict in types:
            inner = [x if type(x) is dict else _NO_OBJECT for x in values]
            yield from columns_of(inner, wants, check_width, f"{name}/", own, depth + 1)
        parts = [part for kind in _TYPES if kind in types for part in _parts(values, kind, types)]
        if not parts and own is not None:
            own = np.zeros_like(own)
        yield name, Column(tuple(parts), own)


def _parts(values: list[Any], kind: type, types: set[type]) -> Iterator[pa.Array]:
    if types - {kind, type(None)}:
        values = [x if type(x) is kind else None for x in values]
    try:
        yield pa.array(values, _TYPES[kind])
    except OverflowError:  # Integers beyond 64 bits become decimals, or floats if too long.
        wide = [x is not None and abs(x) >= 10**76 for x in values]
        pairs = list(zip(values, wide, strict=True))
        yield pa.array([None if is_wide else x for x, is_wide in pairs], pa.decimal256(76))
        yield pa.array(
            [float(Decimal(x)) if is_wide else None for x, is_wide in pairs], pa.float64()
        )
