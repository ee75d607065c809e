"""What an output format provides to the reader: random access to the batches of an epoch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.dataset.index import BatchLocations
from preshuffle.dataset.manifest import Shard
from preshuffle.dataset.open import StoredDataset


class Fetcher(ABC):
    """Reads batches from the shards of one epoch, and keeps the last few shards open."""

    _most_open = 64

    def __init__(self, dataset: StoredDataset, shards: Sequence[Shard]) -> None:
        self._dataset, self._shards = dataset, shards
        self._storage = dataset.storage
        self._files: dict[int, Any] = {}  # By shard, the one last used at the end.

    @abstractmethod
    def fetch(self, batches: BatchLocations) -> list[bytes] | pa.Table:
        """The batches' Examples, lines or rows, in order. Raises `DataError` at any damage."""

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _file(self, shard: int, opener: Callable[[str], Any]) -> Any:
        """A shard's open file. `opener` takes its path, and gives something with `close`."""
        if (file := self._files.pop(shard, None)) is None:
            if len(self._files) == self._most_open:
                self._files.pop(next(iter(self._files))).close()
            file = self._dataset.use(self._shards[shard], opener)
        self._files[shard] = file
        return file


def runs_of(batches: BatchLocations, start: str, size: str) -> list[tuple[int, int, int]]:
    """Joins neighbouring batches into runs of (shard, start, size), using the fields so named."""
    shards, starts, sizes = batches["shard"], batches[start], batches[size]
    apart = (shards[1:] != shards[:-1]) | (starts[1:] != (starts + sizes)[:-1])
    firsts = np.flatnonzero(np.append(True, apart))
    columns = shards[firsts], starts[firsts], np.add.reduceat(sizes, firsts)
    return list(zip(*(column.tolist() for column in columns), strict=True))
