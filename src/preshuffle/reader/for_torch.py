"""`Dataset.as_torch`: the batches as a PyTorch IterableDataset."""

import weakref
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch

from preshuffle.errors import UsageError
from preshuffle.reader.batch import Batch
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.features import labelled
from preshuffle.reader.handover import check_beginning
from preshuffle.reader.loops import accelerate, lightning, trainer
from preshuffle.reader.loops.callers import Caller, Callers
from preshuffle.reader.loops.counting import PassCounter
from preshuffle.reader.loops.data_loader import check_data_loader
from preshuffle.reader.position import Position
from preshuffle.reader.ranks import check_ranks_given, is_default


class TorchBatches(torch.utils.data.IterableDataset):
    """A DataLoader asks its workers in turn, so worker i of n reads every n-th batch."""

    def __init__(self, reader: BatchReader, rank: int, world_size: int) -> None:
        self._undealt = self._given = reader
        self._share = rank, world_size  # As the caller wrote them, or left them out.
        self._counter = PassCounter(reader.request)
        self._is_read_ahead = False  # Whether Accelerate ran the last pass.
        self._accepted: tuple[Any, ...] = ()  # What the last check of a prepared loader rested on.
        # A persistent worker has its own copy of this object, so these two are in shared memory.
        self._epoch = torch.tensor(reader.request.epoch).share_memory_()
        self._in_workers = torch.tensor(False).share_memory_()  # Where the last pass ran.
        self._position: Position | None = None  # Of the last pass, or of a state just loaded.
        self._resuming = False
        self._of_loader: object = None  # The state with which a loader has spawned this worker.

    def __getstate__(self) -> dict[str, Any]:
        self._meet(callers := Callers.now())  # A worker that is spawned will not see the loader.
        return vars(self) | {"_accepted": (), "_of_loader": callers.loader_state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._epoch.share_memory_()  # A copy by `pickle` or `deepcopy` is in ordinary memory.
        self._in_workers.share_memory_()

    def __len__(self) -> int:
        """This is also the only call by which Lightning shows itself before it starts a loader."""
        callers = Callers.now()
        self._meet(callers)
        if callers.lightning and callers.loader and "setup_data" in callers.lightning.methods:
            loop, loader = callers.lightning, callers.loader.instance
            lightning.check_ranks(loop.instance, self._given.request)
            if loop.instance is loop.instance.trainer.fit_loop:
                if lightning.take_over(loop.instance, self._given):
                    self._undealt = self._given = self._given.at_epoch(0)
                    self._counter = PassCounter(self._given.request)
                    check_beginning(self._given)
                lightning.join_fit(loop, loader, self._given.request, self._counter, self._begin)
        return len(self._given.request.at_epoch(int(self._epoch)))

    def set_epoch(self, epoch: int) -> None:
        """Has the next pass read this epoch, also in persistent workers.

        `start` and `skip` hold only in the epoch that was given to `as_torch`.
        """
        callers = Callers.now()
        self._meet(callers)
        if callers.prepared and callers.trainer:
            self._check_trainer(callers.trainer.instance, callers.prepared.instance, epoch)
            self._begin(count=epoch)
        elif callers.prepared and "__iter__" in callers.prepared.methods:
            self._counter.notice(callers.prepared.instance, count=epoch)
            self._begin(count=epoch)
        elif lightning.has_started_loader(callers):
            lightning.check_same_epoch(epoch, int(self._epoch))
        else:
            self._move_to(epoch)
            self._counter.choose(epoch)

    def state_dict(self) -> dict[str, Any]:
        """How far this process has read. With workers, `StatefulDataLoader` asks each of them."""
        if self._is_read_ahead:
            raise UsageError(
                "Accelerate has read ahead of the training, so this state would skip a batch.\n"
                f"{accelerate.LEAVE_UNPREPARED}"
            )
        if self._in_workers and not torch.utils.data.get_worker_info():
            raise UsageError(
                "Only the DataLoader's workers know how far they have read.\n"
                "Use torchdata's StatefulDataLoader, and call its state_dict."
            )
        return (self._position or self._beginning()).state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Has the next pass go on where the state was saved.

        If a later epoch than the state's has been set, that epoch starts instead. Another
        dataset's state is refused, unless this one continues it from that very step.
        """
        of_loader = Callers.now().loader_state or self._of_loader
        self._position = self._beginning().restored(state, self._given, of_loader)
        self._resuming = True
        self._epoch.fill_(self._position.reader.request.epoch)
        self._in_workers.fill_(torch.utils.data.get_worker_info() is not None)
        if not Callers.now().lightning:
            self._counter.choose(int(self._epoch))

    def __iter__(self) -> Iterator[Any]:
        # Not a generator: a loader may save the state, or start anew, before the first batch.
        self._meet(Callers.now())
        position = self._beginning()
        if self._resuming and self._position:
            position = position.restored(self._position.state(), self._given)
        self._position, self._resuming = position, False
        self._in_workers.fill_(position.workers > 0)
        return _elements(position)

    def _meet(self, callers: Callers) -> None:
        """Refuses a loader that would not pass the batches on whole and in order."""
        if caller := callers.prepared or callers.loader:
            check_data_loader(caller.instance, self)
            self._is_read_ahead, dealt_to = bool(callers.prepared), 1
            if callers.prepared:
                dealt_to = self._checked_read(caller.instance, callers.trainer).dealt_to
            if dealt_to != self._given.request.dealt_to:
                self._given = self._undealt.with_request(dealt_to=dealt_to)
        check_ranks_given(*self._share)

    def _checked_read(self, loader: Any, stock: Caller | None) -> accelerate.PreparedRead:
        reader = self._undealt.at_epoch(int(self._epoch))
        request = reader.request
        is_for_training = bool(stock or request.epoch or request.start) or request.epochs != 1
        read = accelerate.PreparedRead(
            loader,
            reader,
            partial(self._first_batch, loader),
            trainer.is_evaluating(stock, self) if stock else reader.source["split"] != "train",
            knows_leftover=is_for_training or not is_default(request.leftover),
        )
        # The check may read a batch, and a loop may ask for the loader's length at every step.
        grounds = weakref.ref(loader), request.epoch, read.is_evaluation, read.knows_leftover
        if grounds != self._accepted:
            read.check(accelerate.USE_PLANNED if stock else accelerate.LEAVE_UNPREPARED)
            self._accepted = grounds
        return read

    def _check_trainer(self, stock: Any, prepared: Any, count: int) -> None:
        if padding := self._given.parser.padding:
            trainer.check_pieces(stock, padding, self._first_batch(prepared))
        if stock.train_dataset is self and stock.is_in_train:
            trainer.check_training(stock, self._given, self._counter)
            trainer.check_resuming(stock, count)
            if isinstance(stock.eval_dataset, TorchBatches):
                len(stock.get_eval_dataloader())  # If it is to be refused, then now.

    def _first_batch(self, loader: Any) -> Any:
        """As it comes out of the loader's collate function."""
        element = next(_elements(Position(self._undealt, 0, 0)))
        return loader.collate_fn(element if loader.batch_size is None else [element])

    def _begin(self, count: int) -> None:
        """A loop says which of its passes comes next. It may have started that one already."""
        if (epoch := self._counter.epoch_of(count)) != int(self._epoch):
            self._move_to(epoch)

    def _move_to(self, epoch: int) -> None:
        reader = self._given.at_epoch(epoch)
        if self._position and self._position.is_taking_over:
            check_beginning(reader)
        self._epoch.fill_(reader.request.epoch)
        if not (self._resuming and self._position and self._position.reader.request.epoch == epoch):
            self._position, self._resuming = None, False
            self._in_workers.fill_(False)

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
