"""Rows as the flat columns that an Example can hold, and their values as its three kinds."""

from collections.abc import Collection, Container, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.formats.defects import Defect
from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.text import Kind, classify_cells
from preshuffle.records.rows.hugging_face import FILE
from preshuffle.records.rows.tensors import shapes_in
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.rows.types import is_binary, is_list, is_string, items_of, nest
from preshuffle.records.schema import FeatureInfo, Schema

MAX_NESTING = 64

TOO_DEEP = f"more than {MAX_NESTING} levels of nesting"
# Unlike the other refusals, these two depend on a column's values, and not on its type.
OVERFLOW = "an integer beyond int64"
GAP = "a missing value within a list"

_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1}


class FlatColumn(NamedTuple):
    """A column as a feature would hold it, but still with its own type and its nulls."""

    name: str
    kind: str  # bytes, float or int64; none if it has no type.
    values: pa.Array
    bounds: Ints | None = None  # Where each row's values start, if they are lists.
    role: str = ""
    refusal: str = ""  # If an Example cannot hold its values, what they are.
    lists: pa.Array | None = None  # The lists themselves, in which a null differs from no values.

    def row_of(self, indices: Ints) -> Ints:
        """The rows in which these values lie."""
        return (
            indices if self.bounds is None else np.searchsorted(self.bounds, indices, "right") - 1
        )

    def info(self) -> FeatureInfo:
        if self.bounds is None:
            nulls = self.values.null_count
            fewest, most = nulls == 0, nulls < len(self.values)
        else:
            counts = np.diff(self.bounds)
            fewest, most = (counts.min(), counts.max()) if len(counts) else (0, 0)
        kind = "mixed" if self.refusal else self.kind
        return FeatureInfo(kind, int(fewest), int(most), role=self.role)


def flat_columns(
    rows: pa.StructArray,
    only: str | None = None,
    tensors: Container[str] = (),
    structs: Container[str] = (),
) -> Iterator[FlatColumn]:
    """The columns, or only the one of that name.

    An image is one column, which is its bytes, unless it is among `structs`. The lists within
    lists of `tensors` become one list.
    """
    for name, array in zip(rows.type.names, rows.flatten(), strict=True):
        if only is not None and not lies_within(only, name):
            continue
        if isinstance(array, pa.StructArray) and array.type == FILE and name not in structs:
            columns = [x._replace(role="image") for x in flatten(name, array.flatten()[0])]
        else:
            columns = list(flatten(name, array, tensors))
        yield from (column for column in columns if only in (None, column.name))


def unnested(rows: pa.StructArray, names: Collection[str]) -> pa.StructArray:
    """The rows with a column for each of these features, by the name that an Example gives it.

    An object that holds one of them, or a list of such objects, gives way to all of its fields.
    """
    columns: dict[str, pa.Array] = {}
    # No inner function recurses: it would refer to itself, and keep the rows until a collection.
    waiting = _fields_of(rows)[::-1]
    while waiting:
        name, array = waiting.pop()
        is_outer = name not in names and any(lies_within(x, name) for x in names)
        if is_outer and (fields := _fields_of(array)):
            waiting += [(f"{name}/{key}", child) for key, child in reversed(fields)]
        else:
            columns[name] = _either(name, columns[name], array) if name in columns else array
    return pa.StructArray.from_arrays(columns.values(), list(columns)) if columns else rows


def _fields_of(array: pa.Array) -> list[tuple[str, pa.Array]]:
    """Of a list of objects, each field is a list."""
    if pa.types.is_struct(array.type):
        return list(zip(array.type.names, array.flatten(), strict=True))
    if not is_list(array.type) or pa.types.is_map(array.type):
        return []
    items, bounds = items_of(array)
    return [(key, nest(pa.list_(x.type), array, [x], bounds)) for key, x in _fields_of(items)]


def _either(name: str, a: pa.Array, b: pa.Array) -> pa.Array:
    """One column of the key `a/b` and of the key `b` within `a`."""
    if pa.types.is_null(a.type) or pa.types.is_null(b.type):
        return b if pa.types.is_null(a.type) else a
    if a.type != b.type or pc.and_(a.is_valid(), b.is_valid()).true_count:
        raise Defect(f"two keys give the column {name!r}", "Rename one of them.")
    return pa.concat_arrays([a, b]).take(np.arange(len(a)) + len(a) * np.asarray(a.is_null()))


def features_of_rows(rows: pa.StructArray) -> Schema:
    """The features that the reader makes of these rows."""
    return {x.name: x.info() for x in flat_columns(rows, tensors=shapes_in(rows.type))}


def distinct_texts(rows: pa.StructArray, name: str) -> set[str]:
    """The values of a column of text or bytes. Any other column has none."""
    columns = (x for x in flat_columns(rows, only=name) if x.kind == "bytes")
    values = (as_bytes(x.values).unique().drop_null().to_pylist() for x in columns)
    return {text.decode(errors="replace") for texts in values for text in texts}


