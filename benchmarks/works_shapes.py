"""What an awkward shape of input costs. Each group is a usual build, and then the awkward one.

`make stress` runs the same builds, and holds each to its memory limit.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from benchmarks.shape_data import Floats, NumberedRows, Shape, ShortTexts, check_dataset
from benchmarks.trial import INPUT, OUTPUT, Trial, Work

OUTPUT_FORMATS = "tfrecord", "parquet"
USUAL_COUNTS = {
    "rows": 300_000,
    "files": 3000,
    "classes": 10_000,
    "sources": 30,
    "shards": 300,
    "epochs": 50,
}


@dataclass(frozen=True, kw_only=True)
class LimitedBuild(Trial):
    """A trial whose command has a `--memory-limit`."""

    limit_mib: int


def limited_build(
    data: Shape,
    *flags: str,
    batch_size: int = 1,
    limit_mib: int = 512,
    inputs: Sequence[str] = (INPUT,),
) -> LimitedBuild:
    command = [
        *(sys.executable, "-m", "preshuffle", "build", "--output", OUTPUT, "--quiet"),
        *(f"--input={source}" for source in inputs),
        *(f"--memory-limit={limit_mib}MiB", f"--batch-size={batch_size}", *flags),
    ]
    return LimitedBuild(
        contender="preshuffle",
        data=data,
        command=command,
        check=partial(check_dataset, data, batch_size),
        limit_mib=limit_mib,
    )


def _scaled(count: int, scale: float) -> int:
    return max(round(count * scale), 1)


def tiny_files(scale: float) -> Work:
    trials = []
    for input_format, output_format in product(("tfrecord", "csv"), OUTPUT_FORMATS):
        group = f"{input_format} to {output_format}"
        for files in (1, _scaled(20_000, scale)):
            rows = _scaled(200_000, scale)
            data = NumberedRows(rows=rows, classes=10, files=files, format=input_format)
            build = limited_build(data, f"--format={output_format}")
            slow = input_format == "csv" and files > 1
            trials.append(replace(build, group=group, variant=f"{files:,} file(s)", slow=slow))
    return Work(task="the same rows in one file and in very many", trials=trials)


def usual_and_tenfold(what: str, scale: float) -> list[LimitedBuild]:
    """Two builds that differ in one of `USUAL_COUNTS`."""
    usual = _scaled(USUAL_COUNTS[what], scale)
    return [
        replace(_build_with(count, what, scale), group=what, variant=f"{count:,}")
        for count in (usual, 10 * usual)
    ]


def _build_with(count: int, what: str, scale: float) -> LimitedBuild:
    data = NumberedRows(rows=_scaled(USUAL_COUNTS["rows"], scale))
    build = partial(limited_build, batch_size=8)
    if what == "shards":
        return build(data, "--class-by=label", f"--shards={count}")
    if what == "sources":
        data = replace(data, files=count)
        inputs = [f"s{number}={INPUT}/{data.file_name(number)}" for number in range(count)]
        return build(data, "--class-by=label", "--shards=1", inputs=inputs)
    if what == "epochs":  # Each epoch has counts for every class, so there are many of those.
        data = NumberedRows(rows=_scaled(20_000, scale), classes=_scaled(10_000, scale))
        stratified = "--class-by=label", "--batching=stratified"
        return build(data, *stratified, f"--epochs={count}", batch_size=64)
    return build(replace(data, **{what: count}), "--class-by=label", "--shards=1")


def many_of_each(scale: float) -> Work:
    trials = [build for what in USUAL_COUNTS for build in usual_and_tenfold(what, scale)]
    return Work(task="ten times as many of one thing", trials=trials)


def many_columns(scale: float) -> Work:
    trials = []
    for input_format, columns in product(("parquet", "csv"), (400, 4000)):
        data = Floats(rows=_scaled(10**7 // columns, scale), columns=columns, format=input_format)
        build = limited_build(data, "--format=tfrecord")
        trials.append(replace(build, group=input_format, variant=f"{columns:,} columns"))
    return Work(task="as many floats in ten times the columns, to TFRecord", trials=trials)


def long_text(scale: float) -> Work:
    short = ShortTexts(rows=_scaled(100_000, scale))
    inputs = {"without": short, "with": replace(short, long_bytes=_scaled(10_000_000, scale))}
    trials = []
    for output_format, limit_mib in product(OUTPUT_FORMATS, (512, 2048)):
        group = f"to {output_format} within {limit_mib:,} MiB"
        for variant, data in inputs.items():
            build = limited_build(data, f"--format={output_format}", limit_mib=limit_mib)
            trials.append(replace(build, group=group, variant=variant))
    return Work(task="short texts, without and with a long one among them", trials=trials)


def long_texts_together(scale: float) -> Work:
    short = ShortTexts(rows=_scaled(300_000, scale))
    long = replace(short, long_bytes=1_000_000, long_rows=_scaled(100, scale))
    inputs = {"without": short, "at the start": replace(long, start=0), "in the middle": long}
    trials = []
    for output_format, (variant, data) in product(OUTPUT_FORMATS, inputs.items()):
        build = limited_build(data, f"--format={output_format}", limit_mib=2048)
        trials.append(replace(build, group=f"parquet to {output_format}", variant=variant))
    for format_, variant in product(("csv", "jsonl", "txt"), ("without", "in the middle")):
        flags = ["--input-format=text"] * (format_ == "txt")
        build = limited_build(replace(inputs[variant], format=format_), "--format=parquet", *flags)
        trials.append(replace(build, group=f"{format_} to parquet", variant=variant))
    return Work(task="short texts, without and with a run of long ones", trials=trials)


WORKS: dict[str, Callable[[float], Work]] = {
    "tiny-files": tiny_files,
    "many-of-each": many_of_each,
    "many-columns": many_columns,
    "long-text": long_text,
    "long-texts-together": long_texts_together,
}
