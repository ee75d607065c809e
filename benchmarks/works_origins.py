"""What `--origins` and `--split-by @content` add to a build of each kind of payload."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import entrants
from benchmarks.row_data import check_rows, scaled
from benchmarks.tabular import Trips
from benchmarks.trial import Trial, Work
from benchmarks.works_rows import TABLE, TEXTS, Rows
from benchmarks.zipf import ZipfExamples


def _compare(plain: Trial) -> Work:
    def check(source: Path, output: Path) -> str:
        plain.check(source, output)
        tables = list(output.glob("_tables/origins-*"))
        examples = sum(pq.read_metadata(path).num_rows for path in tables)
        nbytes = sum(path.stat().st_size for path in [*tables, output / "_tables/files.parquet"])
        return f"{nbytes / examples:.1f} bytes an example"

    split = "--split=train=0.9,test=0.1", "--split-by=@content"
    trials = [
        replace(plain, variant="plain"),
        replace(plain, variant="--origins", command=[*plain.command, "--origins"], check=check),
        replace(plain, variant="--split-by @content", command=[*plain.command, *split]),
    ]
    return Work(task="with origins, and with stable splits", trials=trials)


def records(scale: float) -> Work:
    return _compare(
        entrants.unsynced(ZipfExamples(count=4_000_000, record_bytes=250).scaled(scale))
    )


def rows(data: Rows, format_: str, scale: float) -> Work:
    data, command = scaled(data, scale), entrants.unsynced_build("--format", format_)
    check = partial(check_rows, data)
    return _compare(Trial(contender="preshuffle", data=data, command=command, check=check))


WORKS: dict[str, Callable[[float], Work]] = {
    "origins-records": records,
    "origins-table": partial(rows, TABLE, "parquet"),
    "origins-jsonl": partial(rows, replace(TEXTS, format="jsonl"), "jsonl"),
    "origins-csv": partial(rows, Trips(6_400_000, "csv"), "parquet"),
}
