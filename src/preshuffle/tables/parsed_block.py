"""What a table's format yields as it parses a file."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from preshuffle.errors import DataError
from preshuffle.kernel.csv_cells import RowLayout
from preshuffle.records.input_block import InputBlock
from preshuffle.records.rows.row_schema import RowSchema

MAX_COLUMNS = 100_000


class ParsedBlock(NamedTuple):
    """Rows with the types that this block, or its file, has by itself."""

    block: InputBlock
    names: Sequence[str]  # Of all its columns and of the fields within them, wanted or not.
    declared: RowSchema | None = None  # The wanted columns, if the file declares their types.
    cells: RowLayout | None = None  # If each row is still a text, whose cells may be numbers.
    decimal_comma: bool = False  # Whether these cells write 1.234,5 for 1,234.5.
    unnamed: Collection[str] = ()  # The columns with made-up names, which are dropped if empty.
    has_header: bool = True  # False if each row has its own keys: an absent one is then a null.

    def lacks(self, name: str) -> bool:
        """Whether some row has no such column."""
        rows = self.block.examples
        if self.has_header or name not in rows.type.names:
            return name not in self.names
        return bool(rows.field(name).null_count)


class FileWarning(NamedTuple):
    """Only the first of each topic is shown."""

    topic: str
    text: str


def file_warnings(by_topic_and_file: Mapping[tuple[str, str], str]) -> list[str]:
    by_topic: dict[str, list[str]] = {}
    for (topic, _), text in by_topic_and_file.items():
        by_topic.setdefault(topic, []).append(text)
    return [
        first + (f" The same goes for {len(rest):,} more of the files." if rest else "")
        for _, (first, *rest) in sorted(by_topic.items())
    ]


def check_width(columns: int, path: str, limit: int = MAX_COLUMNS, cure: str = "") -> None:
    if columns > limit:
        raise DataError(
            f"{path} has more than {limit:,} columns.\nStore many values as a list in one "
            f"column, and do not use values as column names. {cure}".strip()
        )


def check_distinct(names: Sequence[str], path: str) -> None:
    if len(set(names)) < len(names):
        name = next(name for name in names if names.count(name) > 1)
        raise DataError(f"{path}: the column name {name!r} is a duplicate.\nRename one.")
