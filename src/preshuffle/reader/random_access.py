"""Gives a reader's batches by their numbers, and reads ahead where the numbers come in order."""

import collections
import itertools
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from preshuffle.reader.batch_reader import BatchGroup, BatchReader
from preshuffle.reader.features import labelled
from preshuffle.reader.reshuffle import SECTION_STEPS

_WATCHED = 32  # The requests from which the stride is judged.
_LEAST_EVIDENCE = 4  # So many equal gaps are no accident.
_MOST_LATE = 64  # How many requests may overtake another, which still finds its batch waiting.


class RandomAccess:
    """Any thread of one process can have any batch at any time.

    A loader asks for every n-th batch, where n is its workers times its hosts, and its threads
    swap some requests. It does not tell us n, so we take the usual gap between recent requests.
    Then we read as worker `i % n` of n would: forwards, one group ahead, and no batch of another
    worker. Batches wait here until they are asked for. Without a usual gap, we read just one.
    """

    def __init__(self, reader: BatchReader) -> None:
        self._reader, self._length = reader, len(reader.request)
        self._recent: collections.deque[int] = collections.deque(maxlen=_WATCHED)
        self._waiting: dict[int, Any] = {}  # Elements by number, the oldest first.
        # One thread does all the work, since allocators keep freed memory for each thread.
        self._thread = ThreadPoolExecutor(1, "preshuffle-reader")
        self._opened = reader.open(kept_steps=SECTION_STEPS)
        self._groups: Iterator[BatchGroup] = iter(())
        self._ahead: Future[list[Any]] | None = None  # The next group, while this one is in use.
        self._coming = range(0)  # The numbers of the batches in that group and the later ones.
        weakref.finalize(self, self._opened.close).atexit = False

    def take(self, number: int) -> Any:
        """A batch as the request's element. Nobody else gets it, so the caller may change it."""
        self._recent.append(number)
        if (element := self._waiting.pop(number, None)) is not None:
            return element
        return self._thread.submit(self._read, number).result()

    def _read(self, number: int) -> Any:
        if (read_meanwhile := self._waiting.pop(number, None)) is not None:
            return read_meanwhile
        stride = self._stride()
        if stride != self._coming.step or number not in self._coming[:_MOST_LATE]:
            self._start_at(number, stride)
        wanted = None
        while wanted is None:
            elements = self._next_group()
            wanted = elements.pop(number, None)
            for unasked in list(self._waiting)[: -_MOST_LATE - len(elements)]:
                self._waiting.pop(unasked, None)
            self._waiting.update(elements)
        if self._coming:
            self._ahead = self._thread.submit(self._read_group)
        return wanted

    def _start_at(self, number: int, stride: int) -> None:
        if self._ahead:
            self._ahead.cancel()
        taken, worker = divmod(number, stride)
        self._groups = self._reader.read(self._opened, worker, stride, taken)
        self._ahead, self._coming = None, range(number, self._length, stride)

    def _stride(self) -> int:
        """The usual gap between requests. If there is none, one that leads past the end."""
        gaps = [b - a for a, b in itertools.pairwise(sorted(set(self._recent.copy())))]
        for gap, count in collections.Counter(gaps).most_common(1):
            if count >= max(len(gaps) / 2, _LEAST_EVIDENCE):
                return gap
        return self._length

    def _next_group(self) -> dict[int, Any]:
        numbers, self._coming = self._coming, range(0)  # After a failure, we start anew.
        ahead, self._ahead = self._ahead, None
        # We are in the one thread, so that task is either done or still queued behind us.
        elements = ahead.result() if ahead and not ahead.cancel() else self._read_group()
        self._coming = numbers[len(elements) :]
        return dict(zip(numbers, elements, strict=False))

    def _read_group(self) -> list[Any]:
        try:
            return list(self._elements_in(next(self._groups)))
        except Exception:
            self._opened.close()  # It may have left a compressed file at any position.
            raise

    def _elements_in(self, group: BatchGroup) -> Iterator[Any]:
        request = self._reader.request
        for at, batch in zip(group.bounds[:-1], self._reader.batches_in(group), strict=True):
            examples = batch.features if request.parse else batch.records
            yield labelled(examples, request.label, group.labels[at : at + len(batch)].copy())
