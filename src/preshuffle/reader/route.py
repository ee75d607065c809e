"""The stored batch that each step of an epoch gets."""

from collections.abc import Iterator

import numpy as np

from preshuffle.dataset.locations import Locations, example_classes, locate
from preshuffle.dataset.snapshot import Snapshot
from preshuffle.kernel.arrays import Ints, bounds_of
from preshuffle.kernel.hashing import derive
from preshuffle.outputs import output_of
from preshuffle.reader.columns import Array
from preshuffle.reader.reorder import Reordering


class Route:
    """Reads the indexes of only those shards that the steps lead to, a section at a time."""

    def __init__(self, snapshot: Snapshot, split: str, epoch: int, *, reshuffle: bool) -> None:
        epochs = snapshot.stored.manifest.splits[split].epochs
        self.stored = epochs[epoch % len(epochs)]
        self._snapshot, self._options = snapshot, snapshot.stored.order_of(split)
        self.output = output_of(snapshot.stored.output_options)
        self._classes: dict[int, Array] = {}  # Of each example, in shards of the current section.
        self._reordering: Reordering | None = None
        self._sections = [[number] for number in range(len(self.stored.shards))]
        if reshuffle and epoch >= len(epochs) and Reordering.is_possible(self._options):
            key = derive("reshuffle", self._options.seed, split, epoch)
            self._reordering = Reordering(self._options, self.output, self.stored, key)
            self._sections = self._reordering.sections()

    def follow(self, steps: range) -> Iterator[tuple[Ints, Locations]]:
        """Yields groups of steps with their batches. Past the end, the epoch starts over."""
        sizes = [sum(self.stored.shards[i].steps for i in shards) for shards in self._sections]
        bounds = bounds_of(np.array(sizes))
        while steps:
            place = steps[0] % self.stored.steps
            section = int(np.searchsorted(bounds, place, side="right")) - 1
            batches = self._section(section)[place - bounds[section] :: steps.step][: len(steps)]
            own, steps = steps[: len(batches)], steps[len(batches) :]
            yield np.arange(own.start, own.stop, own.step), batches

    def classes_in(self, batches: Locations) -> Ints:
        """The class of each example in some of the batches that `follow` has just yielded."""
        shards = sorted(set(batches["shard"].tolist()) - self._classes.keys())
        indexes = [self.stored.shards[number].index for number in shards]
        found = self._snapshot.storage.each(self._snapshot.read, indexes)
        self._classes.update(zip(shards, map(example_classes, found), strict=True))
        places = batches[["shard", "first", "examples"]].tolist()
        parts = [self._classes[shard][first : first + count] for shard, first, count in places]
        return np.concatenate(parts, dtype=np.int64)

    def _section(self, number: int) -> Locations:
        self._classes.clear()
        batches = np.concatenate(self._snapshot.storage.each(self._shard, self._sections[number]))
        return self._reordering.shuffle(batches, number) if self._reordering else batches

    def _shard(self, number: int) -> Locations:
        shard, options = self.stored.shards[number], self._options
        ordered = self._reordering and options.order != "random"
        classes = "name" if options.batching == "pure" else "hash" if ordered else None
        batches = locate(self._snapshot.read(shard.index), number, classes)
        if (len(batches), batches["examples"].sum()) != (shard.steps, shard.examples):
            raise self._snapshot.damaged(shard.index, "it disagrees with the manifest")
        bounds = self.output.byte_bounds(batches["offset"], shard)
        batches["offset"], batches["length"] = bounds[:-1], np.diff(bounds)
        return batches
