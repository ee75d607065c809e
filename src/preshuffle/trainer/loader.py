"""The DataLoader that gives one rank of a Trainer its batches."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
import transformers

from preshuffle.errors import UsageError
from preshuffle.kernel.hashing import derive
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.dataset import Dataset, reader_of
from preshuffle.reader.loops.model import ModelNeeds
from preshuffle.reader.loops.pieces import check_first_call
from preshuffle.trainer.inputs import ToInputs, to_inputs


class Share(NamedTuple):
    """A process's place among the data-parallel ranks. Several processes may have the same."""

    rank: int
    ranks: int
    is_first: bool  # Among those that have this place.


def share_of(trainer: Any) -> Share:
    """In the meshes of Accelerate and transformers, ranks that share a batch are neighbours."""
    sharers = trainer.get_tp_size() * trainer.get_cp_size()
    stages = 1
    if getattr(trainer.model, "is_distributed_loading_by_transformers", False):
        stages = trainer.model.config.distributed_config.pp_size  # The mesh's outermost dimension.
    ranks, process = trainer.args.world_size // (sharers * stages), trainer.args.process_index
    rank = process // sharers % ranks
    return Share(rank, ranks, is_first=process == rank * sharers)


class InputBatches(torch.utils.data.IterableDataset):
    def __init__(self, reader: BatchReader, inputs: ToInputs) -> None:
        self.reader, self._inputs = reader, inputs

    def __len__(self) -> int:
        return len(self.reader.request)

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        worker = torch.utils.data.get_worker_info()
        share = (worker.id, worker.num_workers) if worker else (0, 1)
        return map(self._inputs, self.reader.batches(*share))


class PlannedLoader(torch.utils.data.DataLoader):
    """Its workers last for one pass, so each pass sends them the reader as it is then."""

    def __init__(self, trainer: Any, data: Dataset, leftover: str) -> None:
        share, model, args = share_of(trainer), ModelNeeds.of(trainer), trainer.args
        reader = reader_of(data).with_request(
            rank=share.rank, world_size=share.ranks, leftover=leftover
        )
        _check_parallelism(trainer, is_packed=bool(reader.parser.padding))
        inputs = to_inputs(reader, model, _chosen_collator(trainer, model))
        super().__init__(
            InputBatches(reader, inputs),
            batch_size=None,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory,
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            generator=torch.Generator(),  # Drawing from the global one would shift a resumed run.
        )
        self._seed = args.seed
        self.set_epoch(0)

    def __len__(self) -> int:
        return len(self.dataset)

    def seek(self, epoch: int, rounds: int) -> None:
        start = rounds * self.dataset.reader.request.world_size
        self.dataset.reader = self.dataset.reader.with_request(epoch=epoch, start=start)

    def set_epoch(self, epoch: int) -> None:
        reader = self.dataset.reader = self.dataset.reader.at_epoch(epoch)
        self.generator.manual_seed(derive("workers", self._seed, epoch, reader.request.rank))


def watch_pieces(trainer: Any, batches: InputBatches) -> None:
    """Just before a pass. A model of the user's own may drop what keeps packed pieces apart."""
    model = ModelNeeds.of(trainer)
    if batches.reader.parser.padding and model.is_custom and model.has_backbone:
        cure = "Have your forward take position_ids and use_cache, and pass them on."
        check_first_call(trainer, model, cure)


def _check_parallelism(trainer: Any, *, is_packed: bool) -> None:
    if trainer.args.n_gpu > 1:
        raise UsageError(
            f"One process has {trainer.args.n_gpu} GPUs, so Trainer would cut each batch among "
            "them.\nStart the run with torchrun, or choose one GPU with CUDA_VISIBLE_DEVICES."
        )
    if trainer.get_sp_size() > 1:
        raise UsageError(
            "Sequence parallelism deals the batches in a way of its own.\nSet sp_size=1."
        )
    if is_packed and trainer.get_cp_size() > 1:
        raise UsageError(
            "Under context parallelism, the pieces of a packed row attend to each other.\n"
            "Set cp_size=1, or build without --pack."
        )


def _chosen_collator(trainer: Any, model: ModelNeeds) -> Any:
    """None for those that the trainers choose themselves, since we do their work."""
    collator, kind = trainer.data_collator, type(trainer.data_collator)
    if kind is transformers.DataCollatorWithPadding:  # We pad on the right.
        pads_left = collator.tokenizer.padding_side == "left"
        return collator if pads_left and not model.is_causal else None
    is_default = collator is transformers.default_data_collator or (
        kind.__module__.startswith("trl.") and kind.__name__ == "DataCollatorForLanguageModeling"
    )
    return None if is_default else collator
