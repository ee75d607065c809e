"""What every table format gives: rows, as flat columns of single values or of lists."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from preshuffle.errors import DataError
from preshuffle.formats.defects import BadRecord
from preshuffle.records.places import Places
from preshuffle.records.rows.flat import Column
from preshuffle.records.schema import Shape

MAX_COLUMNS = 100_000


class RowBlock(NamedTuple):
    """Consecutive rows of a file, and the bad records among them."""

    length: int
    columns: dict[str, Column]
    where: Places  # Names a row's file and line, for a message.
    content: Callable[[int], bytes]  # A row as the file has it, for the rejects file.
    bad: Sequence[tuple[int, BadRecord]] = ()  # Each with the number of rows before it.
    header: tuple[str, ...] | None = None  # The file's columns, if all its rows have the same.
    shapes: Mapping[str, Shape] = {}  # Of the columns that are tensors.

    def part(self, start: int, stop: int) -> "RowBlock":
        """A range of the rows, renumbered from 0. `columns` is not sliced."""
        last = stop + (stop == self.length)
        return self._replace(
            length=stop - start,
            where=self.where.part(start, stop),
            content=lambda row: self.content(start + row),
            bad=[(row - start, bad) for row, bad in self.bad if start <= row < last],
        )


class Caveat(NamedTuple):
    """A warning about a file. Only the first of each topic is shown."""

    topic: str
    text: str


# The topics for a file that has non-ASCII rows in UTF-8, and for one that has rows in other bytes.
HAS_UTF8, NOT_UTF8 = "utf-8", "not utf-8"


def check_width(columns: int, limit: int, path: str, cure: str = "") -> None:
    if columns > limit:
        raise DataError(
            f"{path} has more than {limit:,} columns.\nStore many values as a list in one "
            f"column, and do not use values as column names. {cure}".strip()
        )


def caseless(name: str) -> str:
    """A form of a column's name that is the same in any letter case."""
    return unicodedata.normalize("NFC", name).casefold()
