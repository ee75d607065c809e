"""JSON that is not one object on each line."""

import gzip
import json
import tracemalloc
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preshuffle import DataError, Options
from preshuffle.formats.limits import Limits
from preshuffle.inputs.json.cursor import JsonCursor
from preshuffle.inputs.json.items import read_items
from preshuffle.inputs.json.shapes import Shape, detect_shape
from preshuffle.options import ReadOptions
from tests.quick_read import ROOMY, read, read_within, save
from tests.rows import read_rows
from tests.support import build

ROWS = [{"text": f'é "{n}"],\\', "label": n % 2} for n in range(8)]
KEYED = {f"q{n}": row for n, row in enumerate(ROWS)}
KEYED_ROWS = [{"key": key, **row} for key, row in KEYED.items()]
NUMBERED_ROWS = [{"key": str(n), **row} for n, row in enumerate(ROWS)]
SAVED = {
    "on one line": lambda value: json.dumps(value),
    "indented": lambda value: json.dumps(value, indent=1, ensure_ascii=False) + "\n",
    "windows": lambda value: (
        json.dumps(value, indent="\t").replace("\n", "\r\n").encode("utf-8-sig")
    ),
    "gzip": lambda value: gzip.compress(b"\xef\xbb\xbf\n " + json.dumps(value).encode()),
}


@pytest.fixture
def load(tmp_path):
    def load(value, **options):
        content = value if isinstance(value, str | bytes) else json.dumps(value)
        return read(save(tmp_path / f"{len(list(tmp_path.iterdir()))}.json", content), **options)

    return load


@pytest.mark.parametrize("how", SAVED)
def test_rows_keyed_by_id_and_wrapped_in_an_object(load, how):
    keyed = load(SAVED[how](KEYED))
    assert (keyed.rows, keyed.warnings) == (KEYED_ROWS, "")
    wrapped = load(SAVED[how]({"version": "2", "data": ROWS, "by": {"a": [1]}}))
    assert wrapped.rows == ROWS
    assert "from 'data', and 'version', 'by' are left out" in wrapped.warnings


@pytest.mark.parametrize(
    ("orient", "options", "rows"),
    [
        ("records", {}, ROWS),
        ("split", {}, ROWS),
        ("index", {}, NUMBERED_ROWS),
        ("columns", {}, NUMBERED_ROWS),
        ("table", {}, [{"index": n, **row} for n, row in enumerate(ROWS)]),
        ("values", {"column_names": "text,label"}, ROWS),
    ],
)
def test_every_orientation_of_pandas(load, orient, options, rows):
    for indent in (None, 2):
        found = load(pd.DataFrame(ROWS).to_json(orient=orient, indent=indent), **options)
        assert (found.rows, found.warnings) == (rows, "")


def test_a_frame_of_one_type_is_told_by_its_keys(load):
    frame = pd.DataFrame({"x1": [1, 2, 3], "x2": [4, 5, 6]})
    for orient in ("index", "columns"):
        assert load(frame.to_json(orient=orient)).column("x2") == [4, 5, 6]
        named = frame.set_axis(["ann", "bo", "cy"]).to_json(orient=orient)
        with pytest.raises(DataError, match="whether its keys name rows or columns"):
            load(named)
        found = load(named, json_rows=orient.replace("index", "keys"))
        assert (found.column("key"), found.column("x1")) == (["ann", "bo", "cy"], [1, 2, 3])
    assert "'index' is left out" in load(frame.set_axis([5, 6, 7]).to_json(orient="split")).warnings


