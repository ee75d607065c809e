"""`BuildDataset` on the elements of a PCollection, against writing them to files first."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from benchmarks.row_data import Table, check_rows, scaled
from benchmarks.trial import INPUT, OUTPUT, Trial, Work


@dataclass(frozen=True)
class NarrowTable(Table):
    @property
    def name(self) -> str:
        return f"narrow-table-{self.rows}"

    def __str__(self) -> str:
        return f"{self.rows:,} rows of two integers, a float and a text"

    def group(self, first: int) -> pa.Table:
        return super().group(first).select(["id", "label", "amount_0", "company"])


def elements(scale: float) -> Work:
    data = scaled(NarrowTable(1_000_000), scale)
    script = sys.executable, "-m", "benchmarks.contenders.beam_elements", INPUT, OUTPUT
    trials = [
        Trial(
            contender=contender,
            group=form,
            data=data,
            command=[*script, form, way],
            check=partial(check_rows, data),
        )
        for form in ("dicts", "tables")
        for contender, way in (("write-then-build", "files"), ("preshuffle", "direct"))
    ]
    return Work(task="pure batches of 64, as Parquet", trials=trials)


WORKS: dict[str, Callable[[float], Work]] = {"elements": elements}
