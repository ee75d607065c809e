"""Writes rows as lines of JSON, a column at a time."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import types_flag
from preshuffle.formats.defects import Defect, Unwritable
from preshuffle.kernel.arrays import Bools, Ints, unpack
from preshuffle.kernel.json_syntax import sound_objects
from preshuffle.kernel.key_stats import decode_line
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.rows.types import (
    column_types,
    has_json,
    is_json,
    is_list,
    is_string,
    items_of,
    plain_type,
    types_within,
    with_leaves,
)

_TEXT = pa.large_string()
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def is_quoted(kind: pa.DataType) -> bool:
    """Times are written in ISO 8601, and decimals as text, which no reader rounds."""
    types = pa.types
    tests = types.is_timestamp, types.is_date, types.is_time, types.is_decimal
    return any(test(kind) for test in tests)


def refusal(field: pa.Field) -> tuple[str, pa.DataType] | None:
    """The first part of a column that JSON cannot hold, with its type."""
    types = pa.types
    tests = is_string, is_json, is_quoted, is_list, types.is_struct, types.is_null, types.is_boolean
    for name, kind in types_within(field.name, plain_type(field.type)):
        is_known = types.is_integer(kind) or types.is_floating(kind) or any(x(kind) for x in tests)
        if not is_known or (types.is_map(kind) and not is_string(kind.key_type)):
            return name, kind
    return None


def lines_of(rows: pa.StructArray) -> pa.LargeBinaryArray:
    return _join(_texts(rows, "", np.arange(len(rows))), "\n").view(pa.large_binary())


def as_lines_hold(rows: pa.StructArray) -> pa.StructArray:
    """In a line, nothing tells the JSON text `null` from a missing value."""
    names = [name for name, kind in column_types(rows.type) if is_json(kind)]

    def missing(name: str, values: pa.Array, _: Ints) -> pa.Array:
        if not is_json(values.type):
            return values
        is_null = pc.equal(pc.ascii_trim_whitespace(values.storage), "null")
        return pa.ExtensionArray.from_storage(
            values.type, pc.if_else(is_null, None, values.storage)
        )

    if not names:
        return rows
    return with_leaves(rows, missing, lambda outer: any(lies_within(x, outer) for x in names))


def are_json(texts: pa.Array) -> Bools:
    """Which texts are one value of JSON each, or missing."""
    texts = texts.cast(_TEXT).fill_null("null")
    # Either by itself would pass some texts that close one value and open another.
    wrapped = _join('{"":', texts, "}"), _join('{"":[', texts, "]}")
    is_member, is_item = (sound_objects(x.view(pa.large_binary())) for x in wrapped)
    return is_member & is_item


def check_json(array: pa.Array, name: str, rows: Ints) -> None:
    """Raises `Unwritable` for the rows in which a value of the JSON type is no JSON."""
    if is_json(array.type):
        _refuse(
            ~are_json(array.storage),
            rows,
            f"the column {name!r} has the type JSON, and a value that cannot be parsed as such",
            f"Correct it, or make the column plain text with {types_flag('text', name)}.",
        )
    elif not has_json(array.type):
        return
    elif is_list(array.type):
        items, bounds = items_of(array)
        check_json(items, name, rows.repeat(np.diff(bounds)))
    else:
        for key, child in zip(array.type.names, array.flatten(), strict=True):
            check_json(child, f"{name}/{key}" if name else key, rows)


def _texts(array: pa.Array, name: str, rows: Ints) -> pa.LargeStringArray:
    """Each value as JSON. `rows` says in which row each one lies."""
    kind = array.type
    if pa.types.is_struct(kind):
        pieces: list[pa.Array | str] = []
        for field, child in zip(kind, array.flatten(), strict=True):
            key = json.dumps(field.name, ensure_ascii=False)
            inner = f"{name}/{field.name}" if name else field.name
            pieces += ["," * bool(pieces) + f"{key}:", _texts(child, inner, rows)]
        texts = _join("{", *pieces, "}")
    elif is_list(kind):
        items, bounds = items_of(array)
        rows = rows.repeat(np.diff(bounds))
        if is_map := pa.types.is_map(kind):
            keys, values = (_texts(part, name, rows) for part in items.flatten())
        inside = _join(keys, ":", values) if is_map else _texts(items, name, rows)
        joined = pc.binary_join(
            pa.LargeListArray.from_arrays(bounds, inside), pa.scalar(",", _TEXT)
        )
        texts = _join("{", joined, "}") if is_map else _join("[", joined, "]")
    elif is_json(kind):
        check_json(array, name, rows)
        texts = _on_one_line(array.storage.cast(_TEXT))
    elif is_string(kind):
        texts = _join('"', _escaped(array.cast(_TEXT)), '"')
    elif pa.types.is_floating(kind):
        texts = _floats(array, name, rows)
    elif is_quoted(kind):
        texts = _join('"', _quoted(array, name, rows), '"')
    else:
        texts = array.cast(_TEXT)
    return pc.if_else(array.is_valid(), texts, "null") if array.null_count else texts


def _escaped(texts: pa.Array) -> pa.Array:
    data = unpack(texts)[0]
    special = np.bincount(data[(data < 0x20) | (data == ord('"')) | (data == ord("\\"))])
    for byte in np.flatnonzero(special)[::-1].tolist():  # The backslash comes first.
        texts = pc.replace_substring(texts, chr(byte), json.dumps(chr(byte))[1:-1])
    return texts


def _on_one_line(texts: pa.Array) -> pa.Array:
    """A text that has line feeds or other control characters is written anew."""
    if not (unpack(texts)[0] < 0x20).any():
        return texts
    has_controls = pc.match_substring_regex(texts, r"[\x00-\x1f]").fill_null(False)
    anew = [json_of(decode_line(x.encode())) for x in texts.filter(has_controls).to_pylist()]
    return pc.replace_with_mask(texts, has_controls, pa.array(anew, _TEXT))


def json_of(value: Any) -> bytes:
    """Half of a surrogate pair stays an escape."""
    return _encode(value).encode(errors="backslashreplace")


def _floats(array: pa.Array, name: str, rows: Ints) -> pa.Array:
    array = array.cast(pa.float32()) if pa.types.is_float16(array.type) else array
    _refuse(
        ~np.asarray(pc.is_finite(array).fill_null(True)),
        rows,
        f"the column {name!r} has NaN or an infinity, which JSON cannot hold",
        "--na-values nan,inf,-inf writes them as null, and --format parquet keeps them.",
    )
    # Without its ".0", a whole number would be read back as an integer.
    texts = array.cast(_TEXT)
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    return pc.if_else(is_whole, _join(texts, ".0"), texts)


def _quoted(array: pa.Array, name: str, rows: Ints) -> pa.Array:
    kind, zone = array.type, getattr(array.type, "tz", None)
    texts = (array.cast(pa.timestamp(kind.unit)) if zone else array).cast(_TEXT)
    if pa.types.is_decimal(kind):
        return texts
    _refuse(
        ~np.asarray(pc.match_substring_regex(texts, r"^(\d{4}-|\d\d:)").fill_null(True)),
        rows,
        f"the column {name!r} has a time that ISO 8601 cannot hold",
        "--format parquet keeps it.",
    )
    return _join(pc.replace_substring(texts, " ", "T"), "Z" if zone else "")


def _refuse(wrong: Bools, rows: Ints, reason: str, cure: str) -> None:
    if wrong.any():
        raise Unwritable(np.unique(rows[wrong]), Defect(reason, cure))


def _join(*pieces: pa.Array | str) -> pa.Array:
    arrays = [pa.scalar(x, _TEXT) if isinstance(x, str) else x for x in (*pieces, "")]
    return pc.binary_join_element_wise(*arrays)
