"""For each parser, a check that holds for any bytes, and the inputs from which fuzzing starts."""

import contextlib
import gzip
import io
import json
import struct
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from preshuffle import Options, PreshuffleError, kernel
from preshuffle.formats import tfrecord
from preshuffle.inputs.json.cursor import JsonCursor
from preshuffle.kernel import decode, frames, pages, text
from preshuffle.kernel.example import Example, find_feature
from preshuffle.kernel.feature_stats import is_text, stats_of
from preshuffle.kernel.json_syntax import are_objects
from preshuffle.kernel.key_stats import key_stats_of
from tests.kernel.cell_checks import check_cells
from tests.quick_read import CRAMPED, ROOMY, read_within, save

TARGETS = {}


def target(*seeds):
    """Add to the seeds each input with which fuzzing has found a fault."""

    def register(check):
        TARGETS[check.__name__] = check, seeds
        return check

    return register


def same_as_twin(compute):
    found, compiled = compute(), kernel.compiled
    kernel.compiled = None
    try:
        assert found == compute()
    finally:
        kernel.compiled = compiled


def exactly(data):
    """A copy without slack after it, so that the sanitizer sees a read beyond its end."""
    return np.frombuffer(data, np.uint8).copy()


def column(data):
    buffers = [None, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(exactly(data))]
    return pa.Array.from_buffers(pa.large_binary(), 1, buffers)


def framed(*payloads):
    return b"".join(frames.frame(pa.array(payloads, pa.large_binary())).to_pylist())


def example(**features):
    return Example(features={"feature": features}).SerializeToString(deterministic=True)


@target(framed(b"one", b"", b"3" * 40), gzip.compress(framed(b"one", b"two"), mtime=0))
def records(data):
    def scan():
        offsets, fault = frames.scan(exactly(data), max_count=5, max_length=99)
        return offsets.tolist(), fault

    def read(block_bytes):
        limits = tfrecord.Limits(block_bytes, 3, 1 << 20)
        with contextlib.suppress(PreshuffleError):
            blocks = tfrecord.read_records(io.BytesIO(data), "name", limits)
            return [record for _, block in blocks for record in block.to_pylist()]

    same_as_twin(scan)
    assert read(20) == read(1 << 12)
    list(tfrecord.boundaries(io.BytesIO(data), 16))


@target(
    example(a={"int64_list": {"value": [1, -1, 300]}}, b={"float_list": {"value": [0.5]}}),
    example(a={"bytes_list": {"value": [b"", "é€😀".encode()]}}, c={}),
    example(a={"int64_list": {"value": [1]}}, z={}).replace(b"z", b"\xbb"),  # A name, and no UTF-8.
    example(c={"int64_list": {"value": [1]}}, z={}).replace(b"z", b"c"),  # The last one counts.
)
def examples(data):
    def columns():
        with contextlib.suppress(decode.NotAnExample):
            found = decode.columns_of([data], ["a", "b"])
            kinds = enumerate(found.kinds[:, 0].tolist())
            values = [repr(found.values(n, kind).tolist()) for n, kind in kinds if kind]
            return found.kinds.tolist(), found.counts.tolist(), found.unlisted.tolist(), values

    record = column(framed(data))
    same_as_twin(columns)
    same_as_twin(lambda: find_feature(record, "a").to_pylist())
    same_as_twin(lambda: stats_of(record))


@target(
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">IIBB", 3, 4, 8, 2),
    b"\xff\xd8\xff\xe0\0\2\xff\xc0" + struct.pack(">HBHHB", 17, 8, 3, 4, 3),
    b"BM" + struct.pack("<8xIIIIHHI", 54, 40, 1, 1, 1, 24, 0) + bytes(24),
)
def image_headers(data):
    record = column(framed(example(image={"bytes_list": {"value": [data]}})))
    same_as_twin(lambda: stats_of(record))


@target(b'\0a,"b ""c"",\n",d\r\n1,2,3\r4', b"\x1da; 'b' ;c\n\n;;\n'stray;0123456789")
def csv_rows(data):
    choice, data = int.from_bytes(data[:1]), exactly(data[1:])
    syntax = text.RowSyntax([",", ";", " ", ""][choice % 4], "\"'"[choice >> 2 & 1], choice & 8 > 0)
    syntax = syntax if syntax.delimiter else text.RowSyntax()
    same_as_twin(lambda: [x.tolist() for x in syntax(data, 9, final=choice & 16 > 0)])
    same_as_twin(lambda: text.count_lines(data))


