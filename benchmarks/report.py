"""Present results, as Markdown and as JSON."""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import psutil

from benchmarks.rounds import Result
from benchmarks.trial import Work

_PACKAGES = (
    "preshuffle",
    "apache-beam",
    "tensorflow",
    "tensorflow-datasets",
    "numpy",
    "pyarrow",
    "polars",
    "duckdb",
    "datasets",
    "trl",
    "grain",
    "tokenizers",
    "datatrove",
    "sentence-transformers",
    "protobuf",
    "google-crc32c",
)


def machine() -> str:
    """One line that names the hardware and the versions."""
    versions = ", ".join(f"{package} {_version(package)}" for package in _PACKAGES)
    return (
        f"{_processor()}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()}; Python {platform.python_version()}, {versions}"
    )


def markdown(name: str, work: Work, results: Sequence[Result]) -> str:
    inputs = "; ".join(dict.fromkeys(str(result.trial.data) for result in results))
    ratio = "time per byte written" if work.per_byte else "time"
    rows = [
        ["contender", "median time", "range", f"{ratio}, as a ratio", "peak memory", "runs"],
        ["---", *["---:"] * 5],
        *(_row(result, _ratio(result, work, results)) for result in results),
    ]
    if any(notes := [_note(result) for result in results]):
        rows = [[*row, note] for row, note in zip(rows, ["note", "---", *notes], strict=True)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"### {name}: {work.task}\n\n{inputs}.\n\n{table}\n" + (
        _further(results) if work.further else ""
    )


def _note(result: Result) -> str:
    if not result.tokens:
        return result.note or ""
    return f"{result.tokens:,} tokens, {result.tokens / result.median_seconds / 1e6:.2f} M a second"


def _further(results: Sequence[Result]) -> str:
    """The cost of a gigabyte without that of starting up, which hides it on small inputs."""
    costs = {
        small.trial.contender: (large.median_seconds - small.median_seconds)
        / ((large.bytes_written - small.bytes_written) / 1e9)
        for small, large in zip(results[::2], results[1::2], strict=True)
        if not (small.failure or large.failure)
    }
    first = next(iter(costs.values()), 0)
    rows = [f"| {name} | {cost:.1f} s | {cost / first:.2f} |\n" for name, cost in costs.items()]
    return "\n| contender | each further GB | as a ratio |\n| --- | ---: | ---: |\n" + "".join(rows)


def as_json(work: Work, results: Sequence[Result]) -> list[dict[str, object]]:
    return [
        {
            "contender": result.trial.contender,
            "group": result.trial.group,
            "variant": result.trial.variant,
            "data": result.trial.data.name,
            "failure": result.failure,
            "note": result.note,
            "tokens": result.tokens,
            "median_seconds": None if result.failure else result.median_seconds,
            "ratio": _ratio(result, work, results),
            "peak_bytes": result.peak_bytes,
            "bytes_written": result.bytes_written,
            "runs": [asdict(run) for run in result.runs],
        }
        for result in results
    ]


def _row(result: Result, ratio: float | None) -> list[str]:
    memory = f"{result.peak_bytes / 2**20:,.0f} MiB"
    if result.failure:
        return [str(result.trial), result.failure.replace("|", r"\|"), "", "", memory, ""]
    seconds = [run.seconds for run in result.runs]
    return [
        str(result.trial),
        f"{result.median_seconds:.2f} s",
        f"{min(seconds):.2f} to {max(seconds):.2f} s" if len(seconds) > 1 else "",
        "" if ratio is None else f"{ratio:.2f}",
        memory,
        str(len(seconds)),
    ]


def _ratio(result: Result, work: Work, results: Sequence[Result]) -> float | None:
    """The cost over that of its group's first trial, if both ran to the end."""
    group = result.trial.group
    first = next(trial for trial in work.trials if trial.group == group)
    baseline = next(other for other in results if other.trial.group == group)
    if baseline.trial is not first or baseline.failure or result.failure:
        return None
    ratio = result.median_seconds / baseline.median_seconds
    return ratio * baseline.bytes_written / result.bytes_written if work.per_byte else ratio


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.machine()


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"
