"""Finds where the batch of each step of an epoch is stored."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from preshuffle.dataset.index import LOCATION, BatchLocations, IndexRows, read_index
from preshuffle.dataset.open import StoredDataset
from preshuffle.kernel.arrays import Ints, bounds_of, ranks_in_runs, starts_of
from preshuffle.kernel.decode import Array
from preshuffle.kernel.hashing import derive, keyed
from preshuffle.outputs import output_of
from preshuffle.reader.reshuffle import Reshuffle


class EpochOrder:
    """An epoch's batches in their stored order, or in a new one if the epoch is read again.

    Only the indexes of the current *section* are in memory. In the stored order, a section is one
    shard. In a new order, it is the shards whose batches are shuffled together. For a reader that
    jumps about, earlier sections stay too, while they hold no more than `kept_steps` steps.
    """

    def __init__(
        self,
        dataset: StoredDataset,
        split: str,
        epoch: int,
        *,
        reshuffle: bool,
        kept_steps: int = 0,
    ) -> None:
        epochs = dataset.manifest.splits[split].epochs
        self.stored = epochs[epoch % len(epochs)]
        self._dataset, self._options = dataset, dataset.order_of(split)
        self.output = output_of(dataset.output_options)
        self._classes: dict[int, Array] = {}  # Of each example, in shards of the kept sections.
        self._reshuffle: Reshuffle | None = None
        self._sections = [[number] for number in range(len(self.stored.shards))]
        if reshuffle and epoch >= len(epochs) and Reshuffle.is_possible(self._options):
            key = derive("reshuffle", self._options.seed, split, epoch)
            self._reshuffle = Reshuffle(self._options, self.output, self.stored, key)
            self._sections = self._reshuffle.sections()
        sizes = [sum(self.stored.shards[i].steps for i in shards) for shards in self._sections]
        self._bounds = bounds_of(np.array(sizes))
        self._kept: dict[int, BatchLocations] = {}  # By the section's number.
        self._most_kept = max(kept_steps // max(sizes), 1)

    def locate(self, runs: Iterable[Ints]) -> Iterator[tuple[Ints, BatchLocations]]:
        """Yields the steps by section, with their batches. Past the end, the epoch starts over."""
        for steps in runs:
            places = steps % self.stored.steps
            numbers = np.searchsorted(self._bounds, places, side="right") - 1
            cuts = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1)).tolist()
            for a, b in itertools.pairwise(cuts):
                number = int(numbers[a])
                yield steps[a:b], self._section(number)[places[a:b] - self._bounds[number]]

    def classes_in(self, batches: BatchLocations) -> Ints:
        """The class of each example in some of the batches that `locate` has just yielded."""
        shards = sorted(set(batches["shard"].tolist()) - self._classes.keys())
        indexes = [self.stored.shards[number].index for number in shards]
        found = self._dataset.storage.each(self._dataset.read, indexes)
        self._classes.update(zip(shards, map(_example_classes, found), strict=True))
        places = batches[["shard", "first", "examples"]].tolist()
        parts = [self._classes[shard][first : first + count] for shard, first, count in places]
        return np.concatenate(parts, dtype=np.int64)

    def _section(self, number: int) -> BatchLocations:
        if number not in self._kept:
            if len(self._kept) == self._most_kept:
                self._kept.clear()
                self._classes.clear()
            self._kept[number] = self._read_section(number)
        return self._kept[number]

    def _read_section(self, number: int) -> BatchLocations:
        batches = np.concatenate(self._dataset.storage.each(self._shard, self._sections[number]))
        return self._reshuffle.shuffle(batches, number) if self._reshuffle else batches

    def _shard(self, number: int) -> BatchLocations:
        shard, options = self.stored.shards[number], self._options
        pure = options.batching == "pure"
        with_classes = pure or bool(self._reshuffle and options.order != "random")
        parts = []
        for rows in read_index(self._dataset.read(shard.index), with_classes=with_classes):
            parts.append(part := np.zeros(len(rows.sizes), LOCATION))
            part["offset"], part["examples"] = rows.offsets, rows.sizes
            if with_classes:
                part["classes"] = rows.listed if pure else _class_hashes(rows)
        batches = np.concatenate(parts)
        batches["shard"], batches["first"] = number, starts_of(batches["examples"].astype(np.int64))
        if (len(batches), batches["examples"].sum()) != (shard.steps, shard.examples):
            raise self._dataset.damaged(shard.index, "it disagrees with the manifest")
        bounds = self.output.byte_bounds(batches["offset"], shard)
        batches["offset"], batches["length"] = bounds[:-1], np.diff(bounds)
        return batches


def _example_classes(index: bytes) -> Array:
    """The class of each example in a shard, in the narrowest type that holds them."""
    parts = (r.classes().astype(np.min_scalar_type(r.listed.max())) for r in read_index(index))
    return np.concatenate(list(parts))


def _class_hashes(rows: IndexRows) -> Array:
    """A hash of each batch's sequence of classes."""
    starts, seats = starts_of(rows.lengths), ranks_in_runs(rows.lengths)
    return np.add.reduceat(keyed(0, seats << 32 | rows.listed), starts)
