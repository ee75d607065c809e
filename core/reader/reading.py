"""One rank's pass over a split, in blocks of batches."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from preshuffle.arrays import Ints, bounds_of, slices_within
from preshuffle.reader.batch import Batch, place
from preshuffle.reader.fetch import fetcher_for
from preshuffle.reader.parser import Parser
from preshuffle.reader.route import Route
from preshuffle.reader.schedule import Schedule, Stint
from preshuffle.reader.snapshot import Snapshot
from preshuffle.reader.threads import one_ahead
from preshuffle.storage import storage_of

# A local block should fit the processor's cache; a remote one should be worth its requests.
LOCAL_BLOCK_BYTES, REMOTE_BLOCK_BYTES = 2 << 20, 16 << 20
_RECORD_OVERHEAD = 64  # Python's, in bytes.


class Block(NamedTuple):
    """Batches that were read together. Batch i is `records[bounds[i] : bounds[i + 1]]`."""

    epoch: int
    steps: Ints
    classes: Ints  # Of each batch, if they are pure.
    bounds: Ints
    records: list[bytes]

    def where(self, row: int) -> str:
        number = int(np.searchsorted(self.bounds, row, side="right")) - 1
        return place(int(self.steps[number]), row - int(self.bounds[number]))


class Reading:
    """Holds no open file, so it can be sent to another process, and be read many times."""

    def __init__(self, snapshot: Snapshot, split: str, schedule: Schedule, parser: Parser) -> None:
        self.schedule, self.parser = schedule, parser
        self._snapshot, self._split = snapshot, split
        self._options = snapshot.stored.options.for_split(split)

    @property
    def batch_size(self) -> int | None:
        """The size of every batch, or None if the split has short ones."""
        size, epochs = (
            self._options.batch_size,
            self._snapshot.stored.manifest.splits[self._split].epochs,
        )
        return size if all(epoch.written == epoch.steps * size for epoch in epochs) else None

    def batches(self, worker: int = 0, workers: int = 1) -> Iterator[Batch]:
        pure = self._options.batching == "pure"
        names = self._snapshot.class_names if pure else None
        for block in self.blocks(worker, workers):
            bounds, classes = block.bounds.tolist(), block.classes.tolist()
            for i, step in enumerate(block.steps.tolist()):
                name = None if names is None else names[classes[i]].as_py()
                records = block.records[bounds[i] : bounds[i + 1]]
                yield Batch(block.epoch, step, name, records, self.parser)

    def blocks(self, worker: int = 0, workers: int = 1) -> Iterator[Block]:
        local = storage_of(self._snapshot.root).local
        size = LOCAL_BLOCK_BYTES if local else REMOTE_BLOCK_BYTES
        stints = self.schedule.stints(worker, workers)
        blocks = (block for stint in stints for block in self._read(stint, size))
        return blocks if local else one_ahead(blocks)

    def _read(self, stint: Stint, size: int) -> Iterator[Block]:
        route = Route(self._snapshot, self._split, stint.epoch, reshuffle=self.schedule.reshuffle)
        fetcher = fetcher_for(self._options)(self._snapshot, route.stored.shards)
        with contextlib.closing(fetcher):
            for steps, batches in route.follow(stint.steps):
                weights = batches["length"] + _RECORD_OVERHEAD * batches["examples"]
                for part in slices_within(weights, size):
                    some = batches[part]
                    with self._snapshot.unchanged():
                        records = fetcher.fetch(some)
                    bounds = bounds_of(some["examples"])
                    yield Block(stint.epoch, steps[part], some["classes"], bounds, records)
