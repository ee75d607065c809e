"""`Dataset.as_torch`: the batches as a PyTorch IterableDataset."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from preshuffle.errors import UsageError
from preshuffle.reader.batch import Batch
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.features import labelled
from preshuffle.reader.position import Position
from preshuffle.reader.ranks import warn_if_not_alone


class TorchBatches(torch.utils.data.IterableDataset):
    """A DataLoader asks its workers in turn, so worker i of n reads every n-th batch."""

    def __init__(self, reader: BatchReader, world_size: int) -> None:
        self._given = reader
        self._world_size = world_size
        # A persistent worker has its own copy of this object, so these two are in shared memory.
        self._epoch = torch.tensor(reader.request.epoch).share_memory_()
        self._in_workers = torch.tensor(False).share_memory_()  # Where the last pass ran.
        self._position: Position | None = None  # Of the last pass, or of a state just loaded.
        self._resuming = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._epoch.share_memory_()  # A copy by `pickle` or `deepcopy` is in ordinary memory.
        self._in_workers.share_memory_()

    def __len__(self) -> int:
        return len(self._given.request.at_epoch(int(self._epoch)))

    def set_epoch(self, epoch: int) -> None:
        """Has the next pass read this epoch, also in persistent workers.

        `start` and `skip` hold only in the epoch that was given to `as_torch`.
        """
        self._epoch.fill_(self._given.at_epoch(epoch).request.epoch)
        if not (self._resuming and self._position and self._position.reader.request.epoch == epoch):
            self._position, self._resuming = None, False
            self._in_workers.fill_(False)

    def state_dict(self) -> dict[str, Any]:
        """How far this process has read. With workers, `StatefulDataLoader` asks each of them."""
        if self._in_workers and not torch.utils.data.get_worker_info():
            raise UsageError(
                "Only the DataLoader's workers know how far they have read.\n"
                "Use torchdata's StatefulDataLoader, and call its state_dict."
            )
        return (self._position or self._beginning()).state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Has the next pass go on where the state was saved. Refuses another dataset's state.

        If a later epoch than the state's has been set, that epoch starts instead.
        """
        self._position, self._resuming = self._beginning().restored(state, self._given), True
        self._epoch.fill_(self._position.reader.request.epoch)
        self._in_workers.fill_(torch.utils.data.get_worker_info() is not None)

    def __iter__(self) -> Iterator[Any]:
        # Not a generator: a loader may save the state, or start anew, before the first batch.
        warn_if_not_alone(self._world_size)
        position = self._beginning()
        if self._resuming and self._position:
            position = position.restored(self._position.state(), self._given)
        self._position, self._resuming = position, False
        self._in_workers.fill_(position.workers > 0)
        return _elements(position)

    def _beginning(self) -> Position:
        worker = torch.utils.data.get_worker_info()
        share = (worker.id, worker.num_workers) if worker else (0, 0)
        return Position(self._given.at_epoch(int(self._epoch)), *share)


def _elements(position: Position) -> Iterator[Any]:
    reader = position.reader
    for group in reader.groups(*position.share, position.taken):
        for at, batch in zip(group.bounds[:-1], reader.batches_in(group), strict=True):
            classes = torch.tensor(group.labels[at : at + len(batch)])
            examples = _tensors(batch) if reader.request.parse else batch.records
            position.taken += 1
            yield labelled(examples, reader.request.label, classes)


def _tensors(batch: Batch) -> dict[str, Any]:
    return {
        name: array if array.dtype == object else torch.from_numpy(array)
        for name, array in batch.features.items()
    }
