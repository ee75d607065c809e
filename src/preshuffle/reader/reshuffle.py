"""A new order for the batches of a stored epoch, which still honours the build's options.

The shards are shuffled and taken in sections, and the batches are shuffled within each section.
An epoch of up to SECTION_STEPS steps is one section, so every order is equally likely. A longer one
has several, which bounds memory. Never change these constants: a saved run would resume in another
order.
"""

from dataclasses import dataclass

import numpy as np

from preshuffle.dataset.index import BatchLocations
from preshuffle.dataset.manifest import EpochInfo
from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.hashing import derive
from preshuffle.kernel.permutation import permute
from preshuffle.options import OrderOptions
from preshuffle.order.batching import batching_named
from preshuffle.outputs import OutputFormat

SECTION_STEPS = 1 << 20


@dataclass(frozen=True)
class Reshuffle:
    options: OrderOptions  # Of the split.
    output: OutputFormat
    stored: EpochInfo
    key: int

    @staticmethod
    def is_possible(options: OrderOptions) -> bool:
        """Under --no-shuffle, a batch can move only if it is pure and --order is random."""
        return not options.no_shuffle or (options.batching, options.order) == ("pure", "random")

    def sections(self) -> list[list[int]]:
        """The numbers of the shards in each section."""
        count, options = len(self.stored.shards), self.options
        numbers = list(range(count))
        if options.order == "random" and not options.no_shuffle:
            moving = count - self._ends_short
            numbers[:moving] = _permutation(moving, derive(self.key, "shards")).tolist()
        fitting = count
        if self.stored.steps > SECTION_STEPS:
            fitting = max(SECTION_STEPS // max(shard.steps for shard in self.stored.shards), 1)
        fitting = min(fitting, self.output.shards_at_once or fitting)
        sections = -(-count // fitting)
        cuts = [count * i // sections for i in range(sections + 1)]
        return [numbers[cuts[i] : cuts[i + 1]] for i in range(sections)]

    def shuffle(self, batches: BatchLocations, section: int) -> BatchLocations:
        """Reorders the batches of a section, which come in the order of its shards."""
        options, mixed = self.options, _permutation(len(batches), derive(self.key, section))
        windows = batches["offset"] // (self.output.seek_window or 1 << 62)
        # A batch changes places only with one that is equal to it in all of these.
        traits = [windows]
        if options.order != "random":
            traits += [batches["classes"], batches["examples"]]
        elif self._ends_short:
            traits += [batches["examples"]]
        order = np.empty_like(mixed)
        order[np.lexsort(traits)] = mixed[np.lexsort([trait[mixed] for trait in traits])]
        if self.output.windows_move and options.order == "random" and not options.no_shuffle:
            ranks = _permutation(int(windows[-1]) + 1, derive(self.key, section, "windows"))
            if self._ends_short:
                ranks[-1] = len(ranks)
            order = order[np.argsort(ranks[windows], kind="stable")]
        if options.no_shuffle:  # Each class fills its new places in its stored order.
            places = np.argsort(batches["classes"][order], kind="stable")
            order[places] = np.argsort(batches["classes"], kind="stable")
        return batches[order]

    @property
    def _ends_short(self) -> bool:
        """Whether the epoch ends with a short batch, which must stay last."""
        short = self.stored.written < self.stored.steps * self.options.batch_size
        return short and batching_named(self.options.batching).short_batch_is_last


def _permutation(size: int, key: int) -> Ints:
    return permute(np.arange(size), size, key) if size else np.arange(0)
