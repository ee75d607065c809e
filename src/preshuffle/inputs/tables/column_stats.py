"""What the survey learns about a column. The result is the same for blocks of any size."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.inputs.tables import cells
from preshuffle.inputs.tables.cells import NUMBERS, among
from preshuffle.inputs.tables.columns import RowBlock
from preshuffle.inputs.tables.convert import present, shown
from preshuffle.kernel.arrays import Bools, Bytes, Ints, unpack
from preshuffle.kernel.text import ZERO_LED, Kind
from preshuffle.records.rows.flat import Column, as_float, as_integer, as_text, is_text
from preshuffle.records.schema import Shape

_SURE_DIGITS = 6  # Float32 keeps any number of this many digits.
_NUMBERS_KEPT = 1 << 14
_MARKS = ("point", NUMBERS["point"]), ("comma", {Kind.COMMA, Kind.POINT_GROUPS})

Doubles = npt.NDArray[np.float64]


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
    largest: Doubles = field(default_factory=lambda: np.zeros(0))  # Of a class column's numbers.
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
        self._keep_largest(later.largest)
        self.shapes = later.shapes | self.shapes

    def observe(
        self,
        column: Column,
        rows: RowBlock,
        file: str,
        *,
        na_words: bool,
        max_texts: int,
        is_class: bool,
    ) -> None:
        if column.refusal:
            self.refused = self.refused or SeenValue(file, file, column.refusal)
        self._count(column, rows.length)
        self.unnamed |= column.unnamed
        for part in column.parts:

            def sight(index: int, part: pa.Array = part) -> SeenValue:
                bounds = column.bounds
                row = index if bounds is None else int(np.searchsorted(bounds, index, "right")) - 1
                text = shown(as_text(part.slice(index, 1))[0].as_py())
                return SeenValue(file, rows.where(row), text)

            if column.untyped:
                kinds = cells.classify(part, na_words=na_words)
            else:
                self.declared = self.declared or _declared(part.type)
                kinds = _typed_kinds(part, na_words)
            self._tally(cells.swap_marks(kinds) if column.decimal_comma else kinds, sight)
            if not self.rounded and len(found := _rounded(part, kinds, column.untyped)):
                self.rounded = sight(int(found.min()))
            if is_class:
                self._keep_largest(_numbers(part, kinds, column.untyped))
            if len(self.texts) <= max_texts:
                self.texts.update(as_text(part).unique().drop_null().to_pylist())

    def _keep_largest(self, numbers: Doubles) -> None:
        """The largest numbers are the first to merge as float32."""
        if len(self.largest) == _NUMBERS_KEPT:
            numbers = numbers[np.abs(numbers) >= abs(self.largest[0])]
        if len(numbers):
            distinct = np.union1d(self.largest, numbers[np.isfinite(numbers)])
            self.largest = distinct[np.argsort(np.abs(distinct), kind="stable")][-_NUMBERS_KEPT:]

    def _count(self, column: Column, length: int) -> None:
        if column.bounds is not None:
            counts = np.diff(column.bounds)
        elif len(column.parts) == 1:
            nulls = column.parts[0].null_count
            counts = np.array([nulls == 0, nulls < length])
        else:
            counts = present(column.parts) if column.parts else np.zeros(1, np.int64)
        self.rows += length
        self.has_lists |= column.bounds is not None
        self.min_count = min(self.min_count, int(counts.min()))
        self.max_count = max(self.max_count, int(counts.max()))

    def _tally(self, kinds: Bytes, sight: Callable[[int], SeenValue]) -> None:
        if kinds.max(initial=0) >= ZERO_LED:
            kinds = np.where(kinds >= ZERO_LED, np.uint8(Kind.CODE), kinds)
        for number in range(max(int(kinds.min(initial=255)), 1), int(kinds.max(initial=0)) + 1):
            if count := int(np.count_nonzero(kinds == number)):
                kind = Kind(number)
                self.counts[kind] = self.counts.get(kind, 0) + count
                if kind not in self.first:
                    self.first[kind] = sight(int(np.argmax(kinds == number)))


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
    elif kind == Kind.INTEGER:
        kinds[np.asarray(as_integer(part).is_null())] = Kind.OVERFLOW
    if part.null_count:
        kinds[np.asarray(part.is_null())] = Kind.MISSING
    return kinds


def _numbers(part: pa.Array, kinds: Bytes, untyped: bool) -> Doubles:
    if untyped:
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
    with np.errstate(all="ignore"):
        narrow = numbers.astype(np.float32).astype(np.float64)
        lost: Bools = (narrow != numbers) & np.isfinite(numbers)
        rows = np.flatnonzero(lost)
        scale = 10.0 ** (_SURE_DIGITS - 1 - np.floor(np.log10(np.abs(numbers[rows]))))
        for _ in range(_SURE_DIGITS, 10):
            given = numbers[rows] * scale
            kept = np.abs(np.rint(narrow[rows] * scale) - given) <= 1e-14 * np.abs(given)
            lost[rows[kept]] = False
            rows, scale = rows[~kept], 10 * scale[~kept]
    return lost
