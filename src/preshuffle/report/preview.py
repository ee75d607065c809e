"""The little that has to be read of a stored split in order to picture it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from preshuffle.dataset import filenames
from preshuffle.dataset.checksum import measure
from preshuffle.dataset.index import read_index
from preshuffle.dataset.manifest import EpochInfo, FileInfo
from preshuffle.dataset.open import StoredDataset
from preshuffle.errors import DataError, UsageError, listing, suggestion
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
        splits = stored.manifest.splits
        if split is not None and split not in splits:
            raise UsageError(
                f"The dataset has no split {split!r}.\n"
                f"{suggestion(split, splits)}The splits are {listing(splits)}."
            )
        for file in stored.manifest.files:
            if file.name in _PICTURED:
                _check(stored, file)
        return cls(stored, split or next(iter(splits)))

    @property
    def epoch(self) -> EpochInfo:
        return self.stored.manifest.splits[self.split].epochs[0]

    @property
    def batch_size(self) -> int:
        return self.stored.options.batch_size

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
        """The class of each example in each of the first batches, or in fewer if they are huge."""
        steps = min(steps, max((1 << 22) // self.batch_size, 1))
        batches: list[Ints] = []
        for shard in self.epoch.shards:
            _check(self.stored, shard.index)
            for some in read_index(self.stored.path(shard.index.name)):
                ends = np.cumsum(some.sizes[: steps - len(batches)])
                batches += np.split(some.classes, ends)[:-1]
                if len(batches) == steps:
                    return batches
        return batches


def _check(stored: StoredDataset, file: FileInfo) -> None:
    try:
        problem = "" if measure(stored.folder, file.name).crc32c == file.crc32c else "damaged"
    except FileNotFoundError:
        problem = "missing"
    if problem:
        raise DataError(
            f"{stored.path(file.name)} is {problem}.\n"
            "Restore it from a copy, or build the dataset again with --overwrite."
        )
