"""Lets the driver of a local run watch its worker threads, and stop them."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from preshuffle.dataset.manifest import SourceInfo
from preshuffle.planning.plan import Plan
from preshuffle.transforms._runtime.uncopied import Uncopied

T = TypeVar("T")

_PATIENCE = 2.0  # Seconds.
_END = object()


class Stopped(Exception):
    """Ends a worker, because another one has failed or the user has interrupted the build."""


class Monitor:
    """Does nothing. On a cluster, the runner itself shows progress and stops the workers."""

    def listed(self, sources: Sequence[SourceInfo]) -> None:
        """Reports the input's files."""

    def planned(self, plan: Plan) -> None:
        """Reports the plan, before any example is moved."""

    def advance(self, phase: str, nbytes: int) -> None:
        """Reports bytes of records that have been through a phase."""

    def consumed(self, nbytes: int) -> None:
        """Reports the bytes of input files from which this worker's latest records came."""

    def watch(self, work: Callable[[], Iterable[T]]) -> Iterable[T]:
        return work()


class LocalMonitor(Monitor, Uncopied):
    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.on_plan: list[Callable[[Plan], None]] = []  # Each may refuse the plan by raising.
        self._patience: float | None = _PATIENCE
        self._busy: list[int] = []  # The threads that are at work.
        self._changed = threading.Condition()

    def planned(self, plan: Plan) -> None:
        self._patience = None
        for listener in self.on_plan:
            listener(plan)

    def advance(self, phase: str, nbytes: int) -> None:
        if self.error is not None:
            raise Stopped

    def watch(self, work: Callable[[], Iterable[T]]) -> Iterator[T]:
        results = iter(self._working(work))
        while (result := self._working(next, results, _END)) is not _END:
            yield result

    def stop(self, error: BaseException) -> BaseException:
        """Waits until no worker is at work or can start any, and gives the first error of all.

        Before there is a plan, a worker may be minutes into surveying a file. That writes nothing,
        so it is not waited for. Later, one may be committing, and always is.
        """
        with self._changed:
            self.error = self.error or error
            # This thread may be a worker too, which was interrupted while it was marked as busy.
            self._changed.wait_for(
                lambda: set(self._busy) <= {threading.get_ident()}, self._patience
            )
            return self.error

    def _working(self, step: Callable[..., Any], *arguments: Any) -> Any:
        # This runs for every element, so it takes no lock: it marks its thread as busy before
        # it looks for an error, and `stop` sets the error before it looks for busy threads.
        self._busy.append(threading.get_ident())
        try:
            if self.error is not None:
                raise Stopped
            return step(*arguments)
        except Exception as error:
            self.error = self.error or error
            raise Stopped from None
        finally:
            self._busy.remove(threading.get_ident())
            if self.error is not None:
                with self._changed:
                    self._changed.notify_all()
