"""Examples as they were read, before they have a class."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from preshuffle.formats.defects import BadRecord, Defect
from preshuffle.kernel.arrays import Ints
from preshuffle.records.places import Places


@dataclass(frozen=True)
class InputBlock:
    """Consecutive examples of the input, and the bad records that lay among them."""

    examples: pa.Array  # Rows. Or the records or lines themselves, if they are copied.
    places: Places
    originals: pa.Array | None = None  # The examples as they were, for the rejects file.
    bad: Sequence[tuple[int, BadRecord]] = ()  # Each with the number of examples before it.
    split: str | None = None  # Their split, if the input says so.
    stored_at: tuple[str, int] | None = None  # The path and offset of these very bytes.
    carried: Mapping[str, pa.Array] = field(default_factory=dict)  # Columns such as the origins.
    linked_stamp: int = 0  # Changes with the files that the rows name, if the listing lacks them.

    def __len__(self) -> int:
        return len(self.examples)

    def original(self, row: int) -> bytes:
        """An example as its input had it."""
        if self.originals is None:
            return b""
        if not pa.types.is_struct(self.originals.type):
            text = bytes(self.originals[row].as_py())
            return text.rstrip(b"\r\n") if self.places.unit == "line" else text
        values = {name: _printable(value) for name, value in self.originals[row].items()}
        return json.dumps(values, default=str, ensure_ascii=False).encode()

    def take(self, rows: Ints) -> Self:
        """These examples, given in rising order, and all the bad records."""
        if len(rows) == len(self):
            return self

        def taken(array: pa.Array) -> pa.Array:
            is_range = len(rows) and rows[-1] - rows[0] == len(rows) - 1
            return array.slice(rows[0], len(rows)) if is_range else array.take(rows)

        return replace(
            self,
            examples=taken(self.examples),
            places=self.places.take(rows),
            originals=None if self.originals is None else taken(self.originals),
            bad=[(int(np.searchsorted(rows, before)), bad) for before, bad in self.bad],
            stored_at=None,
            carried={name: taken(column) for name, column in self.carried.items()},
        )

    def part(self, start: int, stop: int) -> Self:
        """A range of the examples. Each bad record goes with the example that follows it."""
        last = stop + 1 if stop == len(self) else stop
        bad = [pair for pair in self.bad if start <= pair[0] < last]
        return replace(self, bad=bad).take(np.arange(start, stop))

    def without(self, rows: Ints | Sequence[int]) -> Self:
        return self.take(np.delete(np.arange(len(self)), rows)) if len(rows) else self

    def rejecting(self, defects: Mapping[int, Defect]) -> Self:
        """The block in which the examples at these indices have become bad records."""
        if not defects:
            return self
        more = [(row, x.record(self.places(row), self.original(row))) for row, x in defects.items()]
        in_order = sorted([*self.bad, *more], key=lambda pair: pair[0])
        return replace(self, bad=in_order).without(list(defects))


def _printable(value: pa.Scalar) -> object:
    try:
        return value.as_py()
    except (ValueError, OverflowError, KeyError):  # A time or a zone that Python does not have.
        return f"<{value.type}>"
