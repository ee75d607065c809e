"""Turns columns into plain Python values, and finds a feature's value among them."""

import itertools
from collections.abc import Container, Hashable
from typing import Any

import pyarrow as pa

from preshuffle.kernel.key_stats import decode_line
from preshuffle.records.rows.types import is_json, is_list, items_of


def python_values(array: pa.Array) -> list[Any]:
    """As `to_pylist`, of a plain type. But a map is a dict, JSON is parsed, and any time fits."""
    kind = array.type
    values: list[Any]
    if pa.types.is_struct(kind) and kind.num_fields:
        fields = zip(*map(python_values, array.flatten()), strict=True)
        values = [dict(zip(kind.names, row, strict=True)) for row in fields]
    elif is_list(kind):
        items, bounds = items_of(array)
        if pa.types.is_map(kind):
            pairs = list(zip(*map(python_values, items.flatten()), strict=True))
            values = [_as_dict(pairs[a:b]) for a, b in itertools.pairwise(bounds.tolist())]
        else:
            inner = python_values(items)
            values = [inner[a:b] for a, b in itertools.pairwise(bounds.tolist())]
    elif is_json(kind):
        return [text and decode_line(text.encode()) for text in array.storage.to_pylist()]
    elif pa.types.is_temporal(kind):
        return list(map(_time, array))
    else:
        return list(array.to_pylist())
    if not array.null_count:
        return values
    is_valid = array.is_valid().to_pylist()
    return [value if valid else None for value, valid in zip(values, is_valid, strict=True)]


def _as_dict(pairs: list[tuple[Any, Any]]) -> dict[Any, Any] | list[tuple[Any, Any]]:
    """The pairs stay a list where a dict would lose one, or could not take their keys."""
    if pairs and not isinstance(pairs[0][0], Hashable):
        return pairs
    return mapping if len(mapping := dict(pairs)) == len(pairs) else pairs


def _time(scalar: pa.Scalar) -> Any:
    """A time that Python cannot hold becomes the number that Arrow stores."""
    try:
        return scalar.as_py()
    except (OverflowError, ValueError):
        return scalar.value


def value_at(value: Any, name: str) -> Any:
    """The feature `a/b` is the key of that name, or `b` within `a`. A list gives a list of them."""
    if isinstance(value, list):
        return [value_at(item, name) for item in value]
    if not isinstance(value, dict):
        return None
    if (key := key_of(name, value)) is None:
        return None
    return value[key] if key == name else value_at(value[key], name[len(key) + 1 :])


def key_of(name: str, keys: Container[str]) -> str | None:
    """The longest of the keys that a feature is, or lies within."""
    while name not in keys:
        if "/" not in name:
            return None
        name = name.rpartition("/")[0]
    return name


def lies_within(name: str, outer: str) -> bool:
    """Whether a feature is that column or key, or a part of it."""
    return f"{name}/".startswith(f"{outer}/")
