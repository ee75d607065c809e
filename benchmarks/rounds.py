"""Run trials in interleaved rounds, so that a drift in the machine's speed falls on all alike."""

import os
import signal
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.cache import cached
from benchmarks.measure import Measurement, measure
from benchmarks.trial import Trial, WrongOutputError

DEFAULT_RUNS = 3


@dataclass
class Result:
    trial: Trial
    runs: list[Measurement] = field(default_factory=list)
    bytes_written: int = 0
    failure: str | None = None
    note: str | None = None
    tokens: int = 0

    @property
    def median_seconds(self) -> float:
        return statistics.median(run.seconds for run in self.runs)

    @property
    def peak_bytes(self) -> int:
        return max(run.peak_bytes for run in self.runs)


def run_rounds(trials: Sequence[Trial], cache: Path, runs: int | None) -> list[Result]:
    """Run each trial `runs` times. One that fails is recorded as such, and sits out the rest."""
    results = [Result(trial) for trial in trials]
    for index in range(runs or DEFAULT_RUNS):
        for result in results:
            if result.failure or (result.trial.slow and index and not runs):
                continue
            _run_once(result, cache)
            outcome = result.failure or f"{result.runs[-1].seconds:.2f} s"
            print(f"round {index + 1}, {result.trial}: {outcome}", file=sys.stderr)
    return results


def _run_once(result: Result, cache: Path) -> None:
    trial = result.trial
    source = cached(trial.data, cache)
    with TemporaryDirectory(prefix="run-", dir=cache) as scratch:
        output, log = Path(scratch, "output"), Path(scratch, "log")
        # No contender should pay for writing back another's pages, or for reading the disk first.
        os.sync()
        _warm(source)
        run = measure(trial.command_on(source, output), log)

        result.runs.append(run)
        result.failure = _failure(run, log)
        if result.failure or len(result.runs) > 1:
            return
        result.bytes_written = sum(path.stat().st_size for path in _files(output))
        try:
            if trial.check:
                result.note = trial.check(source, output)
            if trial.tokens:
                result.tokens = trial.tokens(source, output)
        except WrongOutputError as error:
            result.failure = f"wrong output: {error}"


def _warm(folder: Path) -> None:
    buffer = bytearray(1 << 20)
    for path in _files(folder):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _failure(run: Measurement, log: Path) -> str | None:
    if run.out_of_memory:
        return "out of memory"
    if run.exit_status == -signal.SIGKILL:
        return "killed, probably for lack of memory"
    if run.exit_status:
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"failed with status {run.exit_status}: {last_line[:200]}"
    return None
