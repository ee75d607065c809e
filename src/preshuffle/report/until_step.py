"""`inspect --until-step`: what each class has given before a step."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from preshuffle.dataset import filenames
from preshuffle.dataset.index import first_steps
from preshuffle.dataset.open import StoredDataset
from preshuffle.errors import UsageError
from preshuffle.kernel.arrays import Ints, ints, sums_between
from preshuffle.order import millionths
from preshuffle.order.millionths import Lengths
from preshuffle.outputs.scanning import scan
from preshuffle.report import summary as report
from preshuffle.report.lengths import lengths_in
from preshuffle.report.tokens import unit_of
from preshuffle.report.words import figure

_SHOWN = 40


class UntilStep:
    """Steps count through the stored epochs, and an example counts each time that it comes."""

    def __init__(self, stored: StoredDataset, split: str, step: int) -> None:
        stored.check_split(split)
        stored.check_tables(filenames.COUNTS)
        self._stored, self._split, self._step = stored, split, step
        self._epochs, manifest = stored.manifest.splits[split].epochs, stored.manifest
        if step > (last := manifest.splits[split].steps):
            raise UsageError(
                f"--until-step {step} is past the end of {split!r}, which has {last:,} steps in "
                f"its stored epochs.\nGive at most {last}, counted from this dataset's own start."
            )
        is_in_run = manifest.inputs.continued and split == "train"
        self._run = {"run_step": manifest.inputs.first_step + step} if is_in_run else {}
        self._sequences = sequences = stored.order_of(split).sequences
        names = ["examples", "tokens"] if sequences.measured else ["examples"]
        names = ["rows", "pieces", "tokens"] if sequences.pack else names
        whole, rest = np.zeros((2, len(names), manifest.classes), np.int64)
        for classes, *amounts in self._amounts():
            for number, amount in enumerate(amounts):
                for sums, part in zip((whole, rest), millionths.parts_of(amount), strict=True):
                    np.add.at(sums[number], classes, part)
        self._counts = pa.table(list(map(millionths.joined, whole, rest)), names)
        self._totals = {x: millionths.add_lengths(self._counts[x]) for x in names}

    def print_json(self) -> None:
        place = {"split": self._split, "until_step": self._step, **self._run}
        names = self._stored.class_names.to_pylist()
        classes = dict(zip(names, self._counts.to_pylist(), strict=True))
        print(json.dumps({"ok": True, **place, **self._totals, "class_counts": classes}, indent=2))

    def print(self) -> None:
        run = "".join(f", which is step {step:,} of the run" for step in self._run.values())
        print(f"Before step {self._step:,} of {self._split!r}{run}:")
        names, totals = self._counts.column_names, list(self._totals.values())
        rows = report.class_rows(self._stored.class_names, self._counts, _SHOWN, names)
        cells = [
            [row.name, *map(figure, row.counts), f"{row.counts[-1] / (totals[-1] or 1):.1%}"]
            for row in [*rows, report.ClassRow(None, "(all)", totals)]
        ]
        names = [unit_of(self._stored.manifest.inputs) if x == "tokens" else x for x in names]
        report.print_table(["class", *names, f"of {names[-1]}"], cells)

    def _amounts(self) -> Iterator[list[Lengths]]:
        """Classes, and what to add to each column for them. Only the shards tell the pieces."""
        stored, steps = self._stored, self._step
        for number, epoch in enumerate(self._epochs):
            if steps <= 0:
                return
            if steps >= epoch.steps and not self._sequences.pack:
                counts = stored.counts(self._split, number)
                names = ["written", "tokens"] if self._sequences.measured else ["written"]
                yield [ints(counts["class"]), *(np.asarray(counts[name]) for name in names)]
            elif not self._sequences.measured:
                for rows in first_steps(stored, epoch.shards, steps):
                    yield [classes := rows.classes(), np.ones_like(classes)]
            else:
                for block in scan(stored, epoch):
                    if wanted := int(np.searchsorted(block.steps, steps)):
                        yield self._measured(block.classes[:wanted], block.payloads[:wanted])
                    if wanted < len(block.steps):
                        break
            steps -= epoch.steps

    def _measured(self, classes: Ints, payloads: pa.Array) -> list[Lengths]:
        lengths, bounds = lengths_in(self._stored, payloads)
        if not self._sequences.pack:
            return [classes, np.ones_like(classes), lengths]
        return [classes, np.ones_like(classes), np.diff(bounds), sums_between(lengths, bounds)]
