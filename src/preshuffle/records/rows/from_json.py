"""Reads JSON objects as rows."""

import itertools
import json
from collections.abc import Callable, Collection, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel.arrays import bounds_of
from preshuffle.kernel.key_stats import decode_line
from preshuffle.records.float_names import float_name
from preshuffle.records.rows.flat import MAX_NESTING
from preshuffle.records.rows.row_schema import TypeConflict, unite_types
from preshuffle.records.rows.to_json import is_quoted
from preshuffle.records.rows.types import conform, types_within, with_children

JSON_TEXT = pa.large_string()
"""Among the columns of copied lines, that of a key whose values no other type holds."""

_NAMES = {
    dict: "objects",
    list: "lists",
    str: "text",
    bool: "true or false",
    int: "numbers",
    float: "numbers",
}
_NO_OBJECT: dict[str, Any] = {}


def decode_lines(lines: Sequence[bytes]) -> list[dict[str, Any]]:
    """The objects of lines that are known to be sound."""
    try:
        return list(map(msgspec.json.decode, lines))
    except msgspec.DecodeError:
        return list(map(decode_line, lines))


def infer_rows(
    objects: list[Any],
    wants: Callable[[str], bool] = lambda _: True,
    is_text: Callable[[str], bool] = lambda _: False,
    json_keys: Collection[str] = (),
) -> pa.StructArray:
    """Rows with the types that the values have. Raises `TypeConflict` if a key has several.

    Keys that are not wanted are left out. Under a key that `is_text`, numbers become text. Under
    one of `json_keys`, each value becomes its JSON.
    """

    def infer(values: list[Any], name: str, depth: int) -> pa.Array:
        if depth and name in json_keys:
            return pa.array([None if x is None else _json_of(x) for x in values], JSON_TEXT)
        kinds = set(map(type, values))
        nulls = pa.array([x is None for x in values]) if type(None) in kinds else None
        kinds.discard(type(None))
        if depth > MAX_NESTING:
            raise TypeConflict(name, f"more than {MAX_NESTING} levels", "Arrow takes fewer")
        if kinds == {dict}:
            values = [x or _NO_OBJECT for x in values]
            keys = dict.fromkeys(itertools.chain.from_iterable(values))
            names = {
                key: inner for key in keys if wants(inner := f"{name}/{key}" if depth else key)
            }
            fields = [infer([x.get(key) for x in values], names[key], depth + 1) for key in names]
            if not fields:
                return pa.array(
                    values, pa.struct([]), mask=None if nulls is None else np.asarray(nulls)
                )
            return pa.StructArray.from_arrays(fields, list(names), mask=nulls)
        if kinds == {list}:
            values = [x or () for x in values]
            bounds = bounds_of(np.fromiter(map(len, values), np.int64, len(values)))
            items = infer(list(itertools.chain.from_iterable(values)), name, depth + 1)
            return pa.ListArray.from_arrays(bounds, items, mask=nulls)
        if kinds and not kinds & {dict, list} and is_text(name):
            texts = [x if x is None or type(x) is str else json.dumps(x) for x in values]
            return pa.array(texts, pa.string())
        if len(found := list(dict.fromkeys(v for k, v in _NAMES.items() if k in kinds))) > 1:
            raise TypeConflict(name, *found[:2])
        try:
            return pa.array(values)
        except UnicodeError:
            raise TypeConflict(name, "text", "half of a surrogate pair") from None
        except (OverflowError, pa.ArrowInvalid):
            raise TypeConflict(name, "numbers", "an integer too long for their type") from None

    return infer(objects, "", 0) if objects else pa.array([], pa.struct([]))


def _json_of(value: Any) -> bytes:
    """Half of a surrogate pair stays an escape."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def loose_rows(
    objects: list[Any],
    known: pa.StructType,
    unwanted: Collection[str] = (),
    json_keys: Collection[str] = (),
) -> tuple[pa.StructArray, list[str]]:
    """Rows with the known columns and any others, and the keys left out for having two types."""
    mixed: list[str] = []

    def wants(name: str) -> bool:
        return name not in mixed and name not in unwanted

    while True:
        try:
            rows = infer_rows(objects, wants, json_keys=json_keys)
            return conform(rows, unite_types(_as_written(known), rows.type)), mixed
        except TypeConflict as conflict:
            mixed.append(conflict.column)
        except pa.ArrowInvalid:  # An integer is too long for a column of floats.
            return rows, mixed


def typed_rows(objects: list[Any], kind: pa.StructType) -> pa.StructArray:
    """The rows from which `to_json` made these objects."""
    return conform(pa.array(objects, _as_written(kind)), kind, from_text)


def from_text(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_time(kind):  # Arrow parses a time of day only as part of a timestamp.
        dated = pc.binary_replace_slice(texts, 0, 0, "1970-01-01T")
        return dated.cast(pa.timestamp(kind.unit)).cast(kind)
    return texts.cast(kind)


def _as_written(kind: pa.DataType) -> pa.DataType:
    if is_quoted(kind):
        return pa.string()
    return pa.float64() if pa.types.is_floating(kind) else with_children(kind, _as_written)


def key_rows(lines: Sequence[bytes], names: Sequence[str], kind: pa.StructType) -> pa.StructArray:
    """Only the keys of these names, as text. It is null where a key has no value or several.

    `kind` tells which of the texts stand for times or decimals.
    """
    types = dict(pair for field in kind for pair in types_within(field.name, field.type))
    objects, columns = decode_lines(lines), []
    for name in names:
        texts = pa.array([_label(_find(each, name)) for each in objects], pa.string())
        columns.append(from_text(texts, types[name]) if is_quoted(types.get(name, kind)) else texts)
    return pa.StructArray.from_arrays(columns, names)


def _find(value: Any, name: str) -> Any:
    """The value of `a/b` is that of a key of this name, or that of `b` within `a`."""
    while type(value) is list and len(value) == 1:
        value = value[0]
    if not name or type(value) is not dict:
        return None if name else value
    keys = (name[:at] for at in range(len(name), 0, -1) if name[at : at + 1] in ("", "/"))
    key = name if name in value else next((key for key in keys if key in value), name)
    return _find(value.get(key), name[len(key) + 1 :])


def _label(value: Any) -> bytes | str | None:
    """The text that the value has as a label in an Example."""
    if type(value) is str:
        return value.encode(errors="backslashreplace")
    if type(value) is float:
        return float_name(value)
    return str(int(value)) if type(value) in (int, bool) else None
