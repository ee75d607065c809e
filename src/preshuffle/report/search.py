"""`inspect --find`: the steps that hold an example with some value."""

import itertools
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from preshuffle.dataset.open import StoredDataset
from preshuffle.dataset.origins import origins_of
from preshuffle.errors import UsageError
from preshuffle.kernel.arrays import Ints, bounds_of
from preshuffle.outputs import output_of
from preshuffle.outputs.scanning import Scanned, scan
from preshuffle.records.rows.to_python import key_of
from preshuffle.report.lengths import lengths_in
from preshuffle.report.summary import print_table
from preshuffle.report.value_matcher import ValueMatcher
from preshuffle.report.words import count, printable, shorten

_SHOWN = 20


class Search:
    """A *hit* is an example that has the value or, in packed rows, such a piece."""

    def __init__(self, stored: StoredDataset, split: str | None, question: str) -> None:
        if split is not None:
            stored.check_split(split)
        name, equals, text = question.partition("=")
        if not equals:
            raise UsageError(f"--find {question!r} has no '='.\nGive a feature and a value: id=7.")
        self._stored, self._name, self._question = stored, name, question
        self._splits = list(stored.manifest.splits) if split is None else [split]
        payloads = output_of(stored.output_options).payloads.name
        self._matcher = ValueMatcher(stored.manifest.inputs, payloads, name, text)
        self._epochs: list[dict[str, Any]] = []  # A summary of each that has hits so far.

    def print_json(self) -> None:
        # The hits wait in a file, as there may be any number, and an error may still come.
        with tempfile.TemporaryFile("w+") as hits:
            with self._stored.unchanged():
                for number, hit in enumerate(itertools.chain.from_iterable(self._blocks_of_hits())):
                    hit["origin"] = hit["origin"] and hit["origin"]._asdict()
                    hits.write(f"{',' if number else ''}\n    {json.dumps(hit)}")
            head = {"ok": True, "found": self._found, "epochs": self._epochs}
            print(json.dumps(head, indent=2).removesuffix("\n}"), end=',\n  "hits": [')
            hits.seek(0)
            shutil.copyfileobj(hits, sys.stdout)
            print("\n  ]\n}")

    def print(self) -> None:
        shown: list[dict[str, Any]] = []
        with self._stored.unchanged():
            for hits in self._blocks_of_hits():
                shown += itertools.islice(hits, _SHOWN - len(shown))
        splits = dict.fromkeys(epoch["split"] for epoch in self._epochs) or self._splits
        asked = f"{shorten(self._question, 80)} in {', '.join(map(repr, splits))}"
        if not shown:
            print(f"No example has {asked}.")
            return
        print(f"Found {asked}: {count(self._found, 'time')}.\n")
        for hit in shown:
            words = [
                f"{key} {hit[key]:,}" for key in ("epoch", "step", "seat", "piece") if key in hit
            ]
            counted = f"step {hit['total_step']:,} through the epochs"
            counted += f", {hit['run_step']:,} of the run" if "run_step" in hit else ""
            source = f"  from {printable(str(hit['origin']))}" if hit["origin"] else ""
            print(f" {hit['split']}, {', '.join(words)} ({counted}){source}")
        if self._found > _SHOWN:
            print(f" ... and {self._found - _SHOWN:,} more, which --json lists.")
            rows = ([x["split"], *(f"{n:,}" for n in list(x.values())[1:])] for x in self._epochs)
            print_table([key.replace("_", " ") for key in self._epochs[0]], rows)

    @property
    def _found(self) -> int:
        return sum(epoch["found"] for epoch in self._epochs)

    def _blocks_of_hits(self) -> Iterator[Iterator[dict[str, Any]]]:
        """Hits are counted by the block, and described only if they are asked for."""
        manifest = self._stored.manifest
        for split in self._splits:
            starts = {"total_step": 0}
            if manifest.inputs.continued and split == "train":
                starts["run_step"] = manifest.inputs.first_step
            for number, epoch in enumerate(manifest.splits[split].epochs):
                place, found = {"split": split, "epoch": number}, 0
                for block in scan(self._stored, epoch):
                    rows, pieces = self._matches(block)
                    if len(rows):
                        first, last = block.steps[rows[[0, -1]]].tolist()
                        if not found:
                            self._epochs.append(place | {"found": 0, "first_step": first})
                        found += len(rows)
                        self._epochs[-1].update(found=found, last_step=last)
                        yield self._described(place, starts, block, rows, pieces)
                starts = {key: step + epoch.steps for key, step in starts.items()}

    def _matches(self, block: Scanned) -> tuple[Ints, Ints]:
        """The rows that match, in order, and their pieces. Without --pack, those are 0."""
        rows, items = self._matcher.places(block.payloads)
        pack = self._stored.options.pack
        if len(rows) and key_of(self._name, pack or ()):  # The items are tokens.
            lengths, bounds = lengths_in(self._stored, block.payloads)
            firsts, starts = bounds[rows], bounds_of(lengths)
            items = np.searchsorted(starts, starts[firsts] + items, side="right") - 1 - firsts
        return np.divmod(np.unique(rows << 32 | (items if pack else 0)), 1 << 32)

    def _described(
        self,
        place: dict[str, Any],
        starts: dict[str, int],
        block: Scanned,
        rows: Ints,
        pieces: Ints,
    ) -> Iterator[dict[str, Any]]:
        stored, first, is_packed = self._stored, int(rows[0]), bool(self._stored.options.pack)
        origins = []
        if block.shard.origins:
            origins = origins_of(stored, block.shard, block.first + first, rows[-1] + 1 - first)
        for row, piece in zip(rows.tolist(), pieces.tolist(), strict=True):
            step, origin = int(block.steps[row]), origins[row - first] if origins else None
            yield {
                **place,
                "step": step,
                "seat": int(block.seats[row]),
                **({"piece": piece} if is_packed else {}),
                **{key: start + step for key, start in starts.items()},
                "class": stored.class_names[block.classes[row]].as_py(),
                "origin": origin[piece] if origin and is_packed else origin,
            }
