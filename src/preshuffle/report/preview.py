"""The tables and samples of one split that `inspect` draws its pictures from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from preshuffle.dataset import filenames
from preshuffle.dataset.index import read_index
from preshuffle.dataset.manifest import EpochInfo
from preshuffle.dataset.open import StoredDataset
from preshuffle.kernel.arrays import Ints, ints
from preshuffle.report.palette import Palette

_PICTURED = (filenames.CLASSES, filenames.COUNTS, filenames.INPUT_SAMPLE, filenames.OUTPUT_SAMPLE)


@dataclass(frozen=True)
class Preview:
    """The first epoch of a split."""

    stored: StoredDataset
    split: str

    @classmethod
    def of(cls, stored: StoredDataset, split: str | None = None) -> "Preview":
        """Checks the split's name, and the tables that the pictures come from."""
        split = next(iter(stored.manifest.splits)) if split is None else split
        stored.check_split(split)
        for file in stored.manifest.files:
            if file.name in _PICTURED:
                stored.read(file)  # Raises if it is missing or damaged.
        return cls(stored, split)

    @property
    def epoch(self) -> EpochInfo:
        return self.stored.manifest.splits[self.split].epochs[0]

    @property
    def batch_size(self) -> int:
        return self.stored.order_of(self.split).batch_size

    @cached_property
    def counts(self) -> pa.Table:
        return self.stored.counts(self.split, 0)

    @cached_property
    def palette(self) -> Palette:
        return Palette.of(self.stored.class_names, ints(self.counts["found"]))

    @cached_property
    def before(self) -> pa.Table:
        """A sample of the input, in its order."""
        return self.stored.table(filenames.INPUT_SAMPLE, split=self.split)

    @cached_property
    def after(self) -> pa.Table:
        """A sample of the epoch, in its order."""
        return self.stored.table(filenames.OUTPUT_SAMPLE, split=self.split)

    def first_batches(self, steps: int) -> list[Ints]:
        """The classes of the examples in each of the first batches. Huge batches give fewer."""
        steps = min(steps, max((1 << 22) // self.batch_size, 1))
        batches: list[Ints] = []
        for shard in self.epoch.shards:
            for some in read_index(self.stored.read(shard.index)):
                ends = np.cumsum(some.sizes[: steps - len(batches)])
                batches += np.split(some.classes(), ends)[:-1]
                if len(batches) == steps:
                    return batches
        return batches
