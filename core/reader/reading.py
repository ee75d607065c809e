"""One rank's pass over a split, in blocks of batches."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from preshuffle.arrays import Ints, bounds_of, slices_within
from preshuffle.reader.batch import Batch, place
from preshuffle.reader.fetch import fetcher_for
from preshuffle.reader.parser import Parser
from preshuffle.reader.route import Route
from preshuffle.reader.schedule import Schedule, Stint
from preshuffle.reader.snapshot import Snapshot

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

    def __init__(self, snapshot: Snapshot, split: str, schedule: Schedule) -> None:
        self.schedule = schedule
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

    def batches(self, parser: Parser, worker: int = 0, workers: int = 1) -> Iterator[Batch]:
        pure = self._options.batching == "pure"
        names = self._snapshot.class_names if pure else None
        for block in _one_ahead(self.blocks(worker, workers)):
            bounds, classes = block.bounds.tolist(), block.classes.tolist()
            for i, step in enumerate(block.steps.tolist()):
                name = None if names is None else names[classes[i]].as_py()
                records = block.records[bounds[i] : bounds[i + 1]]
                yield Batch(block.epoch, step, name, records, parser)

    def blocks(self, worker: int = 0, workers: int = 1, skip: int = 0) -> Iterator[Block]:
        """One worker's batches, after the first `skip` of them."""
        size = LOCAL_BLOCK_BYTES if self._snapshot.storage.local else REMOTE_BLOCK_BYTES
        for epoch, steps in self.schedule.stints(worker, workers):
            if skip < len(steps):
                yield from self._read(Stint(epoch, steps[skip:]), size)
            skip = max(skip - len(steps), 0)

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


def _one_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Reads each block in a thread, while the one before it is in use."""
    pool = ThreadPoolExecutor(1, "preshuffle-reader")
    try:
        coming = pool.submit(next, blocks, None)
        while block := coming.result():
            coming = pool.submit(next, blocks, None)
            yield block
    finally:
        pool.shutdown(wait=False)
