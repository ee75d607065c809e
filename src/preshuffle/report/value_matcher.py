"""Finds the records, rows or lines in which a feature has the value that a user has typed."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import UsageError, listing, suggestion
from preshuffle.kernel.arrays import Bools, Ints, bounds_of, members, unpack
from preshuffle.kernel.decode import NotAnExample, columns_of, list_payloads
from preshuffle.kernel.example import features_of
from preshuffle.kernel.key_stats import decode_line
from preshuffle.records.list_names import VALUE_TYPES
from preshuffle.records.rows import flat, from_json, to_json, types
from preshuffle.records.rows.to_python import key_of, python_values, value_at

_RECORD_TYPES = {"bytes": pa.large_binary(), "float": pa.float32(), "int64": pa.int64()}


class ValueMatcher:
    """Reads the value as the feature's type or, if that has several, as each one that fits."""

    def __init__(self, inputs: Inputs, payloads: str, name: str, text: str) -> None:
        unstored = inputs.unstored
        stored = {x: info for x, info in inputs.schema.items() if x not in unstored}
        self._name, self._payloads, info = name, payloads, stored.get(name)
        columns = list(types.column_types(inputs.rows.row_type))
        # Only the values tell what these hold, and under which keys.
        untyped = {x for x, kind in columns if types.is_json(kind) or pa.types.is_map(kind)}
        self._is_untyped = (
            bool(key_of(name, untyped | inputs.json_keys)) or not inputs.schema_is_whole
        )
        kind = dict(columns).get(name)
        if not (info or kind is not None or self._is_untyped):
            raise UsageError(
                f"The dataset has no feature {name!r}.\n{suggestion(name, stored)}"
                f"Its features are {listing(stored, 50)}."
            )
        labels = info.names if info else ()
        self._text = text = str(labels.index(text)) if text in labels else text
        if payloads == "records" and info:
            kind = pa.uint64() if info.role == "unsigned" else _RECORD_TYPES.get(info.kind)
        self._in_json: list[Any] = [text]
        if self._is_untyped or kind is None or pa.types.is_null(kind):
            with contextlib.suppress(ValueError):
                if isinstance(number := decode_line(os.fsencode(text)), int | float):
                    self._in_json.append(number)
        elif (value := _parsed(text, kind)) is None:
            raise self._unfit(kind, labels)
        elif payloads == "records" and kind == pa.uint64():
            self._text = str(value.view(pa.int64())[0])
        elif payloads == "lines" and not types.is_string(kind):
            self._in_json = [_as_in_a_line(value)]

    def places(self, payloads: pa.Array) -> tuple[Ints, Ints]:
        """For each match: its row, and the item of the row's outermost list in which it lies."""
        if self._payloads == "lines":
            keys = itertools.accumulate(self._name.split("/"), "{}/{}".format)
            found = [self._in_objects(from_json.decode_lines(payloads.to_pylist(), keys))]
        elif self._payloads == "records":
            found = list(self._in_records(list_payloads(*unpack(payloads))))
        elif self._is_untyped:
            key = key_of(self._name, payloads.type.names)
            found = [self._in_objects([{key: x} for x in python_values(payloads.field(key))])]
        else:
            found = [self._in_column(flat.unnested(payloads, [self._name]).field(self._name))]
        rows, items = np.hstack([np.empty((2, 0), np.int64), *found])
        return rows, items

    def _in_objects(self, objects: list[Any]) -> Ints:
        values = (value_at(each, self._name) for each in objects)
        places = [
            (row, number)
            for row, value in enumerate(values)
            for number, item in enumerate(value if isinstance(value, list) else [value])
            if self._holds(item)
        ]
        return np.array(places, np.int64).reshape(-1, 2).T

    def _holds(self, value: Any) -> bool:
        if isinstance(value, list):
            return any(map(self._holds, value))
        if value != value:  # NaN.
            return any(x != x for x in self._in_json)
        return value in self._in_json and any(  # To Python, True is 1.
            x == value and isinstance(x, bool) == isinstance(value, bool) for x in self._in_json
        )

    def _in_records(self, records: list[bytes]) -> Iterator[Ints]:
        try:
            kinds = columns_of(records, [self._name]).kinds[0]
        except NotAnExample:
            records = [x if features_of(x) else b"" for x in records]
            kinds = columns_of(records, [self._name]).kinds[0]
        for kind, rows in members(kinds):
            if kind:
                columns = columns_of([records[row] for row in rows.tolist()], [self._name])
                values = pa.array(columns.values(0, kind), VALUE_TYPES[kind])
                lists = pa.LargeListArray.from_arrays(bounds_of(columns.counts[0]), values)
                among, items = self._in_column(lists)
                yield np.stack([rows[among], items])

    def _in_column(self, column: pa.Array) -> Ints:
        if not types.is_list(column.type):
            rows = np.flatnonzero(self._are_equal(column))
            return np.stack([rows, np.zeros_like(rows)])
        items, bounds = types.items_of(column)
        found = self._in_column(items)[0]
        rows = np.searchsorted(bounds, found, side="right") - 1
        return np.stack([rows, found - bounds[rows]])

    def _are_equal(self, values: pa.Array) -> Bools:
        if (wanted := _parsed(self._text, values.type)) is None:
            return np.zeros(len(values), bool)
        values = values.cast(wanted.type)
        is_nan = pa.types.is_floating(wanted.type) and pc.is_nan(wanted).true_count
        equal = pc.is_nan(values) if is_nan else pc.equal(values, wanted[0])
        return np.asarray(equal.fill_null(False))

    def _unfit(self, kind: pa.DataType, labels: tuple[str, ...]) -> UsageError:
        name, text = self._name, self._text
        if labels:
            cure = f"{suggestion(text, labels)}Give its number, or one of {listing(labels)}."
            return UsageError(f"{name!r} has no label {text!r}.\n{cure}")
        if pa.types.is_struct(kind):
            fields = [f"{name}/{field}" for field in kind.names]
            return UsageError(f"{name!r} holds objects.\nName a field: {listing(fields)}.")
        cure = "Give one value, in the form in which `inspect --step 0` shows it."
        if self._payloads == "records" and kind == pa.int64():
            cure += " An Example holds true as 1, and a time as microseconds since 1970."
        return UsageError(f"{name!r} has the type {kind}, which {text!r} does not fit.\n{cure}")


def _parsed(text: str, kind: pa.DataType) -> pa.Array | None:
    """An array of the one value, in a type that Arrow can compare; or None if it does not fit."""
    raw = pa.array([os.fsencode(text)], pa.large_binary())
    if types.is_string(kind) or types.is_binary(kind):
        return raw
    with contextlib.suppress(pa.ArrowException):
        texts = raw.cast(pa.string())
        if pa.types.is_floating(kind):  # It is rounded as the stored numbers were.
            rounded = texts.cast(pa.float64()).cast(kind)
            return rounded.cast(pa.float32()) if pa.types.is_float16(kind) else rounded
        if pa.types.is_integer(kind) and kind != pa.uint64():
            return texts.cast(pa.int64())
        return from_json.from_text(
            texts.cast(pa.int64()) if pa.types.is_duration(kind) else texts, kind
        )
    return None


def _as_in_a_line(value: pa.Array) -> Any:
    if to_json.is_quoted(value.type):
        (line,) = to_json.lines_of(pa.StructArray.from_arrays([value], ["x"])).to_pylist()
        return decode_line(line)["x"]
    if pa.types.is_floating(value.type):  # A float32 is written with its shortest digits.
        return float(value.cast(pa.string())[0].as_py())
    return value[0].as_py()
