"""What the survey learns about a column. The result is the same for blocks of any size."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.inputs.tables.columns import RowBlock
from preshuffle.kernel.arrays import Bools, Bytes, Ints, unpack
from preshuffle.kernel.text import ZERO_LED, Kind
from preshuffle.records.rows.flat import Column, as_float, as_integer, as_text, is_text
from preshuffle.records.schema import Shape
from preshuffle.tables import cells
from preshuffle.tables.cells import NUMBERS, among
from preshuffle.tables.convert import present, shown

_SURE_DIGITS = 6  # Float32 keeps any number of this many digits.
_NUMBERS_KEPT = 1 << 14
_TILE = 1 << 13  # So many numbers stay in the cache, and their arrays take no new pages.
with np.errstate(over="ignore"):  # By a number's exponent, what makes its sure digits whole.
    _SCALES = 10.0 ** (_SURE_DIGITS - 1 - np.r_[0:330, -330:0])
_MARKS = ("point", NUMBERS["point"]), ("comma", {Kind.COMMA, Kind.POINT_GROUPS})

Doubles = npt.NDArray[np.float64]
_NO_NUMBERS = np.zeros(0)


class SeenValue(NamedTuple):
    """A value and where it was seen, to be shown in a message."""

    file: str
    place: str
    value: str

    def __str__(self) -> str:
        return f"{self.value} in {self.place}"


@dataclass
class ColumnStats:
    rows: int = 0
    min_count: int = 1 << 62  # The fewest values in one row.
    max_count: int = 0
    has_lists: bool = False
    unnamed: bool = False
    counts: dict[Kind, int] = field(default_factory=dict)
    first: dict[Kind, SeenValue] = field(default_factory=dict)
    declared: Kind | None = None  # The column's own type, which matters if it has no values.
    rounded: SeenValue | None = None  # A number that float32 would change.
    refused: SeenValue | None = None  # Something that an Example cannot hold.
    texts: set[bytes] = field(default_factory=set)  # The distinct values of a class column.
    largest: Doubles = field(default_factory=lambda: _NO_NUMBERS)  # Of a class column's numbers.
    shapes: dict[Shape, str] = field(default_factory=dict)  # If it is a tensor, a file with each.

    def add(self, later: "ColumnStats") -> None:
        self.rows += later.rows
        self.min_count = min(self.min_count, later.min_count)
        self.max_count = max(self.max_count, later.max_count)
        self.has_lists |= later.has_lists
        self.unnamed |= later.unnamed
        for kind, count in later.counts.items():
            self.counts[kind] = self.counts.get(kind, 0) + count
            self.first.setdefault(kind, later.first[kind])
        self.declared = self.declared or later.declared
        self.rounded = self.rounded or later.rounded
        self.refused = self.refused or later.refused
        self.texts |= later.texts
        if len(later.largest):
            self._keep_largest(later.largest)
        self.shapes = later.shapes | self.shapes

    def observe_class(self, column: Column, *, na_words: bool, max_texts: int) -> None:
        """Notes the values of a column that gives classes or groups."""
        for part in column.parts:
            self._keep_largest(_numbers(part, column.untyped, na_words))
            if len(self.texts) <= max_texts:
                self.texts.update(as_text(part).unique().drop_null().to_pylist())

    def _keep_largest(self, numbers: Doubles) -> None:
        """The largest numbers are the first to merge as float32."""
        if len(self.largest) == _NUMBERS_KEPT:
            numbers = numbers[np.abs(numbers) >= abs(self.largest[0])]
        if len(numbers):
            distinct = np.union1d(self.largest, numbers[np.isfinite(numbers)])
            self.largest = distinct[np.argsort(np.abs(distinct), kind="stable")][-_NUMBERS_KEPT:]


def observe(
    stats: Sequence[ColumnStats], column: Column, rows: RowBlock, file: str, *, na_words: bool
) -> None:
    """Adds a block's values to the statistics of one column, or of each in a stack."""
    for own, fewest, most in zip(stats, *_value_counts(column, len(stats)), strict=True):
        own.rows += rows.length
        own.min_count, own.max_count = min(own.min_count, fewest), max(own.max_count, most)
        own.has_lists |= column.bounds is not None
        own.unnamed |= column.unnamed
        if column.refusal:
            own.refused = own.refused or SeenValue(file, file, column.refusal)
    for part in (part for part in column.parts if len(part) or not column.untyped):
        if column.untyped:
            kinds = cells.classify(part, na_words=na_words)
        else:
            kinds, declared = _typed_kinds(part, na_words), _declared(part.type)
            for own in stats:
                own.declared = own.declared or declared
        sights = functools.partial(_sights, part, column.bounds, rows)
        marked = cells.swap_marks(kinds) if column.decimal_comma else kinds
        _tally(stats, marked.reshape(len(stats), -1), sights)
        if not all(own.rounded for own in stats):
            found = np.sort(_rounded(part, kinds, column.untyped))
            owners, firsts = np.unique(found * len(stats) // max(len(part), 1), return_index=True)
            for owner, seen in zip(owners.tolist(), sights(found[firsts]), strict=True):
                stats[owner].rounded = stats[owner].rounded or seen


def _value_counts(column: Column, width: int) -> tuple[list[int], list[int]]:
    """The fewest and the most values in one row, for each column of a stack."""
    if column.bounds is not None:
        counts = np.diff(column.bounds)
    elif column.parts and not all(part.null_count for part in column.parts):
        counts = np.ones(width, np.int64)
    else:
        counts = present(column.parts) if column.parts else np.zeros(1, np.int64)
    counts = counts.reshape(width, -1)
    return counts.min(axis=1).tolist(), counts.max(axis=1).tolist()


def _sights(part: pa.Array, bounds: Ints | None, rows: RowBlock, indices: Ints) -> list[SeenValue]:
    if not len(indices):
        return []
    own = indices % rows.length if bounds is None else np.searchsorted(bounds, indices, "right") - 1
    places = {row: rows.where(row) for row in set(own.tolist())}
    pairs = zip(own.tolist(), as_text(part.take(indices)).to_pylist(), strict=True)
    return [SeenValue(rows.where.path(row), places[row], shown(text)) for row, text in pairs]


def _tally(
    stats: Sequence[ColumnStats], kinds: Bytes, sights: Callable[[Ints], list[SeenValue]]
) -> None:
    """`kinds` has a row for each column."""
    if kinds.max(initial=0) >= ZERO_LED:
        kinds = np.where(kinds >= ZERO_LED, np.uint8(Kind.CODE), kinds)
    for number in range(max(int(kinds.min(initial=255)), 1), int(kinds.max(initial=0)) + 1):
        if not (total := int(np.count_nonzero(matches := kinds == number))):
            continue
        kind, new = Kind(number), []
        for owner, count in enumerate(matches.sum(axis=1).tolist() if stats[1:] else [total]):
            if count:
                counts = stats[owner].counts
                new += [] if kind in counts else [owner]
                counts[kind] = counts.get(kind, 0) + count
        if new:
            firsts = np.array(new) * kinds.shape[1] + matches[new].argmax(axis=1)
            for owner, seen in zip(new, sights(firsts), strict=True):
                stats[owner].first[kind] = seen


def _declared(kind: pa.DataType) -> Kind:
    if pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale):
        return Kind.FLOAT
    if pa.types.is_temporal(kind):
        return Kind.TIME
    return {pa.large_string(): Kind.STRING, pa.large_binary(): Kind.BYTES}.get(kind, Kind.INTEGER)


