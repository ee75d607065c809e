"""Rows as the flat columns that an Example can hold, and their values as its three kinds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel.arrays import Ints, bounds_of, ints
from preshuffle.kernel.text import Kind, classify_cells
from preshuffle.records.rows.types import is_binary, is_string

MAX_NESTING = 64

TOO_DEEP = f"more than {MAX_NESTING} levels of nesting"
NESTED_LISTS = "lists within lists"

_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1}


class Column(NamedTuple):
    """The values of one column in a block of rows.

    A JSON key may have values of several types. Each type is then an array in `parts`, of the full
    length and with nulls where a value has another type.
    """

    parts: tuple[pa.Array, ...] = ()
    bounds: Ints | None = None  # Where each row's values start, if they are lists.
    untyped: bool = False  # Whether its text may be numbers, as in CSV.
    decimal_comma: bool = False  # Whether its file writes 1.234,5 for 1,234.5.
    refusal: str = ""  # If an Example cannot hold its values, what they are.
    unnamed: bool = False  # Whether its name is made up. If so, it is dropped when empty.


def flatten(name: str, array: pa.Array, bounds: Ints | None = None) -> Iterator[tuple[str, Column]]:
    """An Arrow column as flat columns: `a/b` for a struct's field, lists for a list of structs."""
    kind, types = array.type, pa.types
    if isinstance(array, pa.NumericArray) and not types.is_interval(kind):
        yield name, Column((array,), bounds)
    elif isinstance(kind, pa.BaseExtensionType):
        yield from flatten(name, array.storage, bounds)
    elif types.is_dictionary(kind):
        yield from flatten(name, array.dictionary_decode(), bounds)
    elif name.count("/") > MAX_NESTING:
        yield name, Column(refusal=TOO_DEEP)
    elif types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from flatten(f"{name}/{field.name}", child, bounds)
    elif types.is_map(kind):
        yield name, Column(refusal="maps")
    elif hasattr(kind, "value_field") and bounds is not None:
        yield name, Column(refusal=NESTED_LISTS)
    elif hasattr(kind, "value_field"):
        lengths = ints(pc.list_value_length(array).fill_null(0))
        yield from flatten(name, array.flatten(), bounds_of(lengths))
    elif types.is_null(kind):
        yield name, Column((), None if bounds is None else np.zeros_like(bounds))
    elif is_string(kind):
        yield name, Column((array.cast(pa.large_string()),), bounds)
    elif is_binary(kind):
        yield name, Column((array.cast(pa.large_binary()),), bounds)
    elif types.is_nested(kind) or types.is_interval(kind):
        yield name, Column(refusal=f"values of the type {kind}")
    else:
        yield name, Column((array,), bounds)


def is_text(part: pa.Array) -> bool:
    return bool(pa.types.is_large_string(part.type))


def as_text(part: pa.Array) -> pa.LargeBinaryArray:
    if pa.types.is_timestamp(part.type):
        part = part.cast(pa.timestamp(part.type.unit))  # UTC, whatever the zone.
    if not (is_text(part) or pa.types.is_large_binary(part.type)):
        part = part.cast(pa.large_string())
    return part.cast(pa.large_binary())


def as_float(part: pa.Array) -> pa.DoubleArray:
    if pa.types.is_decimal(part.type):
        part = part.cast(pa.large_string())  # Arrow's own cast is off in the last digit.
    elif pa.types.is_temporal(part.type):
        part = as_integer(part)
    return part.cast(pa.float64(), safe=False)


def as_integer(part: pa.Array) -> pa.Int64Array:
    """A value that is not a 64-bit integer becomes a null."""
    kind = part.type
    if pa.types.is_temporal(kind):
        return _microseconds(part)
    if pa.types.is_floating(kind):
        part = as_float(part)
        # From 2**53 on, a double no longer tells which integer was meant.
        fits = pc.and_(pc.equal(pc.floor(part), part), pc.less(pc.abs(part), 2.0**53))
        return pc.if_else(fits, part, None).cast(pa.int64())
    if pa.types.is_decimal(kind) or pa.types.is_uint64(kind):
        digits = pc.replace_substring_regex(
            part.cast(pa.large_string()), r"\.0+$|^(0)E-\d+$", r"\1"
        )
        return pc.if_else(classify_cells(digits) == Kind.INTEGER, digits, None).cast(pa.int64())
    return part.cast(pa.int64())


def _microseconds(part: pa.Array) -> pa.Int64Array:
    """Times since 1970 in UTC, times of day and durations, all in one unit."""
    ticks = part.view(pa.int32() if part.type.bit_width == 32 else pa.int64()).cast(pa.int64())
    if pa.types.is_date(part.type):
        factor = 86_400 * 10**6 if part.type.bit_width == 32 else 10**3
    elif part.type.unit == "ns":
        return pa.array(np.asarray(ticks.fill_null(0)) // 1000, mask=np.asarray(ticks.is_null()))
    else:
        factor = _MICROSECONDS[part.type.unit]
    fits = pc.less_equal(pc.abs(ticks), ((1 << 63) - 1) // factor)
    return pc.multiply(pc.if_else(fits, ticks, None), factor)
