"""`Dataset.as_grain`: the batches as a Grain MapDataset."""

import operator
import os
from typing import Any

import grain

from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.random_access import RandomAccess

_NO_THREADS = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)

# The arguments that decide which examples an index stands for.
_SELECTING = (
    "epoch",
    "start",
    "rank",
    "world_size",
    "reshuffle",
    "leftover",
    "epochs",
    "skip",
    "split_batches",
)


class GrainBatches(grain.MapDataset):
    """Element i is the reader's i-th batch. Past the end it starts over, as `repeat` expects."""

    def __init__(self, reader: BatchReader) -> None:
        super().__init__()
        self._reader, self._length = reader, len(reader.request)
        # A forked child lacks its parent's thread, and must not share the positions of its files.
        self._by_process: dict[int, RandomAccess] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_process": {}}

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        """`grain.DataLoader` refuses a checkpoint whose source had another, so it has no path."""
        request = self._reader.request
        facts = self._reader.source | {name: getattr(request, name) for name in _SELECTING}
        arguments = ", ".join(f"{name}={value!r}" for name, value in facts.items())
        return f"GrainBatches({arguments})"

    def to_iter_dataset(self, read_options: Any = None, **settings: Any) -> Any:
        """We read ahead ourselves. Grain's default is slower, and holds 500 batches in memory."""
        return super().to_iter_dataset(read_options or _NO_THREADS, **settings)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self.slice(index)
        if not self._length:
            raise IndexError("The dataset has no batches.")
        if (process := os.getpid()) not in self._by_process:
            self._by_process.setdefault(process, RandomAccess(self._reader))
        return self._by_process[process].take(operator.index(index) % self._length)