@pytest.mark.parametrize(
    ("value", "flag", "rows"),
    [
        ({"data": [{"a": 1}]}, None, [{"a": 1}]),
        ({"n": 8, "result": {"docs": ROWS}}, None, ROWS),
        ({"version": 1, "database": KEYED}, None, KEYED_ROWS),
        ({"a": [1, 2], "b": ["x", "y"]}, None, [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]),
        ({"1.jpg": "cat", "2.jpg": "dog"}, None, [("1.jpg", "cat"), ("2.jpg", "dog")]),
        ({"a": [1, 2], "b": [3, 4]}, "keys", [("a", [1, 2]), ("b", [3, 4])]),
        ({"7": {"key": "C"}, "8": {"key": "D"}}, None, [("7", "C"), ("8", "D")]),
        ({"a": ROWS[:2], "b/c": {"d": ROWS}}, "b/c/d", ROWS),
        ({"a": ROWS, "b": KEYED}, "b", KEYED_ROWS),
        ({"id": 1, "boxes": [{"w": 1}, {"w": 2}]}, "whole", [{"id": 1, "boxes/w": [1, 2]}]),
        ({"id": 1, "v": [1, 2], "at": {"x": 3}}, None, [{"id": 1, "v": [1, 2], "at/x": 3}]),
        ('{\n "a": 1\n}\n{\n "a": 2\n}{"a": 3}\n', None, [{"a": 1}, {"a": 2}, {"a": 3}]),
        ('{"data": [\n{"a": 1},\n{"a": 2}\n]}', None, [{"a": 1}, {"a": 2}]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_other_places_of_the_rows(load, value, flag, rows):
    found = load(value, json_rows=flag).rows
    if isinstance(rows[0], tuple):
        found = [tuple(row[name] for name in sorted(row)) for row in found]
    assert found == rows


@pytest.mark.parametrize(
    ("value", "flag", "message"),
    [
        ({"images": ROWS[:2], "notes": ROWS}, None, "several lists of objects.*\n.*rows notes"),
        ({"train": ["a", "b"], "test": ["c", "d"]}, None, "holds the splits 'train', 'test'"),
        ({"1": [1, 2], "2": [3, 4]}, None, "whether its keys name rows or columns"),
        ([[1, 2], [3, 4]], None, "item 1: it is a list of values"),
        ({"data": ROWS}, "date", "no list or object there.\nDid you mean 'data'"),
        ({"a": [1, 2], "b": [1]}, "columns", "'b' is no list or object as long"),
        ({"a": [1], "b": []}, "columns", "'b' is no list or object as long"),
        ({"a": {"0": 1, "1": 2}, "b": {"1": 3, "0": 4}}, "columns", "different keys or orders"),
        ('{\n "data": [{"a": 1}, {"a": 2}],\n "more": [', None, "cut off"),
        ('{"data": [{"a": 1}, {"a": 2}', None, "cut off"),
        ('{\n "data": [\n  {"a": 1},\n  {"a": }\n ]\n}', None, "line 4: it is not valid JSON"),
        ({"columns": ["a", "b"], "data": [[1, 2], [3]]}, None, "item 2: it has 1 values"),
        ({"columns": ["a", "a"], "data": [[1, 2]]}, None, "'a' is a duplicate"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_cause_is_named_for_the_rest(load, value, flag, message):
    with pytest.raises(DataError, match=message):
        load(value, json_rows=flag)


@pytest.mark.parametrize(
    ("value", "message", "flag"),
    [
        ({"data": ROWS, "test": KEYED}, "more of its data under 'test'", "data"),
        ({"data": ROWS, "test_texts": ["a"]}, "under 'test_texts'", "data"),
        ({"v": 1, "data": ROWS, "labels": [0] * 8}, "under 'labels'", "data"),
        ({"data": ROWS, "more": {"rows": ROWS[:2]}}, "under 'more'", "data"),
        ({"v": 1, "test": ROWS}, "may be held out", "test"),
        ({"v": 1, "dev": {"rows": ROWS}}, "may be held out", "dev/rows"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_data_is_not_left_out_or_trained_on_unasked(load, value, message, flag):
    with pytest.raises(DataError, match=f"{message}.*\n--json-rows {flag} reads"):
        load(value)
    assert load(value, json_rows=flag).rows == ROWS


def test_lists_of_one_type_may_be_columns_or_classes(load):
    value = {"cat": ["a", "b"], "dog": ["c", "d"]}
    with pytest.raises(DataError, match="whether its keys name rows or columns"):
        load(value)
    assert load(value, json_rows="columns").column("dog") == ["c", "d"]
    assert load(value, json_rows="keys").column("key") == ["cat", "dog"]


def test_a_file_for_each_example_and_a_last_shard_of_one_line_stay_rows(tmp_path):
    row = {"id": 1, "boxes": [{"w": 1}, {"w": 2}]}
    for name in "ab":
        save(tmp_path / "each" / f"{name}.json", json.dumps(row, indent=1))
    with pytest.raises(DataError, match=r"whole makes one example.*--json-rows boxes reads"):
        read(tmp_path / "each")
    assert read(tmp_path / "each", json_rows="whole").column("boxes/w") == [[1, 2]] * 2
    assert read(tmp_path / "each", json_rows="boxes").column("w") == [1, 2, 1, 2]
    one = read(save(tmp_path / "one.jsonl", json.dumps(row)))
    assert (one.column("id"), one.warnings) == ([1], "")


def test_a_first_line_that_is_cut_off_is_only_a_bad_record(load):
    assert load('{"a":\n{"a":1}\n{"a":2}\n', max_bad_records=1).column("a") == [1, 2]


def test_a_broken_file_of_one_line_among_others_is_only_a_bad_record(tmp_path):
    for name, text in {"a": b'{"n": 1}', "b": b'{"n": oops}', "c": b'{"n": 2'}.items():
        save(tmp_path / f"{name}.json", text)
    assert read(tmp_path, max_bad_records=2).column("n") == [1]


def items(path, kind, **limits):
    options = ReadOptions.of(Options(input=path)).tables
    return read_items(str(path), Shape(kind), options, Limits(**limits))


def with_peak_memory(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


WRITERS = {
    "items": lambda rows: json.dumps(rows, ensure_ascii=False),
    "keys": lambda rows: json.dumps(dict(enumerate(rows)), ensure_ascii=False),
    "values": lambda rows: "\n".join(json.dumps(x, indent=1, ensure_ascii=False) for x in rows),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_numbers_are_read_as_python_wrote_them(tmp_path, kind):
    numbers = [float("nan"), float("-inf"), 2**70, -(2**63) - 1, 0.1 + 0.2, 5e-324, -0.0, 1.0]
    (block,) = items(save(tmp_path / "in.json", WRITERS[kind]([{"a": x} for x in numbers])), kind)
    assert repr([row["a"] for row in block.values]) == repr(numbers)
    places = ("line", [*range(1, 24, 3)]) if kind == "values" else ("item", [*range(1, 9)])
    assert (block.unit, block.numbers.tolist()) == places


@pytest.mark.parametrize("kind", WRITERS)
def test_the_size_of_one_item_is_limited_in_bytes(tmp_path, kind):
    path = save(tmp_path / "in.json", WRITERS[kind]([{"a": "x"}, {"a": "é" * 600}]))
    assert len(next(items(path, kind, max_length=1300)).values) == 2
    with pytest.raises(DataError, match=r"longer than 1,000 bytes.\n.*--max-record-size"):
        list(items(path, kind, max_length=1000))


@pytest.mark.parametrize("kind", WRITERS)
def test_a_large_file_is_read_in_little_memory(tmp_path, kind):
    path = save(tmp_path / "in.json", WRITERS[kind]([{"a": "x" * 2000}] * 5000))
    blocks = items(path, kind, block_bytes=100_000)
    lengths, peak = with_peak_memory(lambda: [len(block.values) for block in blocks])
    assert lengths == [50] * 100
    assert peak < path.stat().st_size / 4


def test_rows_deep_within_a_large_file_are_found_in_little_memory(tmp_path):
    value = {"result": {"rows": [{"a": "x" * 2000}] * 5000}, "v": 1}
    path = save(tmp_path / "in.json", json.dumps(value))
    file = SimpleNamespace(path=str(path), name=path.name, size=0, alone=True)
    shape, peak = with_peak_memory(lambda: detect_shape(file, None, None, 1 << 20))
    assert shape.flag == "--json-rows result/rows"
    assert peak < path.stat().st_size / 4


def test_rows_within_an_object_may_be_larger_than_one_record(tmp_path):
    rows = [{"n": n, "text": "x" * 100} for n in range(3000)]
    for name, value in {"w": {"data": rows, "v": 1}, "k": {f"r{x['n']}": x for x in rows}}.items():
        path = save(tmp_path / f"{name}.json", json.dumps(value))
        assert read_within(ROOMY, path, max_record_size="1KiB").column("n") == list(range(3000))
    wide = pd.DataFrame({f"c{n}": range(2000) for n in range(3)}).to_json()
    assert read_within(ROOMY, save(tmp_path / "c.json", wide)).column("c2") == list(range(2000))


@pytest.mark.parametrize("format_", ["parquet", "jsonl"])
def test_outputs_of_rows_get_the_same_rows(tmp_path, format_):
    sources = [
        save(tmp_path / "keyed.json", json.dumps(KEYED, indent=1)),
        save(tmp_path / "wrapped.json", json.dumps({"version": 2, "data": KEYED_ROWS})),
    ]
    manifest = build(sources, tmp_path / "out", format=format_)
    assert sorted(read_rows(tmp_path / "out"), key=str) == sorted(KEYED_ROWS * 2, key=str)
    assert "'version' is left out" in str(manifest)


TEXTS = st.text('a"\\,[]{}: é😀', max_size=5)
VALUES = st.recursive(
    st.integers() | st.floats(allow_nan=False) | st.none() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.dictionaries(TEXTS, VALUES, max_size=4), st.integers(1, 9), st.booleans())
def test_members_are_found_wherever_the_reads_end(value, step, is_compact):
    text = json.dumps(value, indent=None if is_compact else 1, ensure_ascii=is_compact) + "  ["

    def open_in_pieces():
        data = text.encode()
        pieces = (data[at : at + step] for at in range(0, len(data), step))
        return JsonCursor(lambda _: next(pieces, b""), "f")

    cursor = open_in_pieces()
    assert {key: cursor.value() for key in cursor.entries()} == value
    assert cursor.peek() == "["
    assert open_in_pieces().sample(len(text)) == (value, len(value))
    cursor = open_in_pieces()
    sample, length = cursor.sample(step)
    assert (list(sample), length) == (list(value)[: len(sample)], len(value))
    assert len(sample) <= 2
    assert cursor.peek() == "["
