"""Reads the batches that a request selects, in groups of a few megabytes."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from preshuffle.dataset.index import BatchLocations
from preshuffle.dataset.manifest import EarlierDataset, EpochInfo
from preshuffle.dataset.open import StoredDataset
from preshuffle.dataset.origins import origins_of
from preshuffle.errors import UsageError
from preshuffle.kernel.arrays import Ints, bounds_of, slices_within
from preshuffle.reader.batch import Batch, place
from preshuffle.reader.contents import CONTENTS, Contents
from preshuffle.reader.example_parser import ExampleParser
from preshuffle.reader.features import CLASS
from preshuffle.reader.open_epoch import OpenEpoch
from preshuffle.reader.ranks import is_default
from preshuffle.reader.request import ReadRequest
from preshuffle.reader.steps import Steps

# A local group should fit the processor's cache; a remote one should be worth its requests.
LOCAL_GROUP_BYTES, REMOTE_GROUP_BYTES = 2 << 20, 16 << 20
_RECORD_OVERHEAD = 64  # The bytes that Python adds to each record.


class BatchGroup(NamedTuple):
    """Batches that were read together. Batch i runs from `bounds[i]` to `bounds[i + 1]`."""

    epoch: int
    steps: Ints
    places: BatchLocations
    bounds: Ints
    contents: Contents
    labels: Ints  # The class of each record, if the label is "@class".

    def where(self, row: int) -> str:
        """Names a record for an error message."""
        number = int(np.searchsorted(self.bounds, row, side="right")) - 1
        return place(int(self.steps[number]), row - int(self.bounds[number]))


class BatchReader:
    """Holds no open file, so it can be sent to another process, and be read many times."""

    def __init__(
        self, dataset: StoredDataset, split: str, request: ReadRequest, parser: ExampleParser
    ) -> None:
        self.request, self.parser = request, parser
        self._dataset, self._split, self.options = dataset, split, dataset.order_of(split)
        # A missing or cut-off shard should stop a run at once, and not hours into it.
        dataset.check_sizes(split, request.epoch_numbers)
        left = 0 if request.split_batches else self.stored_epoch.steps % request.world_size
        if left and split != "train" and is_default(request.leftover):
            raise UsageError(
                f"{request.world_size} ranks would leave out the last {left} of the "
                f"{self.stored_epoch.steps:,} steps of {split!r}.\nTo evaluate on every example, "
                "pass leftover='repeat', and give no weight to the steps past the end. "
                "leftover='drop' accepts the loss."
            )

    def at_epoch(self, epoch: int) -> "BatchReader":
        return BatchReader(self._dataset, self._split, self.request.at_epoch(epoch), self.parser)

    def with_request(self, **changes: Any) -> "BatchReader":
        request = replace(self.request, **changes)
        return BatchReader(self._dataset, self._split, request, self.parser)

    @property
    def source(self) -> dict[str, str]:
        return {"id": self._dataset.id, "split": self._split}

    @property
    def earlier(self) -> list[EarlierDataset]:
        """The datasets that this split continues, the oldest first."""
        return self._dataset.manifest.inputs.earlier if self._split == "train" else []

    @property
    def stored_epoch(self) -> EpochInfo:
        """The one that the read begins with."""
        epochs = self._dataset.manifest.splits[self._split].epochs
        return epochs[self.request.epoch % len(epochs)]

    @property
    def batch_size(self) -> int | None:
        """The size of every batch, or None if the split has short ones."""
        size, split = self.options.batch_size, self._dataset.manifest.splits[self._split]
        if any(epoch.written != epoch.steps * size for epoch in split.epochs):
            return None
        return size // self.request.world_size if self.request.split_batches else size

    def batches(self, worker: int = 0, workers: int = 1) -> Iterator[Batch]:
        return (batch for group in self.groups(worker, workers) for batch in self.batches_in(group))

    def groups(self, worker: int = 0, workers: int = 1, taken: int = 0) -> Iterator[BatchGroup]:
        """One worker's batches, after the first `taken` of them."""
        return _one_ahead(self._read_and_close(worker, workers, taken))

    def open(self, kept_steps: int = 0) -> OpenEpoch:
        """What `read` keeps from one call to the next. The caller closes it."""
        _keep_freed_memory()
        return OpenEpoch(self._dataset, self._split, self.request.reshuffle, kept_steps)

    def read(
        self, opened: OpenEpoch, worker: int, workers: int, taken: int
    ) -> Iterator[BatchGroup]:
        """As `groups`, but in the caller's thread, and with files that may be open already."""
        for steps in self.request.steps_by_epoch(worker, workers, taken):
            groups = self._read_epoch(opened, steps)
            yield from map(self._own_slices, groups) if self.request.split_batches else groups

    def batches_in(self, group: BatchGroup) -> Iterator[Batch]:
        names = self._dataset.class_names if self.options.batching == "pure" else None
        epochs = self._dataset.manifest.splits[self._split].epochs
        shards, bounds = epochs[group.epoch % len(epochs)].shards, group.bounds.tolist()
        places = group.places[["shard", "first", "classes"]].tolist()
        for i, step in enumerate(group.steps.tolist()):
            shard, first, number = places[i]
            name, origins = None if names is None else names[number].as_py(), None
            contents = group.contents.part(slice(bounds[i], bounds[i + 1]))
            if shards[shard].origins:
                origins = partial(origins_of, self._dataset, shards[shard], first, len(contents))
            yield Batch(group.epoch, step, name, contents, origins)

    def _read_and_close(self, worker: int, workers: int, taken: int) -> Iterator[BatchGroup]:
        with contextlib.closing(self.open()) as opened:
            yield from self.read(opened, worker, workers, taken)

    def _read_epoch(self, opened: OpenEpoch, wanted: Steps) -> Iterator[BatchGroup]:
        size = LOCAL_GROUP_BYTES if self._dataset.storage.local else REMOTE_GROUP_BYTES
        order, fetcher = opened.at(wanted.epoch)
        wrap, inputs = CONTENTS[order.output.payloads.name], self._dataset.manifest.inputs
        with_labels = self.request.label == CLASS
        for steps, batches in order.locate(wanted.runs()):
            weights = batches["length"] + _RECORD_OVERHEAD * batches["examples"]
            for part in slices_within(weights, size):
                some = batches[part]
                with self._dataset.unchanged():
                    contents = wrap(fetcher.fetch(some), inputs, self.parser)
                labels = order.classes_in(some) if with_labels else np.arange(0)
                bounds = bounds_of(some["examples"])
                yield BatchGroup(wanted.epoch, steps[part], some, bounds, contents, labels)

    def _own_slices(self, group: BatchGroup) -> BatchGroup:
        """This rank's slice of each batch. If they cannot be equal, the first ranks get more."""
        rank, ranks = self.request.rank, self.request.world_size
        each, left = np.divmod(np.diff(group.bounds), ranks)
        before, sizes = each * rank + np.minimum(left, rank), each + (rank < left)
        starts, bounds = group.bounds[:-1] + before, bounds_of(sizes)
        slices = list(map(slice, starts.tolist(), (starts + sizes).tolist()))
        places = group.places.copy()
        places["first"] += before
        return group._replace(
            places=places,
            bounds=bounds,
            contents=group.contents.only(slices),
            labels=np.concatenate([group.labels[some] for some in slices]),
        )


def _keep_freed_memory() -> None:
    """Saves a page fault for every page of every group, which took a third of the reading time.

    glibc keeps freed memory up to twice the largest allocation that it has seen freed, within a
    limit of 32 MiB. So we allocate and free that much once. The pages are never touched.
    """
    np.empty(31 << 20, np.uint8)


def _one_ahead(groups: Iterator[BatchGroup]) -> Iterator[BatchGroup]:
    """Reads each group in a thread, while the one before it is in use."""
    pool = ThreadPoolExecutor(1, "preshuffle-reader")
    try:
        coming = pool.submit(next, groups, None)
        while group := coming.result():
            coming = pool.submit(next, groups, None)
            yield group
    finally:
        pool.shutdown(wait=False)
