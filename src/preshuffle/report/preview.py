"""The tables and samples of one split that `inspect` draws its pictures from."""

import numpy as np

from preshuffle.dataset import filenames
from preshuffle.dataset.index import read_index
from preshuffle.dataset.open import StoredDataset
from preshuffle.kernel.arrays import Ints, ints
from preshuffle.report.palette import Palette

_PICTURED = (filenames.CLASSES, filenames.COUNTS, filenames.INPUT_SAMPLE, filenames.OUTPUT_SAMPLE)


class Preview:
    """The first epoch of a split, by default of the first one."""

    def __init__(self, stored: StoredDataset, split: str | None = None) -> None:
        split = next(iter(stored.manifest.splits)) if split is None else split
        stored.check_split(split)
        for file in stored.manifest.files:
            if file.name in _PICTURED:
                stored.read(file)  # Raises if it is missing or damaged.
        self.stored, self.split, self.options = stored, split, stored.order_of(split)
        self.epoch = stored.manifest.splits[split].epochs[0]
        self.counts = stored.counts(split, 0)
        self.palette = Palette.of(stored.class_names, ints(self.counts["found"]))
        # Samples of the input and of the epoch, each in its own order.
        self.before = stored.table(filenames.INPUT_SAMPLE, split=split)
        self.after = stored.table(filenames.OUTPUT_SAMPLE, split=split)

    @property
    def batch_size(self) -> int:
        """Under --batch-tokens, the mean."""
        if self.options.sequences.batch_tokens:
            return -(-self.epoch.written // self.epoch.steps)
        return self.options.batch_size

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
