"""What `accelerator.prepare` makes of a DataLoader, also inside Hugging Face's Trainer.

By default, rank 0 reads a batch for each rank, joins them, and cuts the result into equal slices.
With `dispatch_batches=False`, every rank reads all batches and keeps every n-th.
"""

from collections.abc import Callable
from typing import Any

from preshuffle.errors import UsageError
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.features import ANY_LENGTH, Feature

USE_PLANNED = "Use preshuffle.planned(Trainer), and give it preshuffle.load(...) itself."
LEAVE_UNPREPARED = (
    "Leave the loader out of accelerator.prepare, and make it from "
    "as_torch(rank=accelerator.process_index, world_size=accelerator.num_processes)."
)


def ranks_dealt_to(prepared: Any) -> int:
    """Among how many ranks the loader deals out whole batches."""
    if not _dispatches(prepared):
        return int(getattr(prepared.dataset, "num_processes", 1))
    shares_batches = prepared.split_batches or _mesh_sizes(prepared).get("tp", 1) > 1
    return 1 if shares_batches else int(prepared.state.num_processes)


def check_prepared(
    prepared: Any, reader: BatchReader, first_batch: Callable[[], Any], cure: str
) -> None:
    if prepared.batch_size not in (None, 1):
        return  # A dataset of the user's own lies in between, and yields single examples.
    if fault := _fault(prepared, reader, first_batch):
        raise UsageError(f"{fault}.\n{cure}")


def _dispatches(prepared: Any) -> bool:
    return hasattr(prepared, "slice_fn")


def _mesh_sizes(dispatcher: Any) -> dict[str, int]:
    mesh = getattr(dispatcher, "torch_device_mesh", None)
    return dict(zip(mesh.mesh_dim_names, mesh.shape, strict=True)) if mesh else {}


def _is_tensor(feature: Feature) -> bool:
    return feature.dtype in ("int64", "float32") and feature.shape != ANY_LENGTH


def _fault(prepared: Any, reader: BatchReader, first_batch: Callable[[], Any]) -> str | None:
    request, dealt_to = reader.request, ranks_dealt_to(prepared)
    sharers = prepared.state.num_processes if _dispatches(prepared) else dealt_to
    if prepared.use_stateful_dataloader:
        return "Accelerate reads ahead, so use_stateful_dataloader would resume at a wrong batch"
    if sharers > 1 and request.world_size > 1:
        return (
            f"as_torch gives each of {request.world_size} ranks its own batches, and Accelerate "
            "would share those out again, so some would never be seen"
        )
    is_evaluation = reader.source["split"] != "train"
    if is_evaluation and request.leftover == "drop" and len(request) % dealt_to:
        return (
            f"The {len(request):,} batches of {reader.source['split']!r} cannot be dealt "
            f"evenly to {dealt_to} ranks, so Accelerate would cut or repeat the last"
        )
    if _dispatches(prepared):
        return _fault_in_cutting(prepared, reader) or _fault_in_sending(
            prepared, reader, first_batch
        )
    if dealt_to > 1 and (prepared.batch_size is None or prepared.num_workers > 1):
        return (
            "With dispatch_batches=False, Accelerate deals batches out in order only with "
            "batch_size=1 and at most one worker"
        )
    return None


def _fault_in_cutting(dispatcher: Any, reader: BatchReader) -> str | None:
    ranks, size = dispatcher.state.num_processes, reader.batch_size
    sizes = _mesh_sizes(dispatcher)
    if sizes.get("tp") == ranks and not dispatcher.split_batches:
        return None  # Every rank gets the same whole batch.
    if any(sizes.get(name, 1) > 1 for name in ("tp", "cp", "sp")):
        return "Accelerate's dispatcher does not tell the ranks that share a batch from the others"
    if ranks > 1 and (size is None or (dispatcher.split_batches and size % ranks)):
        return (
            f"Accelerate cuts what it reads into {ranks} equal slices. These batches do not come "
            "out of that whole, and examples would be lost"
        )
    return None


def _fault_in_sending(
    dispatcher: Any, reader: BatchReader, first_batch: Callable[[], Any]
) -> str | None:
    from accelerate.utils import concatenate, find_batch_size

    padding = reader.parser.padding
    others = [name for name, feature in reader.parser.schema.items() if not _is_tensor(feature)]
    if reader.request.parse and not others:
        return None
    batch = first_batch()  # A collate function may have made tensors of them.
    try:
        find_batch_size(concatenate([batch] * dispatcher.state.num_processes))
    except TypeError:
        others = [name for name in others if not padding or name not in padding.names]
        what = f"features such as {others[0]!r}" if others else "records"
        return f"Accelerate can hand out only tensors, and {what} are not"
    return None
