"""The tables and samples of one split that `inspect` draws its pictures from."""

import numpy as np

from preshuffle.dataset import filenames
from preshuffle.dataset.index import first_steps
from preshuffle.dataset.open import StoredDataset
from preshuffle.errors import UsageError
from preshuffle.kernel.arrays import Ints, ints
from preshuffle.report.palette import Palette
from preshuffle.writing.samples import chosen

_PICTURED = (filenames.CLASSES, filenames.COUNTS, filenames.INPUT_SAMPLE, filenames.OUTPUT_SAMPLE)


class Preview:
    """A stored epoch of a split, by default of the first one."""

    def __init__(self, stored: StoredDataset, split: str | None = None, epoch: int = 0) -> None:
        split = next(iter(stored.manifest.splits)) if split is None else split
        stored.check_split(split)
        stored.check_tables(*_PICTURED)
        self.stored, self.split, self.options = stored, split, stored.order_of(split)
        if epoch >= len(epochs := stored.manifest.splits[split].epochs):
            raise UsageError(
                f"The last stored epoch of {split!r} is {len(epochs) - 1}, and the reader makes "
                f"epoch {epoch} from a stored one.\nGive --epoch {epoch % len(epochs)}."
            )
        self.number, self.epoch, self.counts = epoch, epochs[epoch], stored.counts(split, epoch)
        self.palette = Palette.of(stored.class_names, ints(self.counts["found"]))
        # Samples of the input and of epoch 0, each in its own order.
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
        for some in first_steps(self.stored, self.epoch.shards, steps):
            batches += np.split(some.classes(), np.cumsum(some.sizes))[:-1]
        return batches

    def sampled_classes(self) -> Ints:
        """Of a sample of the epoch, in order. Only epoch 0 has a stored one."""
        if not self.number:
            return ints(self.after["class"])
        parts, first = [], 0
        for some in first_steps(self.stored, self.epoch.shards, self.epoch.steps):
            ids = np.arange(first, first := first + int(some.sizes.sum()))
            parts.append(some.classes()[chosen(ids, self.epoch.written)])
        return np.concatenate(parts)
