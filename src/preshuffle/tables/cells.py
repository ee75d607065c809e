"""Tells numbers from text in cells that have no type, as in CSV, and parses the numbers."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel.arrays import Bools, Bytes, unpack
from preshuffle.kernel.text import ZERO_LED, Kind, classify_cells, trim

NA_WORDS = (
    *("NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan", "-NaN"),
    *("NULL", "null", "Null", "None", "none", "\\N", "?", "-"),
)

GAPS = {Kind.BLANK, Kind.NA}  # Missing values in a column of numbers, and text in any other.

# The kinds of cell that are integers, and that are numbers, under each decimal mark.
INTEGERS = {
    "point": {Kind.INTEGER, Kind.COMMA_THREE, Kind.COMMA_GROUPS},
    "comma": {Kind.INTEGER, Kind.POINT_THREE, Kind.POINT_GROUPS},
}
NUMBERS = {
    "point": INTEGERS["point"] | {Kind.HUGE, Kind.FLOAT, Kind.POINT, Kind.POINT_THREE},
    "comma": INTEGERS["comma"] | {Kind.HUGE, Kind.FLOAT, Kind.COMMA, Kind.COMMA_THREE},
}

_POINTS = Kind.POINT, Kind.POINT_THREE, Kind.POINT_GROUPS
_COMMAS = Kind.COMMA, Kind.COMMA_THREE, Kind.COMMA_GROUPS
SWAPPED = dict(zip(_POINTS + _COMMAS, _COMMAS + _POINTS, strict=True))
"""The kind that a cell would have with points for commas, and commas for points."""

_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), Kind.TRUE),
    **dict.fromkeys(("false", "False", "FALSE"), Kind.FALSE),
    **{sign + word: Kind.FLOAT for sign in ("", "+", "-") for word in ("inf", "Inf", "Infinity")},
    **dict.fromkeys(NA_WORDS, Kind.NA),
}
IN_WORDS = np.isin(np.arange(256), [*b" \t", *(ord(x[at]) for x in _WORDS for at in (0, -1))])
LONGEST_WORD = 16  # With room for spaces around it.


def classify(cells: pa.Array, *, na_words: bool = True) -> Bytes:
    """Like the kernel's `classify_cells`, but also knows nulls and words such as NA and true."""
    kinds, (data, offsets) = classify_cells(cells), unpack(cells)
    if cells.null_count:
        kinds[np.asarray(cells.is_null())] = Kind.MISSING
    texts = np.flatnonzero(kinds == Kind.TEXT)
    texts = texts[IN_WORDS[data[offsets[texts]]]]
    texts = texts[IN_WORDS[data[offsets[texts + 1] - 1]]]
    if len(short := texts[offsets[texts + 1] - offsets[texts] <= LONGEST_WORD]):
        words = {word: kind for word, kind in _WORDS.items() if na_words or kind != Kind.NA}
        found = pc.index_in(trim(cells.take(short)), pa.array(words, pa.large_string()))
        kinds[short] = np.array([*words.values(), Kind.TEXT])[np.asarray(found.fill_null(-1))]
    return kinds


def are_gaps(texts: pa.Array, *, na_words: bool) -> bool:
    """Whether each of the texts would be a missing value among numbers."""
    # The first few tell for nearly every column.
    kinds = (classify(some, na_words=na_words) for some in (texts[:16], texts))
    return all(among(some, {Kind.MISSING, *GAPS}).all() for some in kinds)


def among(kinds: Bytes, chosen: Collection[Kind]) -> Bools:
    table = np.zeros(2 * ZERO_LED, np.bool_)
    table[[kind | extra for kind in chosen for extra in (0, ZERO_LED)]] = True
    return table.take(kinds)


def parse(cells: pa.Array, chosen: Bools, decimal: str, to: pa.DataType) -> pa.Array:
    """Parses the chosen cells, which must be numbers of that type. The others become nulls."""
    if np.count_nonzero(chosen) + cells.null_count < len(cells):
        cells = pc.if_else(chosen, cells, None)
    if decimal == "comma":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    try:
        return cells.cast(to)
    except pa.ArrowInvalid:
        return pc.replace_substring(pc.ascii_trim(cells, " \t+"), ",", "").cast(to)
