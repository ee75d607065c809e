"""`PassCounter`: the epoch that a loop means when it counts its passes from 0."""

from typing import Any

from preshuffle.reader.request import ReadRequest


class PassCounter:
    """An epoch that the user has chosen is the next to be read, and the count goes on from it."""

    def __init__(self, request: ReadRequest) -> None:
        self._request, self._span = request, len(request.epoch_numbers)
        self._first = 0  # The epoch that pass 0 stands for.
        self._chosen = request.epoch or None
        self._last: tuple[Any, int] | None = None  # The prepared loader that ran, and its count.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def choose(self, epoch: int) -> None:
        self._chosen = epoch

    def epoch_of(self, count: int) -> int:
        if self._chosen is not None:
            self._first, self._chosen = self._chosen - count * self._span, None
        return self._first + count * self._span

    def notice(self, prepared: Any, count: int) -> None:
        """`skip_first_batches` copies a loader, and the original does not count the copy's pass."""
        if self._last:
            last_loader, last_count = self._last
            if last_loader is not prepared and last_count == count < last_loader.iteration:
                self._first += self._span
        self._last = prepared, count

    def lengths(self, counts: range) -> list[int]:
        """The lengths that occur among these passes. They repeat with the stored epochs."""
        counts = counts[: len(self._request.stored_steps) + 1]
        return sorted({len(self._request.at_epoch(self.epoch_of(count))) for count in counts})
