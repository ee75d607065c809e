"""One rank's pass over a split, in blocks of batches."""

import contextlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from preshuffle.dataset.snapshot import Snapshot
from preshuffle.kernel.arrays import Ints, bounds_of, slices_within
from preshuffle.reader.batch import Batch, place
from preshuffle.reader.parser import ExampleParser
from preshuffle.reader.route import Route
from preshuffle.reader.schedule import Schedule, Stint

# A local block should fit the processor's cache; a remote one should be worth its requests.
LOCAL_BLOCK_BYTES, REMOTE_BLOCK_BYTES = 2 << 20, 16 << 20
_RECORD_OVERHEAD = 64  # Python's, in bytes.


class ReadBlock(NamedTuple):
    """Batches that were read together. Batch i is `records[bounds[i] : bounds[i + 1]]`."""

    epoch: int
    steps: Ints
    classes: Ints  # Of each batch, if they are pure.
    bounds: Ints
    records: list[bytes]
    labels: Ints  # The class of each record, if the reading is `with_labels`.

    def where(self, row: int) -> str:
        number = int(np.searchsorted(self.bounds, row, side="right")) - 1
        return place(int(self.steps[number]), row - int(self.bounds[number]))


class Reading:
    """Holds no open file, so it can be sent to another process, and be read many times."""

    def __init__(
        self, snapshot: Snapshot, split: str, schedule: Schedule, *, with_labels: bool = False
    ) -> None:
        self.schedule, self._with_labels = schedule, with_labels
        self._snapshot, self._split = snapshot, split
        self._options = snapshot.stored.order_of(split)

    @property
    def batch_size(self) -> int | None:
        """The size of every batch, or None if the split has short ones."""
        size, split = self._options.batch_size, self._snapshot.stored.manifest.splits[self._split]
        return size if all(epoch.written == epoch.steps * size for epoch in split.epochs) else None

    def blocks(self, worker: int = 0, workers: int = 1, skip: int = 0) -> Iterator[ReadBlock]:
        """One worker's batches, after the first `skip` of them."""
        _keep_freed_memory()
        return _one_ahead(self._read(self.schedule.stints(worker, workers), skip))

    def batches_in(self, block: ReadBlock, parser: ExampleParser) -> Iterator[Batch]:
        names = self._snapshot.class_names if self._options.batching == "pure" else None
        bounds, classes = block.bounds.tolist(), block.classes.tolist()
        for i, step in enumerate(block.steps.tolist()):
            name = None if names is None else names[classes[i]].as_py()
            yield Batch(block.epoch, step, name, block.records[bounds[i] : bounds[i + 1]], parser)

    def _read(self, stints: Iterable[Stint], skip: int) -> Iterator[ReadBlock]:
        for epoch, steps in stints:
            if skip < len(steps):
                yield from self._read_epoch(epoch, steps[skip:])
            skip = max(skip - len(steps), 0)

    def _read_epoch(self, epoch: int, wanted: range) -> Iterator[ReadBlock]:
        size = LOCAL_BLOCK_BYTES if self._snapshot.storage.local else REMOTE_BLOCK_BYTES
        route = Route(self._snapshot, self._split, epoch, reshuffle=self.schedule.reshuffle)
        fetcher = route.output.fetcher(self._snapshot, route.stored.shards)
        with contextlib.closing(fetcher):
            for steps, batches in route.follow(wanted):
                weights = batches["length"] + _RECORD_OVERHEAD * batches["examples"]
                for part in slices_within(weights, size):
                    some = batches[part]
                    with self._snapshot.unchanged():
                        records = fetcher.fetch(some)
                    labels = route.classes_in(some) if self._with_labels else np.arange(0)
                    bounds = bounds_of(some["examples"])
                    yield ReadBlock(epoch, steps[part], some["classes"], bounds, records, labels)


def _keep_freed_memory() -> None:
    """Saves a page fault for every page of every block, which is a third of the time.

    glibc keeps freed memory up to twice the largest allocation that it has seen freed, within a
    limit of 32 MiB. These pages are never touched, so they cost nothing.
    """
    np.empty(31 << 20, np.uint8)


def _one_ahead(blocks: Iterator[ReadBlock]) -> Iterator[ReadBlock]:
    """Reads each block in a thread, while the one before it is in use."""
    pool = ThreadPoolExecutor(1, "preshuffle-reader")
    try:
        coming = pool.submit(next, blocks, None)
        while block := coming.result():
            coming = pool.submit(next, blocks, None)
            yield block
    finally:
        pool.shutdown(wait=False)
