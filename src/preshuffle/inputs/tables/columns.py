"""What every table format gives: rows, as flat columns of single values or of lists."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError
from preshuffle.formats.defects import BadRecord
from preshuffle.kernel.arrays import Ints, bounds_of, ints

MAX_COLUMNS = 100_000
MAX_NESTING = 64

TOO_DEEP = f"more than {MAX_NESTING} levels of nesting"
NESTED_LISTS = "lists within lists"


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


class RowBlock(NamedTuple):
    """Consecutive rows of a file, and the bad records among them."""

    length: int
    columns: dict[str, Column]
    where: Callable[[int], str]  # Names a row's file and line, for a message.
    content: Callable[[int], bytes]  # A row as the file has it, for the rejects file.
    bad: Sequence[tuple[int, BadRecord]] = ()  # Each with the number of rows before it.
    header: tuple[str, ...] | None = None  # The file's columns, if all its rows have the same.

    def part(self, start: int, stop: int) -> "RowBlock":
        """A range of the rows, renumbered from 0. `columns` is not sliced."""
        last = stop + (stop == self.length)
        return self._replace(
            length=stop - start,
            where=lambda row: self.where(start + row),
            content=lambda row: self.content(start + row),
            bad=[(row - start, bad) for row, bad in self.bad if start <= row < last],
        )


class Caveat(NamedTuple):
    """A warning about a file. Only the first of each topic is shown."""

    topic: str
    text: str


# The topics for a file that has non-ASCII rows in UTF-8, and for one that has rows in other bytes.
HAS_UTF8, NOT_UTF8 = "utf-8", "not utf-8"


def check_width(columns: int, limit: int, path: str) -> None:
    if columns > limit:
        raise DataError(
            f"{path} has more than {limit:,} columns.\n"
            "Store many values as a list in one column, and do not use values as column names."
        )


def caseless(name: str) -> str:
    """A form of a column's name that is the same in any letter case."""
    return unicodedata.normalize("NFC", name).casefold()


def flatten(name: str, array: pa.Array, bounds: Ints | None = None) -> Iterator[tuple[str, Column]]:
    """An Arrow column as flat columns: `a/b` for a struct's field, lists for a list of structs."""
    kind, types = array.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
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
    elif types.is_string(kind) or types.is_string_view(kind):
        yield name, Column((array.cast(pa.large_string()),), bounds)
    elif types.is_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        yield name, Column((array.cast(pa.large_binary()),), bounds)
    elif types.is_nested(kind) or types.is_interval(kind):
        yield name, Column(refusal=f"values of the type {kind}")
    else:
        yield name, Column((array,), bounds)
