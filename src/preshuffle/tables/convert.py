"""Gives single values another type: the one that `--types` names, or that their cells show."""

import contextlib
import re
from collections.abc import Collection
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import digits_cure, shown
from preshuffle.formats.defects import Defect
from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.text import Kind, trim
from preshuffle.options.values import MEDIA_TYPES
from preshuffle.records.rows.flat import as_bytes, as_float, as_integer
from preshuffle.records.rows.types import JSON, MISSING_TEXT, is_binary, is_json, is_string
from preshuffle.tables import cells
from preshuffle.tables.cells import GAPS, INTEGERS, NUMBERS, among

TYPES = {
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "bytes": pa.binary(),
    "json": JSON,  # The values are its text already.
    "none": pa.null(),
    **dict.fromkeys(MEDIA_TYPES, pa.string()),  # Their paths, until the files are read.
}


class Conversion(NamedTuple):
    to: str  # A key of `TYPES`.
    decimal: str = "point"
    na_words: bool = True  # Whether words such as NA are missing values among numbers.
    is_plain: bool = False  # Whether the survey found only numbers as Arrow writes them.
    may_round: bool = True  # Whether a float may stand for a whole number that it cannot hold.


def convert(values: pa.Array, conversion: Conversion) -> tuple[pa.Array, Ints]:
    """The values in the new type, and the indices of those that do not fit it, which are null."""
    to, is_media = TYPES[conversion.to], conversion.to in MEDIA_TYPES
    if is_media and is_binary(values.type):  # These are the files themselves.
        return values, np.arange(0)
    values = values.storage if values.type == MISSING_TEXT or is_json(values.type) else values
    if values.null_count == len(values):
        result = pa.nulls(len(values), to)
    elif is_media or conversion.to in ("text", "bytes", "json"):
        result = (values if is_string(values.type) else as_bytes(values)).cast(to)
    elif is_string(values.type) or is_binary(values.type):
        result, values = _parsed(values, conversion)
        if not conversion.may_round:
            result = _without_rounded(result, values, conversion.decimal)
    else:
        result = as_integer(values) if conversion.to == "int" else as_float(values)
    if result.null_count == values.null_count:
        return result, np.arange(0)
    return result, np.flatnonzero(np.asarray(pc.and_(result.is_null(), values.is_valid())))


def misfit(name: str, conversion: Conversion, value: pa.Array) -> Defect:
    what = f"{shown(as_bytes(value)[0].as_py())} in the column {name!r}"
    if not conversion.may_round:
        return Defect(
            f"{what} is a whole number among floats, and has more digits than a float keeps",
            digits_cure(name),
        )
    return Defect(
        f"{what} is not {'a 64-bit integer' if conversion.to == 'int' else 'a number'}",
        "Correct it, list it in --na-values, or give the column another type with --types.",
    )


def without_words(values: pa.Array, words: Collection[str] | None) -> pa.Array:
    """Makes nulls of the texts or numbers that --na-values lists."""
    if words and is_string(values.type):
        return pc.if_else(pc.is_in(trim(values), pa.array(words, pa.large_string())), None, values)
    if not words or not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return values
    numbers = []
    for word in words:
        with contextlib.suppress(InvalidOperation):
            numbers.append(Decimal(word))
    if pa.types.is_floating(values.type):
        floats = as_float(pa.array(map(float, numbers), pa.float64()).cast(values.type))
        return pc.if_else(pc.is_in(as_float(values), floats), None, values)
    limits = np.iinfo(str(values.type))
    in_range = [x for x in numbers if x.is_finite() and limits.min <= x <= limits.max]
    integers = pa.array([int(x) for x in in_range if x == int(x)], values.type)
    return pc.if_else(pc.is_in(values, integers), None, values)


def _without_rounded(floats: pa.Array, texts: pa.Array, decimal: str) -> pa.Array:
    """Makes a null of each float that is not exactly the whole number that its text is."""
    numbers = floats.to_numpy(zero_copy_only=False)
    if not len(large := np.flatnonzero(np.abs(numbers) >= 2.0**53)):
        return floats
    whole = large[among(cells.classify(texts.take(large)), {*INTEGERS[decimal], Kind.HUGE})]
    digits = (Decimal(re.sub(r"\D", "", text)) for text in texts.take(whole).to_pylist())
    is_rounded = np.zeros(len(floats), np.bool_)
    is_rounded[whole] = [x != abs(y) for x, y in zip(digits, numbers[whole].tolist(), strict=True)]
    return pc.if_else(is_rounded, None, floats)


def _parsed(texts: pa.Array, conversion: Conversion) -> tuple[pa.Array, pa.Array]:
    """Parses text as numbers. Also returns the text, with nulls for blanks and words like NA."""
    to, decimal, is_exact = TYPES[conversion.to], conversion.decimal, conversion.to == "int"
    if not is_string(texts.type):
        texts = as_bytes(texts).view(pa.large_string())
    if conversion.is_plain and decimal == "point":
        with contextlib.suppress(pa.ArrowInvalid):  # Spaces, a plus, or separators of thousands.
            return texts.cast(to), texts
    kinds = cells.classify(texts, na_words=conversion.na_words)
    chosen = among(kinds, (INTEGERS if is_exact else NUMBERS)[decimal])
    result = cells.parse(texts, chosen, decimal, to)
    if result.null_count == texts.null_count:
        return result, texts
    if is_exact and (rest := among(kinds, NUMBERS[decimal]) & ~chosen).any():
        result = pc.coalesce(result, as_integer(cells.parse(texts, rest, decimal, pa.float64())))
    if (truths := among(kinds, (Kind.TRUE, Kind.FALSE))).any():
        result = pc.coalesce(result, pa.array(kinds == Kind.TRUE, mask=~truths).cast(to))
    return result, pc.if_else(among(kinds, GAPS), None, texts)
