"""What `accelerator.prepare` makes of a DataLoader, also inside Hugging Face's Trainer.

By default, rank 0 reads a batch for each rank, joins them, and cuts the result into equal slices.
With `dispatch_batches=False`, every rank reads all batches and keeps every n-th.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from preshuffle.errors import UsageError
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.features import ANY_LENGTH, Feature

USE_PLANNED = "Use preshuffle.planned(Trainer), and give it preshuffle.load(...) itself."
LEAVE_UNPREPARED = (
    "Leave the loader out of accelerator.prepare, and make it from "
    "as_torch(rank=accelerator.process_index, world_size=accelerator.num_processes)."
)


@dataclass(frozen=True)
class PreparedRead:
    """A read of ours inside a prepared loader."""

    loader: Any
    reader: BatchReader
    first_batch: Callable[[], Any]  # Gives it as it comes out of the collate function.
    is_evaluation: bool
    knows_leftover: bool  # Whether the user has chosen it, or the read is known to be for training.

    @property
    def dealt_to(self) -> int:
        """The ranks for which `leftover` holds.

        In evaluation there are none: Accelerate slices the last batches among the ranks, and
        `gather_for_metrics` then counts each example once.
        """
        return 1 if self.is_evaluation else _takers(self.loader)

    def check(self, cure: str) -> None:
        if self.loader.batch_size not in (None, 1):
            return  # A dataset of the user's own lies in between, and yields single examples.
        if fault := self._fault():
            raise UsageError(f"{fault}.\n{cure}")
        steps = len(self.reader.request)
        if not self.knows_leftover and steps % self.dealt_to:
            raise UsageError(
                f"{steps:,} batches cannot be dealt evenly to {self.dealt_to} ranks, so Accelerate "
                "would cut or repeat the last.\nFor training, pass leftover='drop' or 'repeat'. "
                "For evaluation, build the examples as a split of another name than 'train'."
            )

    def _fault(self) -> str | None:
        loader, world_size = self.loader, self.reader.request.world_size
        sharers = loader.state.num_processes if _dispatches(loader) else _takers(loader)
        if loader.use_stateful_dataloader:
            return (
                "Accelerate reads ahead, so use_stateful_dataloader would resume at a wrong batch"
            )
        if sharers > 1 and world_size > 1:
            return (
                f"as_torch gives each of {world_size} ranks its own batches, and Accelerate would "
                "share those out again, so some would never be seen"
            )
        if _dispatches(loader):
            return self._fault_in_cutting() or self._fault_in_sending()
        if sharers > 1 and (loader.batch_size is None or loader.num_workers > 1):
            return (
                "With dispatch_batches=False, Accelerate deals batches out in order only with "
                "batch_size=1 and at most one worker"
            )
        return None

    def _fault_in_cutting(self) -> str | None:
        ranks, splits = self.loader.state.num_processes, self.loader.split_batches
        sizes = _mesh_sizes(self.loader)
        if sizes.get("tp", 1) == ranks and not splits:
            return None  # Every rank gets the same whole batch.
        if any(sizes.get(name, 1) > 1 for name in ("tp", "cp", "sp")):
            return "Accelerate's dispatcher does not tell ranks that share a batch from the others"
        size = self.reader.batch_size
        if size is None and self.is_evaluation:
            size = _size_before_last(self.reader)
        if ranks > 1 and (size is None or (splits and size % ranks)):
            return (
                f"Accelerate cuts what it reads into {ranks} equal slices. These batches do not "
                "come out of that whole, and examples would be lost"
            )
        return None

    def _fault_in_sending(self) -> str | None:
        from accelerate.utils import concatenate, find_batch_size

        parser = self.reader.parser
        others = [name for name, feature in parser.schema.items() if not _is_tensor(feature)]
        if self.reader.request.parse and not others:
            return None
        batch = self.first_batch()  # The collate function may have made tensors of them.
        try:
            find_batch_size(concatenate([batch] * self.loader.state.num_processes))
        except TypeError:
            others = [x for x in others if not parser.padding or x not in parser.padding.names]
            what = f"features such as {others[0]!r}" if others else "records"
            return f"Accelerate can hand out only tensors, and {what} are not"
        return None


def _takers(prepared: Any) -> int:
    """The ranks that take turns at the batches."""
    if not _dispatches(prepared):
        return int(getattr(prepared.dataset, "num_processes", 1))
    shares_batches = prepared.split_batches or _mesh_sizes(prepared).get("tp", 1) > 1
    return 1 if shares_batches else int(prepared.state.num_processes)


def _size_before_last(reader: BatchReader) -> int | None:
    """The size of all batches but the last, if the read is of one epoch and they are full."""
    request, size = reader.request, reader.options.batch_size
    if reader.options.sequences.batch_tokens or len(request.epoch_numbers) > 1:
        return None
    epoch = reader.stored_epoch
    last = next(reader.with_request(start=epoch.steps - 1, skip=()).batches())
    return size if (epoch.steps - 1) * size + len(last) == epoch.written else None


def _dispatches(prepared: Any) -> bool:
    return hasattr(prepared, "slice_fn")


def _mesh_sizes(dispatcher: Any) -> dict[str, int]:
    mesh = getattr(dispatcher, "torch_device_mesh", None)
    return dict(zip(mesh.mesh_dim_names, mesh.shape, strict=True)) if mesh else {}


def _is_tensor(feature: Feature) -> bool:
    return feature.dtype in ("int64", "float32") and feature.shape != ANY_LENGTH
