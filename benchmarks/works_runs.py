"""A continuation and `--dedup-by`, each against the same build without it."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.checks import require
from benchmarks.row_data import Table, scaled, write_parquet
from benchmarks.sequence_data import TOKENS, Sequences
from benchmarks.trial import INPUT, OUTPUT, Trial, Work
from benchmarks.works_rows import TABLE
from benchmarks.works_sequences import LENGTH, LONG

Rows = Table | Sequences
_BUILD = sys.executable, "-m", "preshuffle", "build", "--quiet", "--format=parquet"
_SEEN, _TASK = 0.6, "to shuffled Parquet"


def _flags(data: Rows) -> tuple[str, ...]:
    packing = f"--pack={TOKENS}", f"--pack-length={LENGTH}", "--batch-size=8"
    return "--remainder=keep", *(packing if isinstance(data, Sequences) else ["--batch-size=256"])


def _counts(folder: Path, rows: int | None = None) -> np.ndarray:
    """How often each id, or else each token, is in a folder's first rows."""
    counts = np.zeros(0, np.int64)
    for file in map(pq.ParquetFile, sorted(folder.glob("*.parquet"))):
        name = TOKENS if TOKENS in file.schema_arrow.names else "id"
        for batch in file.iter_batches(4096 if name == TOKENS else 1 << 20, columns=[name]):
            column, rows = batch[name][:rows], rows and max(rows - len(batch), 0)
            values = np.asarray(column.flatten() if name == TOKENS else column)
            more = np.bincount(values, minlength=len(counts))
            more[: len(counts)] += counts
            counts = more
    return counts


def _require_same(found: np.ndarray, wanted: np.ndarray) -> None:
    require(
        np.array_equal(np.trim_zeros(found, "b"), np.trim_zeros(wanted, "b")), "the counts differ"
    )


@dataclass(frozen=True)
class Begun:
    """The folder `input`, and the dataset `old` with a config that continues it."""

    data: Rows

    @property
    def name(self) -> str:
        return f"begun-{self.data.name}"

    def __str__(self) -> str:
        return str(self.data)

    def write(self, folder: Path) -> None:
        (folder / "input").mkdir()
        self.data.write(folder / "input")
        places = f"--input={folder}/input", f"--output={folder}/old"
        subprocess.run([*_BUILD, *places, *_flags(self.data)], check=True)
        manifest = json.loads((folder / "old/manifest.json").read_text())
        step = int(manifest["splits"]["train"]["epochs"][0]["steps"] * _SEEN)
        (folder / "step.yaml").write_text(f"at_step: {step}\n")

    def check_fresh(self, source: Path, output: Path) -> None:
        _require_same(_counts(output), _counts(source / "input"))

    def check_continued(self, source: Path, output: Path) -> str:
        step = int((source / "step.yaml").read_text().split()[1])
        size = json.loads((output / "manifest.json").read_text())["options"]["batch_size"]
        unseen, seen = _counts(source / "input"), _counts(source / "old", step * size)
        unseen[: len(seen)] -= seen
        _require_same(_counts(output), unseen)
        history = sum(path.stat().st_size for path in output.glob("_tables/history-*"))
        return f"a history of {history / (1 << 20):.0f} MiB"


@dataclass(frozen=True)
class Doubled:
    """Rows of which the last tenth of each row group are copies from an earlier one."""

    data: Rows

    @property
    def rows(self) -> int:
        return self.data.rows

    @property
    def group_rows(self) -> int:
        return self.data.group_rows

    @property
    def name(self) -> str:
        return f"doubled-{self.data.name}"

    def __str__(self) -> str:
        return f"{self.data}, of which a tenth are copies"

    def group(self, first: int) -> pa.Table:
        own, other = self.data.group(first), self.data.group(max(first - 7 * self.group_rows, 0))
        copies = len(own) // 10
        return pa.concat_tables([own[: len(own) - copies], other[:copies]])

    def write(self, folder: Path) -> None:
        write_parquet(self, folder)

    def check(self, source: Path, output: Path) -> None:
        import duckdb

        values = f"unnest({TOKENS})" if isinstance(self.data, Sequences) else "id"
        distinct = f"SELECT DISTINCT ON ({self.key}) * FROM read_parquet($files)"
        query = f"SELECT x, count(*) AS n FROM (SELECT {values} AS x FROM ({distinct})) GROUP BY x"
        counted = duckdb.execute(query, {"files": f"{source}/*.parquet"}).fetchnumpy()
        _require_same(_counts(output), np.bincount(counted["x"], counted["n"]).astype(np.int64))

    @property
    def key(self) -> str:
        return TOKENS if isinstance(self.data, Sequences) else "id"


def _ours(
    data: Begun | Doubled, variant: str, check: Callable[..., str | None], *flags: str
) -> Trial:
    command = [*_BUILD, f"--output={OUTPUT}", *_flags(data.data), *flags]
    return Trial(contender="preshuffle", variant=variant, data=data, command=command, check=check)


def _continuation(data: Begun, variant: str, *flags: str) -> Trial:
    old = f"--continue-from={INPUT}/old", f"--config={INPUT}/step.yaml"
    return _ours(data, variant, data.check_continued, f"--input={INPUT}/input", *old, *flags)


def _distinct(data: Doubled, by: str, *flags: str) -> Trial:
    return _ours(
        data, f"--dedup-by {by}", data.check, f"--input={INPUT}", f"--dedup-by={by}", *flags
    )


def continued(rows: Rows, scale: float) -> Work:
    data = Begun(scaled(rows, scale))
    fresh = _ours(data, "a fresh build", data.check_fresh, f"--input={INPUT}/input")
    return Work(task=_TASK, trials=[fresh, _continuation(data, f"continued at {_SEEN:.0%}")])


def deduplicated(rows: Rows, scale: float) -> Work:
    def check_all(source: Path, output: Path) -> None:
        _require_same(_counts(output), _counts(source))

    data = Doubled(scaled(rows, scale))
    plain, ours = _ours(data, "plain", check_all, f"--input={INPUT}"), _distinct(data, "@content")
    script = sys.executable, "-m", "benchmarks.contenders.row_shufflers"
    command, variant = [*script, "duckdb-distinct", INPUT, OUTPUT], f"DISTINCT ON ({data.key})"
    peer = replace(ours, contender="duckdb", variant=variant, command=command)
    return Work(task=_TASK, trials=[plain, ours, peer])


def tenfold(scale: float) -> Work:
    """The limit is low, since a build would otherwise keep more of the larger input in memory."""
    trials, limit = [], "--memory-limit=512MiB"
    for name, rows in (("table", TABLE), ("tokens", LONG)):
        sizes = [scaled(rows, scale * share) for share in (0.1, 1)]
        continuing = [_continuation(Begun(data), "continued", limit) for data in sizes]
        distinct = [_distinct(Doubled(data), "@content", limit) for data in sizes]
        for pair in (continuing, distinct):
            for trial, data in zip(pair, sizes, strict=True):
                group = f"{name}, {trial.variant}"
                trials.append(replace(trial, group=group, variant=f"{data.rows:,}", slow=True))
    return Work(task="within 512 MiB", trials=trials)


WORKS: dict[str, Callable[[float], Work]] = {
    "continue-table": partial(continued, TABLE),
    "continue-tokens": partial(continued, LONG),
    "dedup-table": partial(deduplicated, TABLE),
    "dedup-tokens": partial(deduplicated, LONG),
    "runs-tenfold": tenfold,
}
