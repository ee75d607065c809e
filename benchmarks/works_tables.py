"""A gigabyte of CSV or of Parquet, to shuffled TFRecord."""

import sys
from collections.abc import Callable
from functools import partial

from benchmarks.tabular import Trips
from benchmarks.trial import INPUT, OUTPUT, Trial, Work


def against_pandas(format_: str, rows: int, scale: float) -> Work:
    data = Trips(max(round(rows * scale), 1), format_)
    ours = ["preshuffle", "build", "--input", INPUT, "--output", OUTPUT, "--quiet"]
    theirs = ["benchmarks.contenders.pandas_loop", INPUT, OUTPUT]
    trial = partial(Trial, data=data, check=data.check)
    trials = [
        trial(contender="preshuffle", command=[sys.executable, "-m", *ours]),
        trial(contender="pandas-loop", command=[sys.executable, "-m", *theirs], slow=True),
    ]
    return Work(task="a plain shuffle", trials=trials)


WORKS: dict[str, Callable[[float], Work]] = {
    "csv": partial(against_pandas, "csv", 6_400_000),
    "parquet": partial(against_pandas, "parquet", 11_000_000),
}
