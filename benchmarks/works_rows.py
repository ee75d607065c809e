"""Parquet and JSON Lines that stay so, against the tools that their users would reach for."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.entrants import BATCH_SIZE
from benchmarks.row_data import Table, Texts, check_rows, scaled
from benchmarks.tabular import Trips
from benchmarks.trial import INPUT, OUTPUT, Trial, Work, WrongOutputError

TABLE, TEXTS = Table(16_000_000), Texts(1_000_000)
_EPOCHS = 3
_BUILD = "build", "--input", INPUT, "--output", OUTPUT, "--quiet"
_ROOMY = "--memory-limit=4GiB"  # Holds all the rows, as Polars does.

Rows = Table | Texts | Trips


def _ours(data: Rows, variant: str = "", *flags: str, format_: str = "parquet") -> Trial:
    """It syncs its output, although no peer does."""
    return Trial(
        contender="preshuffle",
        variant=variant,
        data=data,
        command=[sys.executable, "-m", "preshuffle", *_BUILD, "--format", format_, *flags],
        check=partial(check_rows, data),
    )


def _peer(data: Rows, name: str) -> Trial:
    return Trial(
        contender=name,
        variant="pyarrow reads and writes, and shuffles nothing" * (name == "floor"),
        data=data,
        command=[sys.executable, "-m", "benchmarks.contenders.row_shufflers", name, INPUT, OUTPUT],
        check=partial(check_rows, data, shuffled=name != "floor"),
    )


def shuffle(data: Rows, peers: list[str], scale: float) -> Work:
    data = scaled(data, scale)
    roomy = [_ours(data, "with 4 GiB", _ROOMY)] if "polars" in peers else []
    trials = [*roomy, _ours(data), *(_peer(data, name) for name in peers)]
    return Work(task="to shuffled Parquet", trials=trials)


def batches(scale: float) -> Work:
    data, size = scaled(TABLE, scale), (f"--batch-size={BATCH_SIZE}", "--remainder=keep")
    modes = [
        _ours(data, mode, _ROOMY, *size, "--class-by=label", f"--batching={mode}")
        for mode in ("pure", "stratified")
    ]
    plain = _ours(data, "without classes", _ROOMY, *size)
    return Work(task=f"to batches of {BATCH_SIZE} in Parquet", trials=[plain, *modes])


def larger(data: Rows, times: int, scale: float) -> Work:
    small, large = scaled(data, scale), scaled(data, times * scale)
    trials = [replace(x, slow=True) for x in (_ours(large), _peer(large, "duckdb"))]
    return Work(task="to shuffled Parquet", trials=[*trials, _ours(small, f"1/{times} of it")])


def lines(scale: float) -> Work:
    data = scaled(replace(TEXTS, format="jsonl"), scale)
    script = 'mkdir "$1" && shuf "$0"/texts.jsonl --output "$1"/all.jsonl'
    command = ["sh", "-c", script, INPUT, OUTPUT]
    shuf = Trial(contender="shuf", data=data, command=command, check=partial(check_rows, data))
    return Work(task="to shuffled JSON Lines", trials=[_ours(data, format_="jsonl"), shuf])


@dataclass(frozen=True)
class BuiltTexts:
    texts: Texts

    @property
    def name(self) -> str:
        return f"built-{self.texts.name}"

    def __str__(self) -> str:
        return f"{self.texts}, built into batches of {BATCH_SIZE}"

    def write(self, folder: Path) -> None:
        with TemporaryDirectory(dir=folder.parent) as source:
            self.texts.write(Path(source))
            places = {INPUT: source, OUTPUT: str(folder)}
            flags = [*(places.get(x, x) for x in _BUILD), "--format=parquet", "--remainder=keep"]
            command = [sys.executable, "-m", "preshuffle", *flags, f"--batch-size={BATCH_SIZE}"]
            subprocess.run(command, check=True)

    def check(self, source: Path, output: Path) -> None:
        if (rows := int(output.read_text())) != _EPOCHS * self.texts.rows:
            raise WrongOutputError(f"{rows:,} rows were read")


def read(scale: float) -> Work:
    data = BuiltTexts(scaled(TEXTS, scale))
    script = sys.executable, "-m", "benchmarks.contenders.row_readers"
    ways = {
        "preshuffle": "batch.table",
        "pyarrow": "iter_batches",
        "datasets": "a buffer of 10,000",
    }
    trials = [
        Trial(
            contender=way,
            variant=variant,
            data=data,
            command=[*script, way, INPUT, OUTPUT, str(BATCH_SIZE), str(_EPOCHS)],
            check=data.check,
            slow=way == "datasets",
        )
        for way, variant in ways.items()
    ]
    return Work(task=f"{_EPOCHS} epochs of tables", trials=trials)


WORKS: dict[str, Callable[[float], Work]] = {
    "rows-table": partial(shuffle, TABLE, ["polars", "duckdb", "floor"]),
    "rows-texts": partial(shuffle, TEXTS, ["polars", "duckdb", "floor"]),
    "rows-table-batches": batches,
    "rows-table-threefold": partial(larger, TABLE, 3),
    "rows-texts-threefold": partial(larger, TEXTS, 3),
    "rows-jsonl": lines,
    "rows-csv": partial(shuffle, Trips(6_400_000, "csv"), ["duckdb"]),
    "read-tables": read,
}
