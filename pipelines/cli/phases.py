"""Counts how far a local build has come, for progress.py to show."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from preshuffle.dataset.manifest import SourceInfo
from preshuffle.outputs import OutputFormat
from preshuffle.pipelines.runners.disk_space import joined_bytes
from preshuffle.planning.plan import Plan
from preshuffle.report.words import duration, size
from preshuffle.transforms._runtime.monitor import LocalMonitor


@dataclass
class Phase:
    name: str
    started: float
    total: int | None = None  # Bytes of records, if that is known or can be estimated.
    done: int = 0
    ended: float | None = None

    def figures(self, now: float) -> str:
        """Bytes, rate and time, as far as they are known."""
        spent = max((now if self.ended is None else self.ended) - self.started, 1e-3)
        if not self.done:
            return duration(spent)
        rate = f"{size(self.done / spent)}/s"
        if self.ended is not None:
            return f"{size(self.done)} in {duration(spent)}, {rate}"
        if self.total is None or self.done > self.total:
            return f"{size(self.done)}, {rate}"
        if self.done == self.total:
            return f"{size(self.done)}, finishing"
        left = duration(spent * (self.total - self.done) / self.done)
        return f"{size(self.done)} of {size(self.total)}, {rate}, {left} left"


class PhaseMonitor(LocalMonitor):
    """The local runner finishes one stage before it starts the next, so phases never overlap."""

    def __init__(self, output: OutputFormat, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._output, self.clock = output, clock
        self.phases = [Phase("list", clock())]
        self._lock = threading.Lock()
        self._totals: dict[str, int] = {}
        self._latest = clock()  # When a worker last reported.
        self._input = self._consumed = self._yielded = 0
        self._pending = Counter[int]()  # Each worker's records since it last finished a chunk.

    def listed(self, sources: Sequence[SourceInfo]) -> None:
        self._input = sum(source.bytes for source in sources)
        self._begin("read", self.clock())

    def consumed(self, nbytes: int) -> None:
        # Text and compressed files give more bytes of records than they hold, or fewer.
        with self._lock:
            self._consumed += nbytes
            self._yielded += self._pending.pop(threading.get_ident(), 0)
            self.phases[-1].total = self._input * self._yielded // max(self._consumed, 1)

    def planned(self, plan: Plan) -> None:
        super().planned(plan)
        self._totals = {
            "shuffle": int(plan.counted.bytes.sum()),
            "write": plan.payload_bytes,
            "join": joined_bytes(plan, self._output),
        }
        self._begin("shuffle", self.clock())

    def advance(self, phase: str, nbytes: int) -> None:
        super().advance(phase, nbytes)
        with self._lock:
            if phase != self.phases[-1].name:
                self._begin(phase, self._latest)
            self.phases[-1].done += nbytes
            self._pending[threading.get_ident()] += nbytes
            self._latest = self.clock()

    def finish(self) -> None:
        self.phases[-1].ended = self.clock()

    def _begin(self, name: str, now: float) -> None:
        self.phases[-1].ended = self._latest = now
        self.phases.append(Phase(name, now, self._totals.get(name)))
