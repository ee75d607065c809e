"""Gives each class a colour for the pictures."""

import itertools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import Ints
from preshuffle.report.words import shorten

COLOURS = (
    *("#4e9de6", "#f28e2b", "#4fb56a", "#e5605e", "#a883dd", "#e8c63f"),
    *("#45c2c0", "#ef8fc0", "#a9805f", "#a3c94a", "#7683e8", "#9aa3ad"),
)


@dataclass(frozen=True)
class Palette:
    """A colour for each class, or with too many classes, for each run of neighbouring ones.

    The runs hold about equally many examples, so that data sorted by class still shows as bands.
    """

    names: pa.Array
    starts: Ints  # The first class of each colour.

    @classmethod
    def of(cls, names: pa.Array, sizes: Ints) -> "Palette":
        if len(names) <= len(COLOURS):
            return cls(names, np.arange(len(names)))
        ends, starts = np.cumsum(sizes), [0]
        for left in range(len(COLOURS), 1, -1):
            before = ends[starts[-1]] - sizes[starts[-1]]
            fitting = np.searchsorted(ends, before + (ends[-1] - before) / left, side="right")
            starts.append(int(np.clip(fitting, starts[-1] + 1, len(names) - left + 1)))
        return cls(names, np.array(starts))

    def __len__(self) -> int:
        return len(self.starts)

    def colours_of(self, classes: Ints) -> Ints:
        """Indices into `COLOURS`."""
        return np.searchsorted(self.starts, classes, side="right") - 1

    def name(self, index: int, limit: int = 24) -> str:
        return shorten(self.names[index].as_py(), limit)

    def labels(self) -> list[str]:
        return [
            self.name(first) + (f" to {self.name(stop - 1)}" if stop > first + 1 else "")
            for first, stop in itertools.pairwise([*self.starts.tolist(), len(self.names)])
        ]