def flatten(
    name: str, array: pa.Array, tensors: Container[str] = (), bounds: Ints | None = None
) -> Iterator[FlatColumn]:
    """An Arrow column as flat columns: `a/b` for a struct's field, lists for a list of structs."""
    kind = array.type

    def without_values(refusal: str = "") -> FlatColumn:
        if bounds is None:
            return FlatColumn(name, "none", pa.nulls(len(array)), refusal=refusal)
        return FlatColumn(name, "none", pa.nulls(0), np.zeros_like(bounds), refusal=refusal)

    if isinstance(array, pa.FloatingPointArray | pa.IntegerArray):  # First, as most columns are.
        yield _with_values(name, array, bounds)
    elif isinstance(kind, pa.BaseExtensionType):
        yield from flatten(name, array.storage, tensors, bounds)
    elif pa.types.is_dictionary(kind):
        yield from flatten(name, array.dictionary_decode(), tensors, bounds)
    elif name.count("/") > MAX_NESTING:
        yield without_values(TOO_DEEP)
    elif pa.types.is_struct(kind) and kind.num_fields:
        for key, child in zip(kind.names, array.flatten(), strict=True):
            yield from flatten(f"{name}/{key}", child, tensors, bounds)
    elif pa.types.is_null(kind) or pa.types.is_struct(kind):
        yield without_values()
    elif pa.types.is_map(kind):
        yield without_values("maps")
    elif is_list(kind) and (bounds is None or name in tensors):
        items, starts = items_of(array)
        for column in flatten(name, items, tensors, starts if bounds is None else starts[bounds]):
            yield column._replace(lists=array) if column.name == name else column
    elif is_list(kind):
        yield without_values("lists within lists")
    elif pa.types.is_nested(kind) or pa.types.is_interval(kind):
        yield without_values(f"values of the type {kind}")
    else:
        yield _with_values(name, array, bounds)


def _with_values(name: str, values: pa.Array, bounds: Ints | None) -> FlatColumn:
    type_, kind, role, refusal = values.type, "int64", "", ""
    if pa.types.is_floating(type_) or (pa.types.is_decimal(type_) and type_.scale):
        kind = "float"
    elif is_string(type_):
        kind, role = "bytes", "text"
    elif is_binary(type_):
        kind = "bytes"
    elif not _fits_int64(type_) and len(overflows_in(values)):
        refusal = OVERFLOW
    if bounds is not None and values.null_count:
        refusal = refusal or GAP
    return FlatColumn(name, kind, values, bounds, role, refusal)


def _fits_int64(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) and not pa.types.is_uint64(kind))


def overflows_in(values: pa.Array) -> Ints:
    """The indices of the whole numbers or times that no int64 holds."""
    integers = as_integer(values)
    if integers.null_count == values.null_count:
        return np.arange(0)
    return np.flatnonzero(np.asarray(pc.and_(integers.is_null(), values.is_valid())))


def as_bytes(values: pa.Array) -> pa.LargeBinaryArray:
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))  # UTC, whatever the zone.
    if not (is_string(values.type) or is_binary(values.type)):
        values = values.cast(pa.large_string())
    return values.cast(pa.large_binary())


def as_float(values: pa.Array) -> pa.DoubleArray:
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.large_string())  # Arrow's own cast is off in the last digit.
    elif pa.types.is_temporal(values.type):
        values = as_integer(values)
    return values.cast(pa.float64(), safe=False)


def as_integer(values: pa.Array) -> pa.Int64Array:
    """A value that is not a 64-bit integer becomes a null."""
    kind = values.type
    if pa.types.is_temporal(kind):
        return _microseconds(values)
    if pa.types.is_floating(kind):
        values = as_float(values)
        # From 2**53 on, a double no longer tells which integer was meant.
        fits = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
        return pc.if_else(fits, values, None).cast(pa.int64())
    if pa.types.is_decimal(kind) or pa.types.is_uint64(kind):
        digits = pc.replace_substring_regex(
            values.cast(pa.large_string()), r"\.0+$|^(0)E-\d+$", r"\1"
        )
        return pc.if_else(classify_cells(digits) == Kind.INTEGER, digits, None).cast(pa.int64())
    return values.cast(pa.int64())


def _microseconds(values: pa.Array) -> pa.Int64Array:
    """Times since 1970 in UTC, times of day and durations, all in one unit."""
    ticks = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64()).cast(pa.int64())
    if pa.types.is_date(values.type):
        factor = 86_400 * 10**6 if values.type.bit_width == 32 else 10**3
    elif values.type.unit == "ns":
        return pa.array(np.asarray(ticks.fill_null(0)) // 1000, mask=np.asarray(ticks.is_null()))
    else:
        factor = _MICROSECONDS[values.type.unit]
    fits = pc.less_equal(pc.abs(ticks), ((1 << 63) - 1) // factor)
    return pc.multiply(pc.if_else(fits, ticks, None), factor)
