"""Says where examples lie in the input, for messages and for `--origins`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from preshuffle.kernel.arrays import Ints


@dataclass(frozen=True)
class Places:
    """The places of consecutive examples. Call it with an example's index to name its place."""

    paths: Sequence[str]  # One file for all the examples, or one for each.
    unit: str  # What the numbers count: "line", "row" or "record"; "" if an example is a file.
    count: Callable[[], Ints]  # Gives each example's number, from 1. It is called only if needed.
    detail: Callable[[int], str] = lambda _: ""  # What a message adds, such as " at offset 12".

    @classmethod
    def counted(cls, path: str, unit: str, before: int, length: int) -> Self:
        """`length` examples that follow the first `before` of a file."""
        return cls([path], unit, lambda: before + 1 + np.arange(length))

    @classmethod
    def whole_files(cls, paths: Sequence[str]) -> Self:
        return cls(paths, "", lambda: np.zeros(len(paths), np.int64))

    @cached_property
    def numbers(self) -> Ints:
        return self.count()

    def path(self, index: int) -> str:
        return self.paths[index if len(self.paths) > 1 else 0]

    def __call__(self, index: int) -> str:
        place = f", {self.unit} {self.numbers[index]:,}" if self.unit else ""
        return self.path(index) + place + self.detail(index)

    def part(self, start: int, stop: int) -> Self:
        """The places of a range of the examples, renumbered from 0."""
        return replace(
            self,
            paths=self.paths[start:stop] if len(self.paths) > 1 else self.paths,
            count=lambda: self.numbers[start:stop],
            detail=lambda index: self.detail(start + index),
        )
