"""How the reader gets given batches out of the shards of an epoch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from preshuffle.dataset.locations import Locations
from preshuffle.dataset.manifest import Shard
from preshuffle.dataset.snapshot import Snapshot


class Fetcher(ABC):
    _most_open = 64

    def __init__(self, snapshot: Snapshot, shards: Sequence[Shard]) -> None:
        self._snapshot, self._shards = snapshot, shards
        self._storage = snapshot.storage
        self._files: dict[int, Any] = {}  # By shard, the one last used at the end.

    @abstractmethod
    def fetch(self, batches: Locations) -> list[bytes]:
        """The batches' records, end to end, with their checksums checked."""

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _file(self, shard: int, opener: Callable[[str], Any]) -> Any:
        if (file := self._files.pop(shard, None)) is None:
            if len(self._files) == self._most_open:
                self._files.pop(next(iter(self._files))).close()
            file = self._snapshot.use(self._shards[shard], opener)
        self._files[shard] = file
        return file


def runs_of(batches: Locations, start: str, size: str) -> list[tuple[int, int, int]]:
    """Joins batches that follow each other in a shard: (shard, start, size) in the given units."""
    shards, starts, sizes = batches["shard"], batches[start], batches[size]
    apart = (shards[1:] != shards[:-1]) | (starts[1:] != (starts + sizes)[:-1])
    firsts = np.flatnonzero(np.append(True, apart))
    columns = shards[firsts], starts[firsts], np.add.reduceat(sizes, firsts)
    return list(zip(*(column.tolist() for column in columns), strict=True))
