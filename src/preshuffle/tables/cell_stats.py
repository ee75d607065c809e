"""What the survey learns of a column of cells. The result is the same for blocks of any size."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import shown
from preshuffle.kernel.csv_cells import Cells
from preshuffle.kernel.text import ZERO_LED, Kind
from preshuffle.records.places import Places
from preshuffle.records.rows.stacks import stacks_of
from preshuffle.tables import cells


class SeenCell(NamedTuple):
    value: str
    place: str

    def __str__(self) -> str:
        return f"{self.value} in {self.place}"


@dataclass
class CellStats:
    """How many cells there are of each kind, and the first of each."""

    counts: dict[Kind, int] = field(default_factory=dict)
    first: dict[Kind, SeenCell] = field(default_factory=dict)

    @property
    def kinds(self) -> set[Kind]:
        return self.counts.keys() - cells.GAPS

    def add(self, later: "CellStats") -> None:
        for kind, count in later.counts.items():
            self.counts[kind] = self.counts.get(kind, 0) + count
            self.first.setdefault(kind, later.first[kind])


def observe(
    known: dict[str, CellStats],
    columns: Mapping[str, pa.Array],
    places: Places,
    *,
    na_words: bool,
    decimal_comma: bool,
) -> None:
    """Adds a block's cells to the statistics of their columns."""
    known |= {name: CellStats() for name in columns if name not in known}
    length = len(places.numbers)
    for stats, stack in stacks_of(((known[name], x, True) for name, x in columns.items()), length):
        kinds = cells.classify(stack, na_words=na_words)
        if kinds.max() >= ZERO_LED:
            kinds = np.where(kinds >= ZERO_LED, np.uint8(Kind.CODE), kinds)
        for written in map(Kind, range(max(int(kinds.min()), 1), int(kinds.max()) + 1)):
            kind = cells.SWAPPED.get(written, written) if decimal_comma else written
            matches = (kinds == written.value).reshape(len(stats), length)
            if not (total := int(np.count_nonzero(matches))):
                continue
            counts = matches.sum(axis=1).tolist() if len(stats) > 1 else [total]
            for number, (column, count) in enumerate(zip(stats, counts, strict=True)):
                if not count:
                    continue
                if kind not in column.counts:
                    row = int(matches[number].argmax())
                    text = stack[number * length + row].as_buffer().to_pybytes()
                    column.first[kind] = SeenCell(shown(text), places(row))
                column.counts[kind] = column.counts.get(kind, 0) + count


def observe_in_place(
    known: Mapping[str, CellStats],
    rows: Cells,
    names: Sequence[str],
    places: Places,
    *,
    decimal_comma: bool,
) -> Collection[str]:
    """The same for those of these columns that need not be copied for it, which it returns."""
    tallies = rows.tallies(names, cells.IN_WORDS, cells.LONGEST_WORD)
    for name, own in tallies.items():
        column = known[name]
        for written, count, row in own:
            kind = cells.SWAPPED.get(written, written) if decimal_comma else written
            if kind not in column.counts:
                column.first[kind] = SeenCell(shown(rows.text_at(name, row)), places(row))
            column.counts[kind] = column.counts.get(kind, 0) + count
    return tallies.keys()
