"""A new order for the batches of a stored epoch, which keeps what the stored order promised.

The shards are shuffled and taken in sections, and the batches are shuffled within each section.
Up to SECTION_STEPS steps an epoch is one section, so its order is uniform; beyond, memory stays
bounded. The constants here are part of the order: with others, a run would not resume.
"""

from dataclasses import dataclass

import numpy as np

from preshuffle.dataset.locations import Locations
from preshuffle.dataset.manifest import EpochInfo
from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.hashing import derive
from preshuffle.kernel.permutation import permute
from preshuffle.options import OrderOptions
from preshuffle.outputs import OutputFormat

SECTION_STEPS = 1 << 20


@dataclass(frozen=True)
class Reordering:
    options: OrderOptions  # Of the split.
    output: OutputFormat
    stored: EpochInfo
    key: int

    @staticmethod
    def is_possible(options: OrderOptions) -> bool:
        """Under --no-shuffle only pure batches in random order can move: past other classes."""
        return not options.no_shuffle or (options.batching, options.order) == ("pure", "random")

    def sections(self) -> list[list[int]]:
        """The numbers of the shards, in groups."""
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

    def shuffle(self, batches: Locations, section: int) -> Locations:
        """Reorders the batches of a section, given shard after shard."""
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
        if options.no_shuffle:  # The classes have new places, which each fills in its old order.
            places = np.argsort(batches["classes"][order], kind="stable")
            order[places] = np.argsort(batches["classes"], kind="stable")
        return batches[order]

    @property
    def _ends_short(self) -> bool:
        """Whether there is a short batch that is promised to come last."""
        short = self.stored.written < self.stored.steps * self.options.batch_size
        return short and self.options.batching in ("mixed", "stratified")


def _permutation(size: int, key: int) -> Ints:
    return permute(np.arange(size), size, key) if size else np.arange(0)
