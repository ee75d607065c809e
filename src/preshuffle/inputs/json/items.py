"""Gives the text of each row of a JSON file of any shape, and makes an object of its value."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.formats.defects import Defect
from preshuffle.formats.tfrecord import Limits
from preshuffle.inputs.json.scan import CutOff, ItemSplitter, Member, split_values
from preshuffle.inputs.json.shapes import Document, Shape
from preshuffle.inputs.parquet.input import check_distinct
from preshuffle.inputs.tables.columns import check_width
from preshuffle.kernel.arrays import unpack
from preshuffle.options import TableOptions
from preshuffle.records.places import Places
from preshuffle.tables.text_blocks import TextBlock, read_blocks

MAX_KEYS = 10_000  # With more than this, values such as ids are being used as keys.

_SHORT_ROW = "Correct it, or add --pad to fill short rows with missing values."
_NO_NAMES = Defect(
    "it is a list of values, and nothing names their columns",
    "Name them with --column-names a,b,c, or number them with --header none. If the first list "
    "holds the names, add --header 1.",
)


class Items(NamedTuple):
    block: TextBlock
    place: Places
    as_json: Callable[[bytes], bytes] = bytes
    as_row: Callable[[Any], Any] | None = None  # It may give a `Defect`, or `HEADER`.


HEADER: dict[str, Any] = {}
"""In the place of the row that names the columns."""


def items_of(
    document: Document, shape: Shape, options: TableOptions, limits: Limits
) -> Iterator[Items]:
    if shape.kind == "columns":
        yield from _across_columns(document, shape, limits)
        return
    with document.open(shape.start) as (read, lines):
        if shape.kind == "values":
            for block in read_blocks(read, split_values, document.path, limits):
                yield Items(block, block.place)
            return
        named, before = _ValueRows(shape.names, options, document.path), 0
        for block in _blocks(read, document.path, limits, lines, is_nested=bool(shape.path)):
            place = _numbered(block, before)
            before += int(np.count_nonzero(block.widths))
            if shape.kind == "items":
                yield Items(block, place, lambda text: text[:-1], named)
            else:
                keyed = partial(_keyed_row, shape.key)
                yield Items(block, place, lambda x: b"{%b}" % x[:-1], keyed)


def _blocks(
    read: Callable[[int], bytes], path: str, limits: Limits, lines: int = 0, *, is_nested: bool
) -> Iterator[TextBlock]:
    split = ItemSplitter(path, is_nested=is_nested)
    for block in read_blocks(read, split, path, limits, lines):
        yield block
        if split.is_closed and is_nested:
            return
    if not split.is_closed:
        raise CutOff.of(path)


def _numbered(block: TextBlock, before: int) -> Places:
    """Items are counted, because they may all be on one line."""
    return Places(
        [block.path],
        "item",
        lambda: before + np.cumsum(block.widths, dtype=np.int64),
        lambda index: f" on line {block.lines[index]:,}",
    )


@dataclasses.dataclass
class _ValueRows:
    """Names the values of rows that are lists, if the first row is one."""

    names: tuple[str, ...]
    options: TableOptions
    path: str
    are_lists: bool | None = None

    def __call__(self, values: Any) -> Any:
        if self.are_lists is None:
            self.are_lists, header = type(values) is list, self.options.header
            if self.are_lists and self._start(values, None if self.names else header):
                return HEADER
        if not self.are_lists or type(values) is not list:
            return values
        lacking = len(self.names) - len(values)
        if lacking < 0 or (lacking and not self.options.pad):
            reason = f"it has {len(values):,} values, and the table has {len(self.names):,} columns"
            return Defect(reason, _SHORT_ROW if lacking > 0 else "Correct it.")
        return dict(itertools.zip_longest(self.names, values))

    def _start(self, first: list[Any], header: int | str | None) -> bool:
        """Finds the names, and says whether the first row is no data."""
        own = tuple(map(str, first)) if header == 1 else ()
        if header == "none":
            own = tuple(f"column_{number + 1}" for number in range(len(first)))
        self.names = self.names or self.options.column_names or own
        if not self.names or header not in (None, 1, "none"):
            raise _NO_NAMES.error(f"{self.path}, item 1")
        check_distinct(list(self.names), self.path)
        return header == 1


def _keyed_row(column: str, member: dict[str, Any]) -> Any:
    for key, value in member.items():
        if type(value) is not dict:
            return {column: key, "value": value}
        if column not in value:
            return {column: key, **value}
    return Defect(f"it has no key, or one of its own named {column!r}", "Correct it.")


def _across_columns(document: Document, shape: Shape, limits: Limits) -> Iterator[Items]:
    """Holds the object's text in memory, and takes an item from each of its members in turn."""
    path, columns = document.path, list[Member]()
    for found in document.members(shape.start):
        if isinstance(found, Member):
            columns.append(found)
            check_width(len(columns), MAX_KEYS, path)
        elif found and not shape.path:
            raise _no_columns(path, "more follows its object")
    if not columns:
        return
    check_distinct([column.key for column in columns], path)
    first, opening = columns[0], columns[0].head[:1]
    for column in columns:
        if opening not in b"[{" or (column.head[:1], column.length) != (opening, first.length):
            raise _no_columns(path, f"{column.key!r} is no list or object as long as the others")
    if (size := columns[-1].stop - first.start) > limits.max_length:
        raise DataError(
            f"{path} is written by columns, so all its {size:,} bytes must be in memory at once."
            "\nRaise --max-record-size, or write it as JSON Lines, as pandas does with "
            "to_json(orient='records', lines=True)."
        )
    text = memoryview(document.text(first.start, columns[-1].stop))
    small = limits._replace(block_bytes=limits.block_bytes // len(columns) + 64)
    cursors = [
        _cells(text[x.start - first.start : x.stop - first.start], path, small) for x in columns
    ]
    names, before = [column.key for column in columns], 0
    key = "_key" if "key" in names else "key"
    form, comma = (b"[%b]", b",") if opening == b"[" else (b"[{%b}]", b"},{")
    rows = (form % comma.join(cells) for cells in _side_by_side(cursors, path))

    def as_row(cells: list[Any]) -> Any:
        if opening == b"{":
            if len(keys := {name for cell in cells for name in cell}) != 1 or not all(cells):
                raise _no_columns(path, "their rows have different keys or orders")
            (own,) = keys
            return {key: own, **dict(zip(names, (cell[own] for cell in cells), strict=True))}
        return dict(zip(names, cells, strict=True))

    for some in _batched(rows, limits):
        data, bounds = unpack(pa.array(some, pa.large_binary()))
        block = _ColumnBlock(path, data, bounds, np.ones(len(some), np.int32), before)
        yield Items(block, block.place, as_row=as_row)
        before += len(some)


class _ColumnBlock(TextBlock):
    @property
    def place(self) -> Places:
        return Places.counted(self.path, "row", self.lines_before, len(self))


def _cells(text: memoryview, path: str, limits: Limits) -> Iterator[bytes]:
    def read(size: int) -> bytes:
        nonlocal text
        some, text = text[:size], text[size:]
        return bytes(some)

    for block in _blocks(read, path, limits, is_nested=True):
        yield from (item[:-1] for item in block.array.filter(block.widths != 0).to_pylist())


def _side_by_side(cursors: list[Iterator[bytes]], path: str) -> Iterator[tuple[bytes, ...]]:
    try:
        yield from zip(*cursors, strict=True)
    except ValueError:
        raise _no_columns(path, "they differ in length") from None


def _batched(rows: Iterator[bytes], limits: Limits) -> Iterator[list[bytes]]:
    some, size = [], 0
    for row in rows:
        some.append(row)
        size += len(row)
        if size >= limits.block_bytes or len(some) >= limits.block_rows:
            yield some
            some, size = [], 0
    if some:
        yield some


def _no_columns(path: str, why: str) -> DataError:
    return DataError(
        f"{path} cannot be read as columns: {why}.\n"
        "Say where its rows are with --json-rows KEY, keys or whole."
    )
