"""Says where examples lie in the input, for messages and for `--origins`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from preshuffle.kernel.arrays import Ints


@dataclass(frozen=True)
class Places:
    """The places of some examples. Call it with an example's index to name its place."""

    paths: Sequence[str]  # One file for all the examples, or one for each.
    unit: str  # What the numbers count: "line", "row" or "record"; "" if an example is a file.
    numbers: Ints  # Each example's number, from 1.
    offsets: Ints | None = None  # Where each starts in its file, if messages should say that.

    @classmethod
    def counted(cls, path: str, unit: str, before: int, length: int) -> Self:
        """`length` examples that follow the first `before` of a file."""
        return cls([path], unit, np.arange(before + 1, before + 1 + length))

    @classmethod
    def unnumbered(cls, paths: Sequence[str], length: int) -> Self:
        return cls(paths, "", np.zeros(length, np.int64))

    def path(self, index: int) -> str:
        return self.paths[index if len(self.paths) > 1 else 0]

    def __call__(self, index: int) -> str:
        place = self.path(index)
        if self.unit:
            place += f", {self.unit} {self.numbers[index]:,}"
        return place if self.offsets is None else f"{place} at offset {self.offsets[index]}"

    def take(self, rows: Ints) -> Self:
        return replace(
            self,
            paths=[self.paths[row] for row in rows] if len(self.paths) > 1 else self.paths,
            numbers=self.numbers[rows],
            offsets=None if self.offsets is None else self.offsets[rows],
        )
