"""Proves from the shards and the history that a continuation goes on where its run had stopped."""

import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from preshuffle.dataset import history
from preshuffle.dataset.index import read_index
from preshuffle.dataset.open import StoredDataset
from preshuffle.formats.limits import Limits
from preshuffle.kernel.arrays import Bools, Ints, ints, members, ranks_in_groups, sums_by
from preshuffle.kernel.hashing import hash_texts
from preshuffle.matching.sightings import PART_ROWS, grouped, numbers_of
from preshuffle.matching.stored_items import items_in
from preshuffle.records.block import (
    concat,
    joined_up_to,
    read_streams,
    with_columns,
    write_stream,
)
from preshuffle.records.marks import codes_of
from preshuffle.verify.order_checks import CheckFailed

_NEVER = np.iinfo(np.int64).max


class RunChecks:
    """Sorts the fingerprints of all the shards into the history's parts, in files in `folder`."""

    def __init__(self, stored: StoredDataset, folder: str) -> None:
        assert stored.manifest.inputs.continued
        self._stored, self._folder = stored, folder
        self._parts = max(stored.manifest.inputs.continued.history_parts, 1)
        self._splits, self._names = list(stored.manifest.splits), stored.class_names
        counts = stored.counts("train", 0)
        if "unseen" not in counts.column_names:
            raise CheckFailed("the table of counts does not say what is unseen")
        self._unseen = ints(counts["unseen_tokens" if stored.options.pack else "unseen"])
        self._used_up = self._steps_reaching(ints(counts["unseen"]))
        # One more lap shows every example, so the order of later steps can prove nothing.
        self._lapped = self._steps_reaching(ints(counts["unseen"]) + ints(counts["found"]))
        self._fresh = np.zeros_like(self._unseen)

    def run(self) -> None:
        class_hashes = hash_texts(self._names)
        for number, split in enumerate(self._splits):
            for shard, first_step in self._stored.manifest.splits[split].shards():
                items = items_in(self._stored, shard, first_step, class_hashes, Limits())
                for rows in joined_up_to(items, PART_ROWS):
                    self._spill(with_columns(rows, split=np.full(len(rows), number, np.int16)))
        files, options = history.files_of(self._stored.manifest), self._stored.options
        # On request, --unique-by leaves out an example that fits no batch, and repeats another.
        has_order = not (options.unique_by and self._stored.order_of("train").remainder == "drop")
        for part in range(self._parts):
            past = history.read_part(self._stored, files.get(part))
            early = []
            for rows in self._spilled(part):
                self._check_splits(past, rows)
                is_early = ints(rows["step"]) <= self._lapped[ints(rows["class_index"])]
                early.append(rows.filter(is_early & self._in_train(rows)))
            if has_order and any(map(len, early)):
                self._check_order(past, concat(early))
        if has_order and (short := (self._used_up < _NEVER) & (self._fresh < self._unseen)).any():
            name = self._names[int(short.argmax())].as_py()
            raise CheckFailed(f"the class {name!r} repeats before its unseen examples are used up")

    def _check_splits(self, past: pa.RecordBatch, rows: pa.RecordBatch) -> None:
        before, now = _numbered(past, rows, history.KEY[:2])
        was_train, in_train = codes_of(past["split"], ["train"]) == 0, self._in_train(rows)
        was_held, has_train = np.isin(now, before[~was_train]), np.isin(now, before[was_train])
        was_seen = np.isin(now, before[was_train & (ints(past["count"]) > 0)])
        self._refuse(rows, in_train & was_held & ~has_train, "an example that the run holds out")
        self._refuse(rows, ~in_train & was_seen & ~was_held, "an example that the run trained on")

    def _check_order(self, past: pa.RecordBatch, rows: pa.RecordBatch) -> None:
        """The rows are in the order of their steps."""
        past = past.filter(codes_of(past["split"], ["train"]) == 0)
        before, now = _numbered(past, rows, history.KEY)
        size, counts = len(before) + len(now), ints(past["count"])
        unseen, is_seen = np.ones(size, np.int64), np.zeros(size, bool)
        unseen[before], is_seen[before] = ints(past["copies"]) - counts, counts > 0
        turns, classes = ranks_in_groups(now, size), ints(rows["class_index"])
        is_fresh, steps_left = turns < unseen[now], self._used_up[classes] - ints(rows["step"])
        self._refuse(
            rows, ~is_fresh & (steps_left > 0), "a seen example, before the unseen ones are used up"
        )
        is_new = (turns == 0) & ~is_seen[now]
        self._refuse(
            rows,
            is_new & (steps_left < 0),
            "an unseen example, after its class has begun to repeat",
        )
        weights = ints(rows["weight"]) * (is_fresh & (steps_left >= 0))
        self._fresh += sums_by(classes, weights, len(self._names))

    def _in_train(self, rows: pa.RecordBatch) -> Bools:
        return np.asarray(ints(rows["split"]) == self._splits.index("train"))

    def _refuse(self, rows: pa.RecordBatch, is_wrong: Bools, held: str) -> None:
        if is_wrong.any():
            (row,) = rows.slice(is_wrong.argmax(), 1).to_pylist()
            raise CheckFailed(f"step {row['step']:,} of {self._splits[row['split']]!r} has {held}")

    def _steps_reaching(self, amounts: Ints) -> Ints:
        """The step of `train` with which each class has given so many examples."""
        given, reached = np.zeros_like(amounts), np.where(amounts, _NEVER, -1)
        for shard, step in self._stored.manifest.splits["train"].shards():
            for batches in read_index(self._stored.read(shard.index)):
                classes, steps = batches.classes(), np.arange(len(batches.sizes)) + step
                turns = given[classes] + ranks_in_groups(classes, len(amounts))
                is_last = turns + 1 == amounts[classes]
                reached[classes[is_last]] = steps.repeat(batches.sizes)[is_last]
                np.add.at(given, classes, 1)
                step += len(batches.sizes)
        return reached

    def _spill(self, rows: pa.RecordBatch) -> None:
        for part, some in members(history.part_of(np.asarray(rows["high"]), self._parts)):
            with open(os.path.join(self._folder, str(part)), "ab") as file:
                write_stream(file, rows.take(some))

    def _spilled(self, part: int) -> Iterator[pa.RecordBatch]:
        if os.path.exists(path := os.path.join(self._folder, str(part))):
            yield from joined_up_to(read_streams(path), PART_ROWS)


def _numbered(past: pa.RecordBatch, rows: pa.RecordBatch, by: tuple[str, ...]) -> list[Ints]:
    """A number for each row of the two, which is the same where these columns are."""
    columns = [np.concatenate([np.asarray(past[name]), np.asarray(rows[name])]) for name in by]
    return np.split(numbers_of(*grouped(columns)), [len(past)])
