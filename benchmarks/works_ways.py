"""Each way in which a local build moves payloads, against files, which serve for any input."""

import sys
from collections.abc import Callable
from dataclasses import replace

from benchmarks.entrants import preshuffle
from benchmarks.trial import Trial, Work
from benchmarks.works_rows import TABLE, TEXTS, shuffle
from benchmarks.zipf import ZipfExamples

_GIGABYTE = 10**9


def _each_way(trial: Trial, group: str, *ways: str) -> list[Trial]:
    script = sys.executable, "-m", "benchmarks.contenders.one_way"
    return [
        replace(trial, group=group, variant=way, command=[*script, way, *trial.command[3:]])
        for way in ("files", *ways)
    ]


def records(scale: float) -> Work:
    trials = []
    for size in (250, 2000, 60_000):
        data = ZipfExamples(count=_GIGABYTE // size, record_bytes=size).scaled(scale)
        trials += _each_way(preshuffle(data), f"{size:,} B", "mapped", "cached", "large")
    return Work(task="pure batches in each way", trials=trials)


def rows(scale: float) -> Work:
    trials = []
    for name, data in {"table": TABLE, "texts": TEXTS}.items():
        for trial in shuffle(data, ["polars"], scale).trials[:2]:
            trials += _each_way(trial, f"{name} {trial.variant}".strip(), "shelf")
    return Work(task="to shuffled Parquet in each way", trials=trials)


WORKS: dict[str, Callable[[float], Work]] = {"ways-records": records, "ways-rows": rows}
