"""Turns a column's values into those of a feature."""

import contextlib
import functools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.formats.defects import Defect
from preshuffle.inputs.tables import cells
from preshuffle.inputs.tables.cells import INTEGERS, NUMBERS, among
from preshuffle.inputs.tables.column_names import types_flag
from preshuffle.inputs.tables.columns import Column
from preshuffle.kernel.arrays import Bools, Ints, bounds_of
from preshuffle.kernel.encode import FeatureValues
from preshuffle.kernel.text import Kind, trim

_TYPES = {"int64": pa.int64(), "float": pa.float32()}
_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1}


class FeatureRecipe(NamedTuple):
    """How to make a feature from a column."""

    name: str
    columns: tuple[str, ...]  # The column's name, as each file spells it.
    kind: str
    decimal: str = "point"
    omit_empty: bool = False  # Whether a row without values leaves the feature out.


def clean(column: Column, na_values: Collection[str] | None, *, is_class: bool) -> Column:
    """Turns the values that count as missing into nulls, and empties lists of nulls alone."""
    parts = column.parts
    if is_class and column.untyped:
        parts = tuple(_without(trim(part), [""]) for part in parts)
    if na_values:
        parts = tuple(_without(part, na_values) for part in parts)
    if column.bounds is None or not all(part.null_count for part in parts):
        return column._replace(parts=parts)
    lengths, filled = np.diff(column.bounds), np.diff(bounds_of(present(parts))[column.bounds]) > 0
    parts = tuple(part.filter(filled.repeat(lengths)) for part in parts)
    return column._replace(parts=parts, bounds=bounds_of(lengths * filled))


def present(parts: Collection[pa.Array]) -> Ints:
    """1 for each value that one of the parts has, and 0 for the others."""
    valid = [np.asarray(part.is_valid()) for part in parts] or [np.zeros(0)]
    return np.array(np.any(valid, axis=0), np.int64)


def _without(part: pa.Array, words: Collection[str]) -> pa.Array:
    if is_text(part):
        return pc.if_else(pc.is_in(trim(part), pa.array(words, pa.large_string())), None, part)
    if not (pa.types.is_integer(part.type) or pa.types.is_floating(part.type)):
        return part
    numbers = []
    for word in words:
        with contextlib.suppress(ValueError):
            numbers.append(float(word))
    return pc.if_else(pc.is_in(as_float(part), pa.array(numbers, pa.float64())), None, part)


def convert(
    column: Column, length: int, feature: FeatureRecipe, names: pa.Array | None, *, na_words: bool
) -> tuple[FeatureValues, dict[int, Defect]]:
    """The feature's values, and the defects by row. With `names`, a text becomes its index."""
    to = _TYPES.get(feature.kind, pa.large_binary())
    if column.decimal_comma:
        feature = feature._replace(decimal="comma" if feature.decimal == "point" else "point")
    converted, wrong = [], dict[int, Defect]()
    for part in column.parts:
        if names is not None:
            result = pc.index_in(as_text(part), names).cast(to)
        elif feature.kind not in _TYPES:
            result = as_text(part)
        elif is_text(part) or pa.types.is_large_binary(part.type):
            result, part = _parse_text(part, feature, na_words)
        else:
            result = as_integer(part) if feature.kind == "int64" else as_float(part)
        converted.append(result.cast(to, safe=False))
        if result.null_count > part.null_count:
            lost = np.flatnonzero(np.asarray(pc.and_(result.is_null(), part.is_valid())))
            texts = as_text(part.take(lost)).to_pylist()
            for index, text in zip(lost.tolist(), texts, strict=True):
                wrong[index] = _misfit(feature, text, is_label=names is not None)
    values = functools.reduce(pc.coalesce, converted) if converted else pa.nulls(length, to)
    bounds = column.bounds if converted else None
    if not values.null_count:
        bounds = np.arange(length + 1) if bounds is None else bounds
        return FeatureValues(feature.name, feature.kind, values, bounds, feature.omit_empty), {}
    is_valid: Bools = np.asarray(values.is_valid())
    kept = bounds_of(is_valid.astype(np.int64))
    if bounds is not None:
        gap = Defect(
            f"the column {feature.name!r} has a missing value within a list",
            "An Example's list has no gaps: fill them, or leave the column out with "
            f"{types_flag('skip', feature.name)}.",
        )
        gaps = np.flatnonzero(~is_valid)
        rows = np.searchsorted(bounds, gaps, side="right") - 1
        kept = kept[bounds]
        pairs = zip(gaps.tolist(), rows.tolist(), (np.diff(kept)[rows] > 0).tolist(), strict=True)
        wrong = {row: wrong.get(i, gap) for i, row, has_more in pairs if has_more or i in wrong}
    return FeatureValues(
        feature.name, feature.kind, values.drop_null(), kept, feature.omit_empty
    ), wrong


def _misfit(feature: FeatureRecipe, text: bytes, *, is_label: bool) -> Defect:
    wanted = {"int64": "a 64-bit integer", "float": "a number"}[feature.kind]
    return Defect(
        f"{shown(text)} in the column {feature.name!r} is not "
        + ("one of the label's names" if is_label else wanted),
        "Correct it, list it in --na-values, or give the column another type with --types.",
    )


def shown(text: bytes) -> str:
    return repr(text[:60].decode(errors="replace") + "..." * (len(text) > 60))


def _parse_text(
    part: pa.Array, feature: FeatureRecipe, na_words: bool
) -> tuple[pa.Array, pa.Array]:
    """Parses text as numbers. Also returns the text, with nulls for blanks and words like NA."""
    part = part.view(pa.large_string())
    kinds, decimal = cells.classify(part, na_words=na_words), feature.decimal
    exact = feature.kind == "int64"
    chosen = among(kinds, (INTEGERS if exact else NUMBERS)[decimal])
    result = cells.parse(part, chosen, decimal, pa.int64() if exact else pa.float64())
    if result.null_count == part.null_count:
        return result, part
    if exact and (rest := among(kinds, NUMBERS[decimal]) & ~chosen).any():
        result = pc.coalesce(result, as_integer(cells.parse(part, rest, decimal, pa.float64())))
    if (truths := among(kinds, (Kind.TRUE, Kind.FALSE))).any():
        result = pc.coalesce(result, pa.array(kinds == Kind.TRUE, mask=~truths).cast(result.type))
    return result, pc.if_else(among(kinds, (Kind.BLANK, Kind.NA)), None, part)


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
        return cells.parse(digits, cells.classify(digits) == Kind.INTEGER, "point", pa.int64())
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
