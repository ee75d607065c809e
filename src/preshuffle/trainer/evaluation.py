"""`PlannedEvaluation`: the part of a Trainer that evaluates, so that each example counts once."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from accelerate.data_loader import prepare_data_loader
from accelerate.utils import gather_object, recursively_apply

from preshuffle.reader.dataset import Dataset
from preshuffle.records.masks import LABELS, NO_LOSS
from preshuffle.trainer.loader import InputBatches, PlannedLoader, share_of, watch_pieces

if TYPE_CHECKING:
    from transformers import Trainer
else:
    Trainer = object  # `planned` puts the real one behind this class.


class EvaluationPass:
    """A loader's batches, and which of them count.

    Every rank must take every round. So the last is filled up with batches that do not count, and
    of the ranks that share a batch, only the first counts it.
    """

    def __init__(self, trainer: Any, loader: Any) -> None:
        self.dataset, self._loader = loader.dataset, loader
        self._accelerator, self._share = trainer.accelerator, share_of(trainer)
        self._shifts_labels = getattr(trainer, "_loss_shifts_labels", False)
        self._counts = False
        self.rows = self.weight = 0  # Of the current batch.
        self._all_rows = self._all_weight = 0
        self._weighted_loss = 0.0

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        share, steps = self._share, self.dataset.reader.request.stored_steps[0]
        for number, inputs in enumerate(self._loader):
            is_filler = number * share.ranks + share.rank >= steps
            self._counts = share.is_first and not is_filler
            tensors = [x for x in inputs.values() if torch.is_tensor(x)]
            self.rows = self.weight = len(tensors[0] if tensors else next(iter(inputs.values())))
            labels = inputs.get(LABELS)
            if torch.is_tensor(labels) and labels.ndim == 2 and not labels.is_floating_point():
                if is_filler:  # SFTTrainer gathers its accuracy by itself.
                    labels.fill_(NO_LOSS)
                self.weight = int((labels[:, int(self._shifts_labels) :] != NO_LOSS).sum())
            self._all_rows += self.rows * self._counts
            yield inputs

    def add(self, loss: float) -> None:
        """The mean loss of the current batch, over its tokens or else its examples."""
        if self._counts and self.weight:
            self._weighted_loss += loss * self.weight
            self._all_weight += self.weight

    def totals(self) -> tuple[int, float]:
        """The rows of all ranks, and their mean loss."""
        parts = gather_object([(self._all_rows, self._all_weight, self._weighted_loss)])
        rows, weight, loss = map(sum, zip(*parts, strict=True))
        return rows, loss / weight if weight else math.nan

    def gather(self, tensors: Any) -> Any:
        """The rows that count in this round, in their planned order."""
        return recursively_apply(self._gather_rows, tensors)

    def _gather_rows(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor, accelerator = torch.atleast_1d(tensor), self._accelerator
        sizes = accelerator.gather(torch.tensor([len(tensor) * self._counts], device=tensor.device))
        rows = accelerator.gather(accelerator.pad_across_processes(tensor.contiguous()))
        by_rank = zip(rows.chunk(len(sizes)), sizes.tolist(), strict=True)
        return torch.cat([part[:size] for part, size in by_rank])


class PlannedEvaluation(Trainer):
    _evaluation: EvaluationPass | None = None

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if isinstance(data, Dataset):
            return self._evaluation_loader(data)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Dataset):
            return self._evaluation_loader(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def _inner_training_loop(self, *arguments: Any, **keywords: Any) -> Any:
        """What evaluation would refuse is refused before the first step."""
        several = isinstance(self.eval_dataset, Mapping)
        for data in self.eval_dataset.values() if several else [self.eval_dataset]:
            if isinstance(data, Dataset):
                self._evaluation_loader(data)
        return super()._inner_training_loop(*arguments, **keywords)

    def _evaluation_loader(self, data: Dataset) -> Any:
        # Accelerate's wrapper deals nothing here. It tells batch_eval_metrics which batch is last.
        loader = PlannedLoader(self, data, leftover="repeat")
        return prepare_data_loader(loader, num_processes=1, process_index=0, dispatch_batches=False)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(getattr(dataloader, "dataset", None), InputBatches):
            return super().evaluation_loop(dataloader, *arguments, **keywords)
        watch_pieces(self, dataloader.dataset)
        args, evaluation = self.args, EvaluationPass(self, dataloader)
        settings = args.per_device_eval_batch_size, args.average_tokens_across_devices
        # The Trainer would repeat each loss by that size, and scale it by the other ranks' tokens.
        args.per_device_eval_batch_size, args.average_tokens_across_devices = 1, False
        self._evaluation, self.gather_function = evaluation, evaluation.gather
        try:
            output = super().evaluation_loop(evaluation, *arguments, **keywords)
        finally:
            args.per_device_eval_batch_size, args.average_tokens_across_devices = settings
            self._evaluation, self.gather_function = None, self.accelerator.gather_for_metrics
        rows, loss = evaluation.totals()
        name = f"{keywords.get('metric_key_prefix', 'eval')}_loss"
        if name in output.metrics and not math.isnan(loss):
            output.metrics[name] = loss
        return output._replace(num_samples=rows)

    def prediction_step(self, *arguments: Any, **keywords: Any) -> Any:
        loss, logits, labels = super().prediction_step(*arguments, **keywords)
        if self._evaluation is not None and loss is not None:
            self._evaluation.add(loss.item())
            loss = loss.expand(self._evaluation.rows)
        return loss, logits, labels

    def _get_num_items_in_batch(self, batch_samples: Any, device: Any) -> Any:
        items = super()._get_num_items_in_batch(batch_samples, device)
        if self._evaluation is None or items is None:
            return items
        return torch.tensor(max(self._evaluation.weight, 1), device=device)
