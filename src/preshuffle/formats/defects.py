"""What can be wrong with a record or a file: a reason, a cure and, once it is known, a place."""

from typing import NamedTuple

from preshuffle.errors import DataError
from preshuffle.kernel.arrays import Ints

RESTORE = "Restore the file from its source, or write it again."


class BadRecord(NamedTuple):
    """A record that cannot become an example, but after which reading can go on."""

    place: str  # The file, and the line or the record there.
    reason: str  # A clause without a full stop.
    cure: str  # A sentence.
    content: bytes = b""
    split: str | None = None  # Its split, if the input says so.

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}.\n{self.cure}"


class Defect(Exception):
    """Raised or returned by code that does not know where its data came from."""

    def __init__(self, reason: str, cure: str = RESTORE) -> None:
        super().__init__(reason)
        self.reason, self.cure = reason, cure

    def within(self, name: str) -> "Defect":
        """The same of a file that is only a part of a record. Without a name, it is the record."""
        return Defect(f"{name!r}: {self.reason}", self.cure) if name else self

    def record(self, place: str, content: bytes = b"", split: str | None = None) -> BadRecord:
        return BadRecord(place, self.reason, self.cure, content, split)

    def error(self, place: str) -> DataError:
        return DataError(str(self.record(place)))


class Unwritable(Exception):
    """Some rows have a value that the output cannot hold."""

    def __init__(self, rows: Ints, defect: Defect) -> None:
        self.rows, self.defect = rows, defect


def too_large(size: int, limit: int) -> Defect:
    return Defect(
        f"it has {size:,} bytes, over the limit of {limit:,}",
        "If it is real, raise --max-record-size.",
    )
