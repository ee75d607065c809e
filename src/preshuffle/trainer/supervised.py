"""`PlannedSupervised`: keeps TRL's SFTTrainer from preparing what is already prepared."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from preshuffle.errors import UsageError
from preshuffle.reader.dataset import Dataset
from preshuffle.records.masks import LABELS

if TYPE_CHECKING:
    from trl import SFTTrainer
else:
    SFTTrainer = object  # `planned` puts the real one behind this class.


class PlannedSupervised(SFTTrainer):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        """SFTTrainer takes only Hugging Face's datasets, so it is made with stand-ins."""
        import datasets

        values = [*arguments, *keywords.values()]
        replaced: dict[int, Any] = {}  # What SFTTrainer gets, by the id of what we got.
        self._stand_ins: dict[int, Dataset] = {}  # What we got, by the id of its stand-in.
        for data in (x for x in values if isinstance(x, Dataset)):
            stand_in = datasets.Dataset.from_dict({"input_ids": [[0]]})
            self._stand_ins[id(replaced.setdefault(id(data), stand_in))] = data
        for config in (x for x in values if replaced and hasattr(x, "assistant_only_loss")):
            for data in self._stand_ins.values():
                _check_config(config, data)
            if config.assistant_only_loss:  # The stored mask does its work.
                replaced[id(config)] = copy.copy(config)
                replaced[id(config)].assistant_only_loss = False
        super().__init__(
            *(replaced.get(id(x), x) for x in arguments),
            **{name: replaced.get(id(x), x) for name, x in keywords.items()},
        )
        self.train_dataset: Any = self._stand_ins.get(id(self.train_dataset), self.train_dataset)
        self.eval_dataset: Any = self._stand_ins.get(id(self.eval_dataset), self.eval_dataset)
        self._stand_ins = {}

    def _prepare_dataset(self, dataset: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(dataset, Dataset) or id(dataset) in self._stand_ins:
            return dataset
        return super()._prepare_dataset(dataset, *arguments, **keywords)

    def _reject_skip_prepare_without_labels(self, datasets: Mapping[str, Any], *more: Any) -> None:
        others = {name: x for name, x in datasets.items() if not isinstance(x, Dataset)}
        super()._reject_skip_prepare_without_labels(others, *more)


def _check_config(config: Any, data: Dataset) -> None:
    if config.packing:
        raise UsageError(
            "With packing=True, SFTTrainer would undo the planned batches.\n"
            "Leave it out, and build with --pack."
        )
    if LABELS in data.schema:
        return
    if config.assistant_only_loss and "assistant_masks" not in data.schema:
        raise UsageError(
            "assistant_only_loss=True needs the feature 'assistant_masks'.\n"
            "Build with it, or leave the setting out: any stored mask is used without it."
        )
    if config.completion_only_loss is False and "completion_mask" in data.schema:
        raise UsageError(
            "completion_only_loss=False asks for a loss on the prompts, which the stored "
            "'completion_mask' rules out.\nLeave the setting out, or build without that feature."
        )