@target(b'1,"a ""b"", c",-2.50\r\n007,,1.234\n' * 4, b'a"b,12345678.9\n"",-.5' + b"\n1,2" * 20)
def csv_columns(data):
    check_cells(exactly(data), text.RowSyntax(",", '"'))


@target(b" -1.5e+3", b"1.234.567,8", b"1,234,567.8", b"-9223372036854775808", b"007")
def csv_cells(data):
    same_as_twin(lambda: text.classify_cells(column(data)).tolist())


@target(b'{"a": [1, -2.5e3, true, null, NaN, -Infinity], "b": {"\\u00e9\\n": "0123456789abcdefg"}}')
def json_syntax(data):
    same_as_twin(lambda: are_objects(column(data)).tolist())
    if are_objects(column(data))[0] and is_text(data):
        same_as_twin(lambda: repr(key_stats_of(column(data))))


@target(b' [{"a": "],\\"\\\\"}, {"b": [1, {}]} ]\r\n', b"[]")
def json_arrays(data):
    """Read three bytes at a time, an array gives the items that it gives when read at once."""
    data = b"[" + data.lstrip().removeprefix(b"[")
    stream = io.BytesIO(data)
    cursor = JsonCursor(lambda _: stream.read(3), "name")
    try:
        items = [cursor.value() for _ in cursor.entries()]
    except (PreshuffleError, RecursionError):
        items = None
    with contextlib.suppress(ValueError, RecursionError):
        wanted = json.loads(data.decode())
        assert repr(items) == repr(wanted)


def _read_file(name, data):
    """A file is read or refused in plain words, and small blocks do not change its examples."""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(PreshuffleError):
        path = save(Path(folder, name), data)
        assert read_within(ROOMY, path).payloads == read_within(CRAMPED, path).payloads


@target(b'id,name,price\n1,"a, ""b""",2.5\n2,NA,\n', "# note\nsep=;\na;b\n1,5;é".encode("utf-16"))
def csv_files(data):
    _read_file("table.csv", data)


@target(
    b'{"a": 1, "b": {"c": ["x"]}}\n{"a": 2.5, "d": null}\n',
    b'[{"a": [[1], [2]]}, {"a": []}]',
    b'{"v": 1, "data": [{"a": 1}, {"a": 2}]}',
    b'{"a": {"0": 1, "1": 2}, "b": {"0": "x", "1": "y"}}',
    b'{"columns": ["a", "b"], "index": [0, 1], "data": [[1, "x"], [2, "y"]]}',
)
def json_files(data):
    _read_file("table.json", data)


_VALUES = {
    "weights": "a=1/3,b=2e3",
    "split": "train=0.9,test=1e-1",
    "memory_limit": "1.5GiB",
    "batch_size": "1_000",
    "stage": "10:a=1,b=2",
    "order": "pattern:a,b",
    "types": "a=int,b=text",
    "remainder": "keep,test=fill",
    "resize": "3x4",
    "delimiter": "tab",
    "encoding": "cp1252",
    "header": "2",
    "input": "name=path",
}


@target(*(f"{name} {value}".encode() for name, value in _VALUES.items()), b"weights a=1e999999999")
def option_values(data):
    name, _, value = data.decode(errors="replace").partition(" ")
    if name in _VALUES:
        with contextlib.suppress(PreshuffleError):
            Options(**{name: value})


@target(b"\3\x0a\2\3\x88\xc6\xfa", b"\0\x08\1\x08\x0e\3\2\xc0\x3f", b"\0\2\0\0\0ab")
def parquet_pages(data):
    def measure():
        page, bits = memoryview(exactly(data[1:])), int.from_bytes(data[:1]) % 33
        lengths, rest = pages.measure_deltas(page, 70)
        sums = pages.sum_weights(page, bits, np.arange(1, 6), np.array([0, 3, 3, 50, 300]))
        return pages.measure_texts(page, 9).tolist(), lengths.tolist(), len(rest), sums.tolist()

    same_as_twin(measure)