def _typed_kinds(part: pa.Array, na_words: bool) -> Bytes:
    kind = _declared(part.type)
    kinds = np.full(len(part), kind, np.uint8)
    if kind == Kind.STRING:
        own = cells.classify(part, na_words=na_words)
        kinds = np.where(among(own, (Kind.BLANK, Kind.NA)), own, kinds)
    elif kind == Kind.INTEGER and not pa.types.is_signed_integer(part.type):
        kinds[np.asarray(as_integer(part).is_null())] = Kind.OVERFLOW
    if part.null_count:
        kinds[np.asarray(part.is_null())] = Kind.MISSING
    return kinds


def _numbers(part: pa.Array, untyped: bool, na_words: bool) -> Doubles:
    if untyped:
        kinds = cells.classify(part := part.unique(), na_words=na_words)
        found = [cells.parse(part, among(kinds, x), mark, pa.float64()) for mark, x in _MARKS]
    else:
        found = [as_float(part)] if _declared(part.type) in (Kind.INTEGER, Kind.FLOAT) else []
    return np.concatenate([np.zeros(0), *(x.unique().drop_null() for x in found)])


def _rounded(part: pa.Array, kinds: Bytes, untyped: bool) -> Ints:
    """The indices of the numbers that would lose digits as float32."""
    if not untyped:
        if is_text(part) or part.type in (pa.large_binary(), pa.float32(), pa.bool_()):
            return np.zeros(0, np.int64)
        return np.flatnonzero(_loses_digits(np.asarray(as_float(part).fill_null(0))))
    data, offsets = unpack(part)
    has_mark = among(kinds, (Kind.POINT, Kind.COMMA))
    # A short number is safe, unless an exponent puts it out of range.
    suspect: Bools = np.diff(offsets) > _SURE_DIGITS + has_mark
    if kinds.max(initial=0) >= Kind.FLOAT and ((data | 0x20) == ord("e")).any():
        suspect[:] = True
    found = [np.zeros(0, np.int64)]
    for decimal, sorts in _MARKS:
        if suspect.any() and len(rows := np.flatnonzero(suspect & among(kinds, sorts))):
            numbers = cells.parse(part.take(rows), np.ones(len(rows), bool), decimal, pa.float64())
            found.append(rows[_loses_digits(np.asarray(pc.fill_null(numbers, 0)))])
    return np.concatenate(found)


def _loses_digits(numbers: Doubles) -> Bools:
    """Which numbers float32 changes. 0.1 is not one: its float32 rounds back to 0.1."""
    lost = np.zeros(len(numbers), np.bool_)
    with np.errstate(all="ignore"):
        for at in range(0, len(numbers), _TILE):
            some = numbers[at : at + _TILE]
            narrow = some.astype(np.float32).astype(np.float64)
            rows = np.flatnonzero((narrow != some) & np.isfinite(some))
            some, narrow = some[rows], narrow[rows]
            scale = _SCALES[np.floor(np.log10(np.abs(some))).astype(np.int64)]
            for _ in range(_SURE_DIGITS, 10):
                given = some * scale
                left = ~(np.abs(np.rint(narrow * scale) - given) <= 1e-14 * np.abs(given))
                if not len(rows := rows[left]):
                    break
                some, narrow, scale = some[left], narrow[left], 10 * scale[left]
            lost[at + rows] = True
    return lost
