"""Reads the dataset that a build continues, as *claims* on values.

A claim says that `count` examples with a value were seen, were in `train` but not yet seen, or were
held out. The column `split` tells which.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from preshuffle.dataset import history
from preshuffle.dataset.checksum import measure
from preshuffle.dataset.manifest import FileInfo, Manifest, Shard
from preshuffle.dataset.open import StoredDataset, open_dataset
from preshuffle.formats.limits import Limits
from preshuffle.kernel.arrays import Hashes, ints
from preshuffle.kernel.hashing import derive, hash_texts
from preshuffle.matching.sightings import Routes, sightings_of, to_parts
from preshuffle.matching.stored_items import items_in
from preshuffle.options import Options
from preshuffle.options.memory import Budget
from preshuffle.records.block import joined_up_to, with_columns, without
from preshuffle.records.hops import Addressed
from preshuffle.records.marks import (
    KEPT,
    KEPT_CODE,
    SEEN,
    SEEN_CODE,
    TRAIN_CODE,
    codes_of,
    names_in,
    splits_named,
)

_HISTORY_ROW_BYTES = 16


class Evidence(enum.IntEnum):
    SHARD = 0
    HISTORY = 1
    ABSENT = 2  # From the history, and the earlier input had no such example either.


class Task(NamedTuple):
    """A file to read: a shard of this split, or else a part of the history."""

    number: int
    file: FileInfo
    split: str | None = None
    seen_steps: int = 0


@dataclass(frozen=True)
class Past:
    root: str
    folder: str
    manifest: Manifest
    at_step: int
    keeps_train: bool  # Whether its unseen examples stay in `train`, and so must be known too.

    @classmethod
    def of(cls, options: Options) -> Self:
        assert options.continue_from and options.at_step is not None
        old = open_dataset(options.continue_from)
        # Other shares need unseen examples to draw from.
        keeps_train = len(old.manifest.splits) > 1 and old.options.split == options.split
        return cls(old.root, old.folder, old.manifest, options.at_step, keeps_train)

    @cached_property
    def stored(self) -> StoredDataset:
        return StoredDataset(self.root, self.folder, self.manifest)

    def tasks(self) -> list[Task]:
        files = [(x, None, 0) for x in history.files_of(self.manifest).values()]
        return [Task(number, *each) for number, each in enumerate([*files, *self._shards()])]

    def rows(self) -> int:
        """About how many claims there are."""
        inputs, files = self.manifest.inputs, [task.file for task in self.tasks()]
        examples = sum(sum(source.examples.values()) for source in inputs.sources)
        pieces = examples / inputs.examples + 1 if self.stored.options.pack else 1
        stored = sum(file.examples for file in files if isinstance(file, Shard))
        listed = sum(file.size for file in files if not isinstance(file, Shard))
        return int(stored * pieces) + listed // _HISTORY_ROW_BYTES

    def claims(self, task: Task, routes: Routes, budget: Budget) -> Iterator[Addressed]:
        """Yields about a block's rows at a time."""
        limit = budget.block_rows
        if isinstance(task.file, Shard):
            found = map(_counted, joined_up_to(self._items(task, task.file, budget), limit))
        else:
            rows = history.read_part(self.stored, task.file)
            if not self.keeps_train:
                rows = rows.filter(ints(rows["count"]) > 0)
            found = map(_listed, (rows[at : at + limit] for at in range(0, len(rows), limit)))
        for number, claims in enumerate(found):
            yield to_parts(derive(task.number, number), claims, routes)

    def _shards(self) -> Iterator[tuple[Shard, str, int]]:
        """Those that can tell something, each with its split and the number of its seen steps."""
        for split, info in self.manifest.splits.items():
            left = self.at_step if split == "train" else 0
            wants_rest = self.keeps_train or split != "train"
            for epoch in info.epochs:
                for shard in epoch.shards:
                    if left > 0 or wants_rest:
                        yield shard, split, left
                    left -= shard.steps
                wants_rest &= epoch.dropped > 0  # Or else the later epochs have no other examples.

    @cached_property
    def _class_hashes(self) -> Hashes:
        return hash_texts(self.stored.class_names)

    def _items(self, task: Task, shard: Shard, budget: Budget) -> Iterator[pa.RecordBatch]:
        found = self.stored.use(shard, lambda _: measure(self.stored.folder, shard.name))
        if found.crc32c != shard.crc32c:
            raise self.stored.damaged(shard, "it does not match its checksum")
        names = [KEPT, SEEN] if task.split == "train" else [str(task.split)]
        limits = Limits(budget.block_bytes // 2, budget.block_rows)  # Its prints take room too.
        for items in items_in(self.stored, shard, 0, self._class_hashes, limits):
            is_seen = ints(items["step"]) < task.seen_steps
            claims = with_columns(
                items.select(history.KEY), split=splits_named(ints(is_seen), names)
            )
            if task.split == "train" and not (self.keeps_train or is_seen.all()):
                yield from filter(len, [claims.filter(is_seen)])
                return
            yield claims


def _counted(items: pa.RecordBatch) -> pa.RecordBatch:
    rows = without(sightings_of(items)[1], "start")
    return with_columns(rows, evidence=np.full(len(rows), Evidence.SHARD, np.int8))


def _listed(rows: pa.RecordBatch) -> pa.RecordBatch:
    names, counts = names_in(rows["split"]), ints(rows["count"])
    codes = codes_of(rows["split"], names)
    codes = np.where(codes == TRAIN_CODE, np.where(counts, SEEN_CODE, KEPT_CODE), codes)
    return with_columns(
        rows.select(history.KEY),
        split=splits_named(codes, names),
        count=counts.clip(max=np.iinfo(np.int32).max).astype(np.int32),
        evidence=np.where(rows["copies"], Evidence.HISTORY, Evidence.ABSENT).astype(np.int8),
    )
