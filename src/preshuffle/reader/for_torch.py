"""Batches for PyTorch."""

from collections.abc import Iterator
from typing import Any

from preshuffle.errors import UsageError
from preshuffle.reader.batch import Batch
from preshuffle.reader.features import labelled
from preshuffle.reader.parser import ExampleParser
from preshuffle.reader.reading import Reading

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise UsageError("as_torch needs PyTorch.\nRun pip install 'preshuffle[torch]'.") from None


class TorchBatches(torch.utils.data.IterableDataset):
    """A DataLoader asks its workers in turn, so they take the steps in turn."""

    def __init__(
        self, reading: Reading, parser: ExampleParser, label: str | None, parse: bool
    ) -> None:
        self._reading, self._parser, self._label, self._parse = reading, parser, label, parse

    def __len__(self) -> int:
        return len(self._reading.schedule)

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        share = (worker.id, worker.num_workers) if worker else (0, 1)
        for block in self._reading.blocks(*share):
            batches = self._reading.batches_in(block, self._parser)
            for at, batch in zip(block.bounds[:-1], batches, strict=True):
                classes = torch.tensor(block.labels[at : at + len(batch)])
                examples = _tensors(batch) if self._parse else batch.records
                yield labelled(examples, self._label, classes)


def _tensors(batch: Batch) -> dict[str, Any]:
    return {
        name: array if array.dtype == object else torch.from_numpy(array)
        for name, array in batch.features.items()
    }
