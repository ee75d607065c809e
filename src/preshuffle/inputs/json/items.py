"""Gives the rows of a JSON file of any shape but JSON Lines, as Python objects."""

import itertools
import pickle
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from preshuffle.errors import DataError
from preshuffle.formats.defects import Defect
from preshuffle.formats.limits import Limits
from preshuffle.inputs.json.cursor import JsonCursor, TooLongValue, open_cursor
from preshuffle.inputs.json.shapes import Shape
from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.json_syntax import MAX_DEPTH
from preshuffle.options import TableOptions
from preshuffle.tables.parsed_block import check_distinct

MAX_KEYS = 10_000  # With more than this, values such as ids are being used as keys.

_SHORT_ROW = "Correct it, or add --pad to fill short rows with missing values."
_NO_NAMES = Defect(
    "it is a list of values, and nothing names their columns",
    "Name them with --column-names a,b,c, or number them with --header none. If the first list "
    "holds the names, add --header 1.",
)
TOO_DEEP = Defect(f"it has more than {MAX_DEPTH} levels of nesting", "Flatten the record.")
_SURROGATE = Defect("it has half of a surrogate pair, which is not valid Unicode", "Correct it.")


class Items(NamedTuple):
    """Consecutive rows of a file."""

    values: list[Any]  # One that is no dict is a bad record, even if `defects` lacks it.
    unit: str  # What `numbers` count.
    numbers: Ints  # The place of each value, from 1.
    defects: dict[int, Defect]  # By index in `values`.


# A row's number, the offset in the text at which it ends, its value, and what is wrong with it.
_Row: TypeAlias = tuple[int, int, Any, Defect | None]


def read_items(path: str, shape: Shape, options: TableOptions, limits: Limits) -> Iterator[Items]:
    """The rows in blocks of about `limits.block_bytes` of text. A header row is left out."""
    with open_cursor(path, options.encoding, shape.start, limits.max_length) as cursor:
        if shape.kind == "values":
            unit, rows = "line", _values(cursor)
        elif shape.kind == "items":
            unit, rows = "item", _list_items(cursor, shape.names, options)
        elif shape.kind == "keys":
            unit, rows = "item", _under_keys(cursor, shape.key)
        else:
            unit, rows = "row", _across_columns(cursor, limits)
        yield from _in_blocks(rows, unit, shape.start, limits)
        if not shape.path and cursor.peek():
            raise DataError(
                f"{path}, line {cursor.line():,}: {cursor.peek()!r} follows the end of the JSON.\n"
                "Write one array of objects, or one object on each line."
            )


def _in_blocks(rows: Iterator[_Row], unit: str, start: int, limits: Limits) -> Iterator[Items]:
    while True:
        values, numbers, defects = list[Any](), list[int](), dict[int, Defect]()
        for number, end, value, defect in itertools.islice(rows, limits.block_rows):
            if defect:
                defects[len(values)] = defect
            values.append(value)
            numbers.append(number)
            if end - start >= limits.block_bytes:
                break
        if not values:
            return
        if not _is_unicode(values):
            defects |= {at: _SURROGATE for at, value in enumerate(values) if not _is_unicode(value)}
        yield Items(values, unit, np.array(numbers, np.int64), defects)
        start = end


def _is_unicode(value: Any) -> bool:
    """JSON can spell half of a surrogate pair, which no output can hold."""
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return False
    return True


def _values(cursor: JsonCursor) -> Iterator[_Row]:
    while cursor.peek():
        line = cursor.line()
        value = cursor.value()
        yield line, cursor.offset, value, None


def _list_items(cursor: JsonCursor, names: Sequence[str], options: TableOptions) -> Iterator[_Row]:
    """If the first item is a list, the rows are lists of values, and these get their names."""
    are_lists = False
    for number, _ in enumerate(cursor.entries(), 1):
        value, defect = cursor.value(), None
        if number == 1 and isinstance(value, list):
            are_lists, header = True, None if names else options.header
            names = names or _column_names(value, options, cursor.path)
            check_distinct(names, cursor.path)
            if header == 1:
                continue
        if are_lists and isinstance(value, list):
            lacking = len(names) - len(value)
            if lacking < 0 or (lacking and not options.pad):
                reason = f"it has {len(value):,} values, and the table has {len(names):,} columns"
                defect = Defect(reason, _SHORT_ROW if lacking > 0 else "Correct it.")
            else:
                value = dict(itertools.zip_longest(names, value))
        yield number, cursor.offset, value, defect


def _column_names(first_row: list[Any], options: TableOptions, path: str) -> Sequence[str]:
    if options.column_names and options.header in (None, 1, "none"):
        return options.column_names
    if first_row and options.header == 1:
        return [str(name) for name in first_row]
    if first_row and options.header == "none":
        return [f"column_{number + 1}" for number in range(len(first_row))]
    raise _NO_NAMES.error(f"{path}, item 1")


def _under_keys(cursor: JsonCursor, key_column: str) -> Iterator[_Row]:
    for number, key in enumerate(cursor.entries(), 1):
        value = cursor.value()
        if not isinstance(value, dict):
            yield number, cursor.offset, {key_column: key, "value": value}, None
        elif key_column in value:
            defect = Defect(f"it has a key of its own named {key_column!r}", "Correct it.")
            yield number, cursor.offset, {key: value}, defect
        else:
            yield number, cursor.offset, {key_column: key, **value}, None


def _across_columns(cursor: JsonCursor, limits: Limits) -> Iterator[_Row]:
    """Holds every member of the object in memory, and takes a value from each in turn."""
    path, start, names, columns = cursor.path, cursor.offset, list[str](), list[Iterator[Any]]()
    length, row_keys = 0, None
    for name in cursor.entries():
        try:
            cells = cursor.value(limits.max_length - (cursor.offset - start))
        except TooLongValue:
            raise DataError(
                f"{path} is written by columns, so all of it must be in memory at once, and it has "
                f"more than {limits.max_length:,} bytes.\nRaise --max-record-size, or write it as "
                "JSON Lines, as pandas does with to_json(orient='records', lines=True)."
            ) from None
        keys = list(cells) if isinstance(cells, dict) else None
        if not isinstance(cells, list | dict) or (columns and len(cells) != length):
            raise _no_columns(path, f"{name!r} is no list or object as long as the others")
        if columns and keys != row_keys:
            raise _no_columns(path, "their rows have different keys or orders")
        length, row_keys = len(cells), keys
        names.append(name)
        columns.append(_compact(list(cells.values()) if isinstance(cells, dict) else cells))
        if len(columns) > MAX_KEYS:
            raise _no_columns(path, f"it would have more than {MAX_KEYS:,} columns")
    if row_keys is not None:
        names.insert(0, "_key" if "key" in names else "key")
        columns.insert(0, iter(row_keys))
    check_distinct(names, path)
    size = cursor.offset - start
    for number, row in enumerate(zip(*columns, strict=True), 1):
        end = start + size * number // length  # As if the rows had equal shares of the text.
        yield number, end, dict(zip(names, row, strict=True)), None


def _compact(cells: list[Any]) -> Iterator[Any]:
    """As Python's objects, the cells would take several times the memory of their text."""
    pickled = [pickle.dumps(cells[at : at + 256]) for at in range(0, len(cells), 256)]
    return itertools.chain.from_iterable(map(pickle.loads, pickled))


def _no_columns(path: str, why: str) -> DataError:
    return DataError(
        f"{path} cannot be read as columns: {why}.\n"
        "Say where its rows are with --json-rows KEY, keys or whole."
    )
