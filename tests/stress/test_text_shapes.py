"""JSON with very many keys, and lines that have no end, at full size."""

import bz2
import gzip
import json
import lzma
import shutil

import pyarrow as pa
import pytest

from benchmarks.measure import measure
from preshuffle.verify.dataset_checks import verify
from tests.support import command


def keys(count, prefix="k"):
    return {f"{prefix}{number}": number for number in range(count)}


# Each with what becomes of it as columns: None if it is built, or a part of the refusal.
MANY_KEYS = {
    "200,000": (lambda: [keys(200_000)] * 3, "more than 10,000 columns"),
    "90,000": (lambda: [keys(90_000)] * 3, "more than 10,000 columns"),
    "29,000": (lambda: [keys(29_000)] * 3, "more than 10,000 columns"),
    "nested": (lambda: [{"id": 1, "m": keys(200_000)}] * 3, None),
    "in nine objects": (lambda: [dict.fromkeys(keys(9), keys(9900))] * 3, "too many different"),
    "in two levels": (lambda: [{"m": dict.fromkeys(keys(500), keys(500))}] * 3, "m=json"),
    "in a list": (
        lambda: [{"m": [{"id": 1, f"k{n % 5000}": 1} for n in range(50_000)]}] * 3,
        "m=json",
    ),
    "distinct": (lambda: [keys(1000, f"{n}-") for n in range(1000)], "more than 10,000 columns"),
    "distinct and nested": (lambda: [{"m": keys(1000, f"{n}-")} for n in range(1000)], None),
    "in the last line": (lambda: [{"id": 0}] * 30_000 + [keys(3000)], None),
}


@pytest.fixture
def run_build(tmp_path, out):
    def run(source, *flags):
        build = command("build", "--input", source, "--output", out, *flags)
        return measure(build, tmp_path / "log"), (tmp_path / "log").read_text()

    yield run
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("format_", ["jsonl", "parquet", "tfrecord"])
@pytest.mark.parametrize("shape", MANY_KEYS)
def test_many_keys_are_built_or_refused_within_the_limit(tmp_path, out, run_build, shape, format_):
    make, refusal = MANY_KEYS[shape]
    lines = [json.dumps(row) + "\n" for row in make()]
    (tmp_path / "in.jsonl").write_text("".join(lines))
    run, log = run_build(tmp_path / "in.jsonl", "--format", format_, "--memory-limit=512MiB")
    assert run.peak_bytes < 512 << 20
    if refusal and format_ != "jsonl":
        assert run.exit_status == 1 and refusal in log
        return
    assert run.exit_status == 0
    if format_ == "jsonl":
        copied = "".join(path.read_text() for path in out.glob("train-*.jsonl"))
        assert sorted(copied.splitlines(keepends=True)) == sorted(lines)
    else:
        assert not verify(str(out)).faults


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
ENDLESS = [
    *((f"in.jsonl.{suffix}", b'{"a": "', b"xx") for suffix in COMPRESSORS),
    ("in.jsonl.gz", b'{"a": "b"}\n{"a": "', b"xx"),
    ("in.jsonl.gz", b"", b"  "),
    ("in.json.gz", b'{"a": "', b"xx"),
    ("in.json.gz", b'[{"a": "', b"xx"),
    ("in.json.gz", b'[{"a": [', b"1,"),
    ("in.csv.gz", b"a", b",1"),
    ("in.csv.gz", b"id,text\n1,a\n2,", b"xx"),
    ("in.txt.gz", b"a", b"xx"),
]


@pytest.mark.parametrize(("name", "start", "filling"), ENDLESS)
def test_a_line_of_10_gb_is_refused_before_its_end(tmp_path, run_build, name, start, filling):
    compress = COMPRESSORS[name.rpartition(".")[2]]
    gigabyte = compress(filling * 5_000_000) * 100
    # A reader that went on would complain of the damage.
    (tmp_path / name).write_bytes(compress(start) + gigabyte + b"damage" + 9 * gigabyte)
    flags = ["--input-format=text"] if ".txt" in name else []
    run, log = run_build(tmp_path / name, *flags)
    assert run.exit_status == 1 and "the record is longer than 268,435,456 bytes" in log
    assert run.peak_bytes < 1 << 30
