"""`Dataset.as_torch`: the batches as a PyTorch IterableDataset."""

from collections.abc import Iterator
from typing import Any

from preshuffle.errors import UsageError
from preshuffle.reader.batch import Batch
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.features import labelled

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise UsageError("as_torch needs PyTorch.\nRun pip install 'preshuffle[torch]'.") from None


class TorchBatches(torch.utils.data.IterableDataset):
    """A DataLoader asks its workers in turn, so worker i of n reads every n-th batch."""

    def __init__(self, reader: BatchReader) -> None:
        self._reader = reader

    def __len__(self) -> int:
        return len(self._reader.request)

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        share = (worker.id, worker.num_workers) if worker else (0, 1)
        for group in self._reader.groups(*share):
            batches = self._reader.batches_in(group)
            for at, batch in zip(group.bounds[:-1], batches, strict=True):
                classes = torch.tensor(group.labels[at : at + len(batch)])
                examples = _tensors(batch) if self._reader.request.parse else batch.records
                yield labelled(examples, self._reader.request.label, classes)


def _tensors(batch: Batch) -> dict[str, Any]:
    return {
        name: array if array.dtype == object else torch.from_numpy(array)
        for name, array in batch.features.items()
    }
