"""Turns a column's values into those of a feature."""

import contextlib
import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.formats.defects import Defect
from preshuffle.kernel.arrays import Bools, Ints, bounds_of
from preshuffle.kernel.encode import FeatureValues
from preshuffle.kernel.text import Kind, trim
from preshuffle.records.rows.flat import Column, as_float, as_integer, as_text, is_text
from preshuffle.tables import cells
from preshuffle.tables.cells import INTEGERS, NUMBERS, among
from preshuffle.tables.column_names import types_flag

_TYPES = {"int64": pa.int64(), "float": pa.float32()}


class FeatureRecipe(NamedTuple):
    """How to make a feature from a column."""

    name: str
    columns: tuple[str, ...]  # The column's name, as each file spells it.
    kind: str
    decimal: str = "point"
    omit_empty: bool = False  # Whether a row without values leaves the feature out.
    wide: bool = False  # Whether floats are float64.
    plain: bool = False  # Whether the survey found only numbers as Arrow writes them.


def clean(column: Column, na_values: Collection[str] | None, *, is_class: bool) -> Column:
    """Turns the values that count as missing into nulls, and empties lists of nulls alone."""
    parts = column.parts
    if not (is_class or na_values) and column.bounds is None:
        return column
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


def convert_values(
    column: Column, length: int, feature: FeatureRecipe, names: pa.Array | None, *, na_words: bool
) -> tuple[pa.Array, dict[int, Defect]]:
    """Each value in the feature's type or null, and the defects by the index of the value."""
    to = pa.float64() if feature.kind == "float" and feature.wide else _TYPES.get(feature.kind)
    to = to or pa.large_binary()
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
    return functools.reduce(pc.coalesce, converted) if converted else pa.nulls(length, to), wrong


def convert(
    column: Column, length: int, feature: FeatureRecipe, names: pa.Array | None, *, na_words: bool
) -> tuple[FeatureValues, dict[int, Defect]]:
    """The feature's values, and the defects by row. With `names`, a text becomes its index."""
    values, wrong = convert_values(column, length, feature, names, na_words=na_words)
    bounds = column.bounds if column.parts else None
    if not values.null_count:
        bounds = np.arange(length + 1) if bounds is None else bounds
        return FeatureValues(feature.name, feature.kind, values, bounds, feature.omit_empty), {}
    is_valid: Bools = np.asarray(values.is_valid())
    kept = bounds_of(is_valid.astype(np.int64))
    if bounds is not None:
        gap = Defect(
            f"the column {feature.name!r} has a missing value within a list",
            "An Example's list has no gaps. --format parquet and jsonl keep them, and "
            f"{types_flag('json', feature.name.partition('/')[0])} keeps the value as JSON text.",
        )
        gaps = np.flatnonzero(~is_valid)
        rows = np.searchsorted(bounds, gaps, side="right") - 1
        kept = kept[bounds]
        pairs = zip(gaps.tolist(), rows.tolist(), (np.diff(kept)[rows] > 0).tolist(), strict=True)
        wrong = {row: wrong.get(i, gap) for i, row, has_more in pairs if has_more or i in wrong}
    return FeatureValues(
        feature.name, feature.kind, values.drop_null(), kept, feature.omit_empty
    ), wrong


def convert_stack(
    column: Column, length: int, features: Sequence[FeatureRecipe], *, na_words: bool
) -> list[FeatureValues] | None:
    """Converts columns that differ only in their names. None if one of them has a defect."""
    whole, wrong = convert(column, length * len(features), features[0], None, na_words=na_words)
    if wrong:
        return None
    starts, is_full = whole.bounds[::length].tolist(), len(whole.values) == len(column.parts[0])
    return [
        FeatureValues(
            feature.name,
            feature.kind,
            whole.values.slice(starts[n], starts[n + 1] - starts[n]),
            shared if is_full else whole.bounds[n * length : (n + 1) * length + 1] - starts[n],
            feature.omit_empty,
        )
        for shared in [np.arange(length + 1)]
        for n, feature in enumerate(features)
    ]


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
    if feature.plain and feature.decimal == "point":
        with contextlib.suppress(pa.ArrowInvalid):  # Spaces, a plus, or separators of thousands.
            return part.cast(pa.int64() if feature.kind == "int64" else pa.float64()), part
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
