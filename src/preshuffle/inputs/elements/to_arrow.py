"""Makes rows of plain fields: as JSON objects become rows, with the types that JSON lacks."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel.arrays import Ints, bounds_of
from preshuffle.records.rows.from_json import JsonToArrow, unfit, united
from preshuffle.records.rows.json_keys import KeyPath, name_of
from preshuffle.records.rows.to_python import value_at
from preshuffle.records.rows.types import conform, is_binary, is_list, is_string
from preshuffle.records.schema import Shape

_JSON = {type(None), bool, int, float, str, list, dict}


@dataclass(frozen=True)
class PythonToArrow(JsonToArrow):
    # What the PCollection declares. The null type stands for whatever the values have.
    declared: pa.DataType = field(default_factory=pa.null)
    is_flat: bool = False  # An Example has neither maps nor axes: a dict has fields, and no more.

    def _array(self, values: list[Any], path: KeyPath, rows: Ints) -> pa.Array:
        name, kind = name_of(path), _type_at(self.declared, path)
        if name in self.json_keys:
            values = msgspec.to_builtins(values, enc_hook=_for_json)
        if self.has_type(name) or pa.types.is_null(kind):
            return super()._array(values, path, rows)
        try:
            if pa.types.is_map(kind):  # From Parquet, Beam gives a list of pairs.
                values = [None if x is None else dict(x) for x in values]
                if self.is_flat:
                    return super()._array(values, path, rows)
                values = [None if x is None else _entries(x) for x in values]
            array = super()._array(values, path, rows)
            return conform(array, _completed(kind, array.type), _exact_cast)
        except (pa.ArrowException, TypeError, ValueError):
            what = f"a value that its declared type {kind} would change"
            cure = "Declare the type that its values have, as with with_output_types."
            raise unfit(name, what, cure, rows[0]) from None

    def _struct(
        self, objects: list[Any], path: KeyPath, rows: Ints, nulls: pa.Array | None
    ) -> pa.Array:
        orders = {tuple(fields) for fields in objects if fields is not None}
        for key in set[Any]().union(*orders):
            if not isinstance(key, str) or "\0" in key:
                cure = "Make every key a str without NUL, or declare a map in the schema."
                raise unfit(name_of(path) or str(key), f"the key {key!r}", cure, rows[0])
        structs = super()._struct(objects, path, rows, nulls)
        kept = set(structs.type.names)
        if len({tuple(key for key in keys if key in kept) for keys in orders}) == 1:
            return structs
        # Otherwise the order of the fields would be that of the elements.
        return conform(structs, pa.struct(sorted(structs.type, key=lambda field: field.name)))

    def _typed(self, values: list[Any], present: set[type], path: KeyPath, rows: Ints) -> pa.Array:
        if present <= _JSON:
            return super()._typed(values, present, path, rows)
        name, kinds = name_of(path), list(map(_kind_of, values))
        if len(distinct := dict.fromkeys(kinds).keys() - {type(None)}) > 1:
            parts = [
                self._array(
                    [x if own == kind else None for x, own in zip(values, kinds, strict=True)],
                    path,
                    rows,
                )
                for kind in distinct
            ]
            return united(parts, name, rows, in_list=path[-1] is None)
        first = next(value for value in values if value is not None)
        try:
            if isinstance(first, np.ndarray):
                return self._arrays(values, path, rows)
            return self.convert(name, pa.array(values, _time_type(first)), rows)
        except (pa.ArrowException, OverflowError, TypeError) as error:
            what = f"a value that no column can hold ({error})"
            raise unfit(name, what, "Correct it, or make it a str.", rows[0]) from None

    def _arrays(self, values: list[Any], path: KeyPath, rows: Ints) -> pa.Array:
        """NumPy arrays of one type and rank, with a level of lists for each axis."""
        is_null = np.array([value is None for value in values])
        arrays = [value for value in values if value is not None]
        numbers = np.concatenate([array.ravel() for array in arrays])
        shapes = np.array([array.shape for array in arrays], np.int64)
        sizes = shapes.prod(axis=1)
        if self.is_flat and shapes.shape[1]:
            shapes = sizes[:, None]
        owners, inner = rows[~is_null].repeat(sizes), (*path, *[None] * shapes.shape[1])
        if numbers.dtype == object:
            lists = self._array(numbers.tolist(), inner, owners)
        else:
            lists = self.convert(name_of(path), pa.array(numbers), owners)
        for axis in reversed(range(shapes.shape[1])):
            lengths = shapes[:, axis].repeat(shapes[:, :axis].prod(axis=1))
            lists = pa.ListArray.from_arrays(bounds_of(lengths), lists)
        return lists.take(pa.array((~is_null).cumsum() - 1, mask=is_null))


def common_shapes(objects: list[dict[str, Any]]) -> dict[str, Shape]:
    """The fields in which all the objects have an array of one shape, with two axes or more."""
    return {
        name: shape
        for name, shape in _shapes_in(objects[0], "")
        if all(getattr(value_at(each, name), "shape", None) == shape for each in objects)
    }


def _shapes_in(fields: dict[str, Any], prefix: str) -> Iterator[tuple[str, Shape]]:
    for key, value in fields.items():
        if type(value) is dict:
            yield from _shapes_in(value, f"{prefix}{key}/")
        elif isinstance(value, np.ndarray) and value.ndim > 1 and value.size:
            yield f"{prefix}{key}", value.shape


def _kind_of(value: Any) -> object:
    """Arrow would convert values of different kinds to that of the first, with loss."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.ndim
    if isinstance(value, datetime.datetime):
        return type(value), value.utcoffset() is None
    return type(value)


def _time_type(value: Any) -> pa.DataType | None:
    """Times with a zone are kept in UTC, since a column has only one."""
    unit = "ns" if hasattr(value, "to_numpy") else "us"
    if isinstance(value, datetime.datetime):
        return pa.timestamp(unit, None if value.utcoffset() is None else "UTC")
    return pa.duration(unit) if isinstance(value, datetime.timedelta) else None


def _entries(mapping: dict[Any, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in mapping.items()]


def _type_at(kind: pa.DataType, path: KeyPath) -> pa.DataType:
    for key in path:
        if key is None and is_list(kind):
            kind = kind.field(0).type
        elif pa.types.is_struct(kind) and key in kind.names:
            kind = kind.field(key).type
        else:
            return pa.null()
    return kind


def _completed(declared: pa.DataType, found: pa.DataType) -> pa.DataType:
    """The type for values whose own fields and items have been given their declared types."""
    if pa.types.is_null(found) or not pa.types.is_nested(declared):
        return declared
    if pa.types.is_map(declared) and pa.types.is_struct(entry := found.field(0).type):
        return pa.map_(entry.field(0).type, entry.field(1).type)
    return found


def _exact_cast(values: pa.Array, to: pa.DataType) -> pa.Array:
    """A float may be rounded, but not become infinite or 0."""
    is_text = [is_string(kind) or is_binary(kind) for kind in (values.type, to)]
    cast = values.cast(to)
    before, after = values, cast.cast(values.type)
    if pa.types.is_floating(values.type) and pa.types.is_floating(to):
        before, after = (pc.or_(pc.is_inf(x), pc.equal(x, 0)) for x in (before, after))
    if is_text[0] != is_text[1] or not before.equals(after):
        raise ValueError
    return cast


def _for_json(value: Any) -> Any:
    """Arrays become lists, and the times of pandas text."""
    return value.tolist() if isinstance(value, np.ndarray) else str(value)
