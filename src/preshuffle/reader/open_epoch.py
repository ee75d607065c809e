"""`OpenEpoch`: the indexes and the open shards of the epoch that is being read."""

from preshuffle.dataset.open import StoredDataset
from preshuffle.outputs.fetcher import Fetcher
from preshuffle.reader.epoch_order import EpochOrder


class OpenEpoch:
    """Holds one epoch at a time. After `close`, it opens the next one that it is asked for."""

    def __init__(
        self, dataset: StoredDataset, split: str, reshuffle: bool, kept_steps: int
    ) -> None:
        self._dataset, self._split = dataset, split
        self._reshuffle, self._kept_steps = reshuffle, kept_steps
        self._current: tuple[int, EpochOrder, Fetcher] | None = None

    def at(self, epoch: int) -> tuple[EpochOrder, Fetcher]:
        if self._current is None or self._current[0] != epoch:
            self.close()
            order = EpochOrder(
                self._dataset,
                self._split,
                epoch,
                reshuffle=self._reshuffle,
                kept_steps=self._kept_steps,
            )
            self._current = epoch, order, order.output.fetcher(self._dataset, order.stored.shards)
        return self._current[1:]

    def close(self) -> None:
        if current := self._current:
            self._current = None
            current[2].close()
