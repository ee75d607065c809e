"""Reads JSON objects as rows."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, TypedDict

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import digits_cure, types_flag
from preshuffle.kernel.arrays import Ints, bounds_of
from preshuffle.kernel.key_stats import DEEPEST, Held, decode_line, held_by
from preshuffle.records.float_names import float32_name, float_name
from preshuffle.records.rows.json_keys import KeyNotes, KeyPath, name_of, with_types
from preshuffle.records.rows.row_schema import TypeConflict, unite_types
from preshuffle.records.rows.to_json import is_quoted, json_of
from preshuffle.records.rows.types import (
    JSON,
    column_types,
    conform,
    has_json,
    is_json,
    with_children,
)

JSON_TEXT = pa.large_string()
"""Among the columns of copied lines, that of a key whose values no other type holds."""

_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_HELD = {
    type(None): 0,
    bool: Held.BOOLEAN,
    int: Held.INTEGER,
    float: Held.FLOAT,
    str: Held.TEXT,
    list: Held.LIST,
    dict: Held.OBJECT,
}
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw] | None)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw] | None)
_INTEGER_BITS = "64 bits, or beyond 63 among negative ones,"
_FLOAT_BITS = "the 53 bits that a float keeps"
_NO_OBJECT: dict[str, Any] = {}


def decode_lines(lines: Sequence[bytes], needed: Iterable[str] = ()) -> list[dict[str, Any]]:
    """The objects of lines that are known to be sound. Naming the `needed` keys saves time."""
    fields, decoder = dict.fromkeys(needed, Any), msgspec.json.Decoder()
    if fields and all(map(str.isascii, fields)):  # msgspec does not find other keys of a TypedDict.
        decoder = msgspec.json.Decoder(TypedDict("Needed", fields, total=False))  # type: ignore[operator]
    try:
        return [decoder.decode(line) for line in lines]
    except msgspec.DecodeError:
        return list(map(decode_line, lines))


@dataclass(frozen=True)
class JsonToArrow:
    """Gives objects the types that their values have."""

    wants: Callable[[str], bool] = lambda _: True  # Other keys are left out.
    json_keys: Collection[str] = ()  # Under these, each value becomes its JSON.
    has_type: Callable[[str], bool] = lambda _: False  # Whether `convert` decides a key's type.
    # Gets a key's single values of one type, and their rows, before its types are united.
    convert: Callable[[str, pa.Array, Ints], pa.Array] = lambda _, values, __: values
    # Is told how many keys a nested object has, and how many gaps these leave, and may raise.
    check_size: Callable[[KeyPath, int, int], None] = lambda _, __, ___: None
    # A survey takes `notes`, and gives nulls for what stays JSON. They then tell the `json_paths`.
    notes: KeyNotes | None = None
    json_paths: Collection[KeyPath] = ()

    def rows(self, objects: list[dict[str, Any]]) -> pa.StructArray:
        """Raises `TypeConflict` if no type holds all the values of a key."""
        return self._struct(objects, (), np.arange(len(objects)), None)

    def _array(self, values: list[Any], path: KeyPath, rows: Ints) -> pa.Array:
        """`rows` says in which row each value lies."""
        name = name_of(path)
        if name in self.json_keys:
            return self.convert(name, _json_texts(values, JSON_TEXT), rows)
        if path in self.json_paths:
            return pa.ExtensionArray.from_storage(JSON, _json_texts(values, JSON.storage_type))
        present = set(map(type, values))
        if not (notes := self.notes) or self.has_type(name):
            return self._typed(values, present, path, rows)
        held = sum(_HELD[kind] for kind in present)
        notes.note_values(path, held | Held.UNFIT if held and len(path) > DEEPEST else held)
        if not notes.stays_json(path):
            try:
                array = self._typed(values, present, path, rows)
            except TypeConflict:  # An integer does not fit.
                notes.note_values(path, Held.UNFIT)
                if not notes.stays_json(path):
                    raise
        return pa.nulls(len(values)) if notes.stays_json(path) else array

    def _typed(self, values: list[Any], present: set[type], path: KeyPath, rows: Ints) -> pa.Array:
        name = name_of(path)
        if len(path) > DEEPEST and present - {type(None)}:
            cure = f"{types_flag('json', name.partition('/')[0])} keeps it as JSON text."
            raise unfit(name, f"more than {DEEPEST} levels of nesting", cure, rows[0])
        kinds = [kind for kind in (dict, list, *_TYPES) if kind in present]
        if kinds == [int, float] and not self.has_type(name):
            kinds = [float]  # Arrow takes both at once, if it loses nothing.
        if len(kinds) > 1:
            parts = [
                self._array([x if type(x) is kind else None for x in values], path, rows)
                for kind in kinds
            ]
            return united(parts, name, rows, in_list=path[-1] is None)
        if not kinds:
            return pa.nulls(len(values))
        if kinds[0] in _TYPES:
            singles = self._single_values(values, kinds[0], name, rows)
            if self.notes and kinds == [int] and not self.has_type(name):
                least, most = pc.min_max(singles).as_py().values()
                self.notes.note_values(path, held_by(least) | held_by(most))
            return self.convert(name, singles, rows)
        nulls = pa.array([x is None for x in values]) if type(None) in present else None
        if kinds == [dict]:
            return self._struct(values, path, rows, nulls)
        lists = [x or () for x in values]
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        items = list(itertools.chain.from_iterable(lists))
        inner = self._array(items, (*path, None), rows.repeat(lengths))
        return pa.ListArray.from_arrays(bounds_of(lengths), inner, mask=nulls)

    def _struct(
        self, objects: list[Any], path: KeyPath, rows: Ints, nulls: pa.Array | None
    ) -> pa.Array:
        real = objects
        if nulls is not None:
            real = [x for x in objects if x is not None]
            objects = [x or _NO_OBJECT for x in objects]
        keys = dict.fromkeys(itertools.chain.from_iterable(real))
        if self.notes and path and not self.has_type(name_of(path)):
            self.notes.note_objects(path, real, keys)
            if self.notes.stays_json(path):
                return pa.nulls(len(objects))
        if not (wanted := [key for key in keys if self.wants(name_of((*path, key)))]):
            mask = None if nulls is None else np.asarray(nulls)
            return pa.array([_NO_OBJECT] * len(objects), pa.struct([]), mask=mask)
        if path:
            gaps = len(objects) * len(wanted) - sum(map(len, real))
            self.check_size(path, len(wanted), max(gaps, 0))
        fields = [
            self._array([each.get(key) for each in objects], (*path, key), rows) for key in wanted
        ]
        return pa.StructArray.from_arrays(fields, wanted, mask=nulls)

    def _single_values(self, values: list[Any], kind: type, name: str, rows: Ints) -> pa.Array:
        try:
            return pa.array(values, _TYPES[kind])
        except UnicodeError:
            raise unfit(name, "half of a surrogate pair", "Correct it.", rows[0]) from None
        except (OverflowError, pa.ArrowInvalid):
            if self.has_type(name):  # Their digits can still become text or floats.
                return pa.array([None if x is None else str(x) for x in values], pa.string())
        if kind is int:
            with contextlib.suppress(OverflowError, pa.ArrowInvalid):
                return pa.array(values, pa.uint64())
        limit = 1 << (63 if kind is int else 53)
        index = next(n for n, x in enumerate(values) if type(x) is int and not -limit <= x < limit)
        raise _too_long(name, _INTEGER_BITS if kind is int else _FLOAT_BITS, rows[index])


def _json_texts(values: list[Any], kind: pa.DataType) -> pa.Array:
    return pa.array([None if x is None else json_of(x) for x in values], kind)


def united(parts: list[pa.Array], name: str, rows: Ints, *, in_list: bool) -> pa.Array:
    """One array of several, each of which has the values of one type, and nulls for the others."""
    parts = [part for part in parts if part.null_count < len(part)] or parts
    firsts = [int(rows[np.asarray(part.is_valid()).argmax()]) for part in parts]
    (first, kind), *others = sorted(
        zip(firsts, [x.type for x in parts], strict=True), key=itemgetter(0)
    )
    for row, other in others:
        try:
            kind = unite_types(kind, other, name, in_list)
        except TypeConflict as conflict:
            conflict.rows = first, row
            raise
    try:
        conformed = [conform(part, kind) for part in parts]
    except pa.ArrowInvalid:
        raise _too_long(name, _FLOAT_BITS, first) from None
    # Arrow's `coalesce` does not take every nested type.
    owners = functools.reduce(
        np.maximum, (n * np.asarray(x.is_valid()) for n, x in enumerate(parts))
    )
    return pa.concat_arrays(conformed).take(owners * len(rows) + np.arange(len(rows)))


def _too_long(name: str, bits: str, row: int) -> TypeConflict:
    return unfit(name, f"an integer beyond {bits}", digits_cure(name), row)


def unfit(name: str, what: str, cure: str, row: int) -> TypeConflict:
    conflict = TypeConflict(name, what, cure=cure)
    conflict.rows = int(row), int(row)
    return conflict


def loose_rows(
    objects: list[Any],
    known: pa.StructType,
    unwanted: Collection[str] = (),
    json_keys: Collection[str] = (),
) -> tuple[pa.StructArray, list[str]]:
    """Rows with the known columns and any others, and the keys left out for having two types."""
    mixed: list[str] = []
    unsigned = {name for name, kind in column_types(known) if kind == pa.uint64()}

    def wants(name: str) -> bool:
        return name not in mixed and name not in unwanted

    while True:
        try:
            rows = JsonToArrow(wants, json_keys).rows(objects)
            kind = unite_types(_as_written(known), rows.type)
            return conform(rows, with_types(kind, (), unsigned) if unsigned else kind), mixed
        except TypeConflict as conflict:
            mixed.append(conflict.column)
        except pa.ArrowInvalid:  # An integer is too long for a column of floats.
            return rows, mixed


def rows_as_written(lines: Sequence[bytes], kind: pa.StructType) -> pa.StructArray:
    """The rows from which `to_json` made these lines."""
    objects = _written_values(list(lines), kind)
    return conform(pa.array(objects, _as_written(kind)), kind, from_text)


def _written_values(texts: list[bytes], kind: pa.DataType) -> list[Any]:
    """Parses the texts, but not the values of the JSON type within them."""
    if is_json(kind):
        return [None if text == b"null" else text for text in texts]
    if not has_json(kind):
        return decode_lines(texts)
    if pa.types.is_struct(kind):
        objects = [_parts(text, _MEMBERS) for text in texts]
        for field in kind:
            having = [x for x in objects if x and field.name in x]
            values = _written_values([bytes(x[field.name]) for x in having], field.type)
            for each, value in zip(having, values, strict=True):
                each[field.name] = value
        return objects
    if pa.types.is_map(kind):
        maps = [_parts(text, _MEMBERS) for text in texts]
        items = [bytes(value) for x in maps if x for value in x.values()]
        inner = iter(_written_values(items, kind.item_type))
        return [x and {key: next(inner) for key in x} for x in maps]
    lists = [_parts(text, _ITEMS) for text in texts]
    inner = iter(_written_values([bytes(item) for x in lists if x for item in x], kind.value_type))
    return [x and [next(inner) for _ in x] for x in lists]


def _parts(text: bytes, decoder: msgspec.json.Decoder[Any]) -> Any:
    """An object or a list with the text of each of its values, or None."""
    try:
        return decoder.decode(text)
    except msgspec.DecodeError:  # It has NaN.
        if isinstance(value := decode_line(text), dict):
            return {key: json_of(member) for key, member in value.items()}
        return list(map(json_of, value))


def from_text(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    if is_quoted(kind):  # Arrow fills the fields of a missing object with empty texts.
        texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if pa.types.is_time(kind):  # Arrow parses a time of day only as part of a timestamp.
        dated = pc.binary_replace_slice(texts, 0, 0, "1970-01-01T")
        return dated.cast(pa.timestamp(kind.unit)).cast(kind)
    return texts.cast(kind)


def _as_written(kind: pa.DataType) -> pa.DataType:
    if is_quoted(kind) or is_json(kind):
        return pa.string()
    return pa.float64() if pa.types.is_floating(kind) else with_children(kind, _as_written)


def key_rows(lines: Sequence[bytes], names: Sequence[str], kind: pa.StructType) -> pa.StructArray:
    """Only the keys of these names, each as the list of the texts of its values.

    `kind` tells which of the texts stand for times or decimals.
    """
    types = dict(column_types(kind))
    if any(is_json(types.get(name, kind)) for name in names):  # Its text is the label.
        return rows_as_written(lines, kind)
    objects, columns = decode_lines(lines, (key for x in names for key in _keys_for(x))), []
    for name in names:
        single = [each.get(name) for each in objects]
        if set(map(type, single)) <= _TYPES.keys():  # The usual case, which is quicker.
            labels, bounds = [_label(x, False) for x in single], np.arange(len(single) + 1)
        else:
            found = [_find(each, name) for each in objects]
            labels = [_label(x, len(values) > 1) for values in found for x in values]
            bounds = bounds_of(np.fromiter(map(len, found), np.int64, len(found)))
        texts, type_ = pa.array(labels, pa.string()), types.get(name, kind)
        values = from_text(texts, type_) if is_quoted(type_) else texts
        columns.append(pa.LargeListArray.from_arrays(bounds, values))
    return pa.StructArray.from_arrays(columns, names)


def _find(value: Any, name: str) -> list[Any]:
    """The values of `a/b` are those of a key of this name, or those of `b` within `a`."""
    if type(value) is list:
        if not name and set(map(type, value)) <= _TYPES.keys():
            return value
        return [found for item in value for found in _find(item, name)]
    if not name or type(value) is not dict:
        return [] if name or type(value) not in _TYPES else [value]
    key = name if name in value else next((key for key in _keys_for(name) if key in value), name)
    return _find(value.get(key), name[len(key) + 1 :])


def _keys_for(name: str) -> Iterator[str]:
    """The keys under which a name's value may lie, longest first: `a/b`, then `a`."""
    return (name[:at] for at in range(len(name), 0, -1) if name[at : at + 1] in ("", "/"))


def _label(value: Any, in_list: bool) -> bytes | str:
    """The text that the value has as a label in an Example."""
    if type(value) is str:
        return value.encode(errors="backslashreplace")
    if type(value) is float:
        return float32_name(value) if in_list else float_name(value)
    return str(int(value))
