"""Tells numbers from text in cells that have no type, and reads the numbers."""

import enum
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle import kernel
from preshuffle.kernel.arrays import Bools, Bytes, unpack

NA_WORDS = (
    *("NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan", "-NaN"),
    *("NULL", "null", "Null", "None", "none", "\\N", "?", "-"),
)


class Kind(enum.IntEnum):
    """What a value is. The kernel knows those from BLANK to COMMA_GROUPS."""

    MISSING = 0
    BLANK = 1  # Spaces alone.
    TEXT = 2
    INTEGER = 3
    HUGE = 4  # An integer beyond int64.
    FLOAT = 5  # 1e5, inf, or a float that has its type.
    POINT = 6  # 1.5 or 1,234.5
    COMMA = 7  # 1,5 or 1.234,5
    POINT_THREE = 8  # 1.234, which is a thousand where decimals follow a comma.
    COMMA_THREE = 9  # 1,234
    POINT_GROUPS = 10  # 1.234.567
    COMMA_GROUPS = 11  # 1,234,567
    NA = 12
    TRUE = 13
    FALSE = 14
    CODE = 15  # A number with leading zeros.
    # Values that came with a type, and never turn into another unasked.
    STRING = 16
    BYTES = 17
    TIME = 18
    OVERFLOW = 19


ZERO_LED = 32
"""Added to the kind of a number that has leading zeros."""

INTEGERS = {
    "point": {Kind.INTEGER, Kind.COMMA_THREE, Kind.COMMA_GROUPS},
    "comma": {Kind.INTEGER, Kind.POINT_THREE, Kind.POINT_GROUPS},
}
NUMBERS = {
    "point": INTEGERS["point"] | {Kind.HUGE, Kind.FLOAT, Kind.POINT, Kind.POINT_THREE},
    "comma": INTEGERS["comma"] | {Kind.HUGE, Kind.FLOAT, Kind.COMMA, Kind.COMMA_THREE},
}

_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), Kind.TRUE),
    **dict.fromkeys(("false", "False", "FALSE"), Kind.FALSE),
    **{sign + word: Kind.FLOAT for sign in ("", "+", "-") for word in ("inf", "Inf", "Infinity")},
    **dict.fromkeys(NA_WORDS, Kind.NA),
}
_LONGEST_WORD = 16  # With room for spaces around it.

# The first that fits, after the sign, gives a cell's kind.
_HEAD, _EXPONENT = "[1-9][0-9]{0,2}", "([eE][+-]?[0-9]+)?"
_PATTERNS = {
    Kind.INTEGER: "[0-9]+",
    Kind.FLOAT: f"[0-9]+{_EXPONENT}",
    Kind.POINT_THREE: rf"{_HEAD}\.[0-9]{{3}}",
    Kind.COMMA_THREE: rf"{_HEAD},[0-9]{{3}}",
    Kind.POINT_GROUPS: rf"{_HEAD}(\.[0-9]{{3}}){{2,5}}",
    Kind.COMMA_GROUPS: rf"{_HEAD}(,[0-9]{{3}}){{2,5}}",
    Kind.POINT: rf"([0-9]+\.[0-9]*|\.[0-9]+){_EXPONENT}|{_HEAD}(,[0-9]{{3}}){{1,5}}\.[0-9]+",
    Kind.COMMA: rf"[0-9]*,[0-9]+{_EXPONENT}|{_HEAD}(\.[0-9]{{3}}){{1,5}},[0-9]+",
}


def classify(cells: pa.Array, *, na_words: bool = True) -> Bytes:
    """The kind of each cell, perhaps with ZERO_LED."""
    data, offsets = unpack(cells)
    if kernel.compiled is None:
        kinds = _classify(cells.fill_null(""))
    else:
        kinds = np.empty(len(cells), np.uint8)
        kernel.compiled.classify_cells(data, offsets, kinds)
    if cells.null_count:
        kinds[np.asarray(cells.is_null())] = Kind.MISSING
    is_text = kinds == Kind.TEXT
    if is_text.any() and len(
        short := np.flatnonzero(is_text & (np.diff(offsets) <= _LONGEST_WORD))
    ):
        words = {word: kind for word, kind in _WORDS.items() if na_words or kind != Kind.NA}
        found = pc.index_in(trim(cells.take(short)), pa.array(words, pa.large_string()))
        kinds[short] = np.array([*words.values(), Kind.TEXT])[np.asarray(found.fill_null(-1))]
    return kinds


def _classify(cells: pa.Array) -> Bytes:
    cells = trim(cells).cast(pa.large_binary())

    def match(pattern: str) -> Bools:
        return np.asarray(pc.match_substring_regex(cells, rf"\A(?:{pattern})"))

    fitting = [match(rf"[+-]?({pattern})\z") for pattern in _PATTERNS.values()]
    kinds = np.select([match(r"\z"), *fitting], [Kind.BLANK, *_PATTERNS], Kind.TEXT)
    for row in np.flatnonzero((kinds == Kind.INTEGER) & match("[+-]?0*[1-9][0-9]{18}")):
        cell = cells[row].as_py()
        digits = cell.lstrip(b"+-0")[:20]
        if int(digits) >= (1 << 63) + cell.startswith(b"-"):
            kinds[row] = Kind.HUGE
    kinds[(kinds > Kind.TEXT) & match("[+-]?0[0-9]")] |= ZERO_LED
    return kinds.astype(np.uint8)


def swap_marks(kinds: Bytes) -> Bytes:
    """The kinds that the cells would have with points for commas, and commas for points."""
    table = np.arange(2 * ZERO_LED, dtype=np.uint8)
    for point in (Kind.POINT, Kind.POINT_THREE, Kind.POINT_GROUPS):
        table[[point, point + 1]] = point + 1, point
    return table.take(kinds)


def trim(cells: pa.Array) -> pa.LargeStringArray:
    return pc.ascii_trim(cells.cast(pa.large_binary()).view(pa.large_string()), " \t")


def among(kinds: Bytes, chosen: Collection[Kind]) -> Bools:
    table = np.zeros(2 * ZERO_LED, np.bool_)
    table[[kind | extra for kind in chosen for extra in (0, ZERO_LED)]] = True
    return table.take(kinds)


def parse(cells: pa.Array, chosen: Bools, decimal: str, to: pa.DataType) -> pa.Array:
    """The chosen cells, which must be numbers of that type, and nulls for the rest."""
    if np.count_nonzero(chosen) + cells.null_count < len(cells):
        cells = pc.if_else(chosen, cells, None)
    if decimal == "comma":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    try:
        return cells.cast(to)
    except pa.ArrowInvalid:
        return pc.replace_substring(pc.ascii_trim(cells, " \t+"), ",", "").cast(to)
