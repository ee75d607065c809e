"""`--split-by` takes lists, and every format finds the same features within lists and objects."""

import datetime

import pytest

from preshuffle import DataError
from tests.layouts import found_in, write_table
from tests.support import build

SPLIT = "train=0.5,test=0.5"
OUTPUTS = ["tfrecord", "parquet", "jsonl"]
ROWS = [
    {
        "id": n,
        "group": n % 12,
        "one": [n % 12],
        "ids": [n % 12, 7, 1 << 40][: 1 + n % 3],
        "floats": [n % 12, 0.1, 1 / 3],
        "pos": [{"text": f"é{n % 12}", "score": n}] * (1 + n % 2),
        "meta": [{"kind": "ab"[n % 2], "part": "test" if n < 4 else "train"}],
    }
    for n in range(24)
]


def held_out(path, by, output):
    return found_in(path, split=SPLIT, split_by=by, format=output).column("id")["test"]


@pytest.mark.parametrize("by", ["ids", "floats", "pos/text", "ids,pos/text"])
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_equal_lists_share_a_split_which_is_the_same_in_every_output(tmp_path, suffix, by):
    path = write_table(tmp_path / f"in.{suffix}", ROWS)
    test, *others = (held_out(path, by, output) for output in OUTPUTS)
    assert others == [test, test]
    assert set(test) == {(n + 12) % 24 for n in test} and 0 < len(test) < 24


def test_the_splits_of_lists_are_pinned_and_one_value_counts_as_itself(tmp_path):
    rows = [{name: row[name] for name in ("id", "ids", "one", "group")} for row in ROWS[:12]]
    path = write_table(tmp_path / "in.tfrecord", rows)
    assert held_out(path, "ids", "tfrecord") == [1, 7, 11]
    assert held_out(path, "one", "parquet") == held_out(path, "group", "tfrecord")


@pytest.mark.parametrize("value", [b"\xff\xc3\xa9\xc3", b"\\udc\x80", b"\\ud\xed\xb2\x80\\"])
def test_bytes_that_are_no_text_keep_their_names(tmp_path, value):
    path = write_table(tmp_path / "in.parquet", [{"key": value}])
    classes = found_in(path, class_by="key", format="parquet").classes
    assert classes == {"train": {value.decode(errors="backslashreplace"): 1}}


def test_lists_of_dates_and_lists_within_lists(tmp_path):
    rows = [
        {"id": n, "days": [datetime.date(2026, 1, 1 + n)] * 2, "ids": [n, 1], "deep": [[n], [1]]}
        for n in range(12)
    ]
    path = write_table(tmp_path / "in.parquet", rows)
    assert held_out(path, "days", "parquet") == held_out(path, "days", "jsonl")
    assert held_out(path, "deep", "jsonl") == held_out(path, "ids", "parquet")


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_empty_list_is_a_bad_record_and_a_class_is_one_value(tmp_path, output):
    path = write_table(tmp_path / "in.jsonl", [{"ids": [1, 2]}, {"ids": []}])
    with pytest.raises(DataError, match="line 2"):
        found_in(path, split=SPLIT, split_by="ids", format=output)
    with pytest.raises(DataError, match="'ids' has 2 values"):
        found_in(path, class_by="ids", format=output)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_field_within_a_list_gives_the_class_and_the_split(tmp_path, suffix, output):
    path = write_table(tmp_path / f"in.{suffix}", ROWS)
    found = found_in(path, class_by="meta/kind", split_from="meta/part", format=output)
    assert found.classes == {"test": {"a": 2, "b": 2}, "train": {"a": 10, "b": 10}}


@pytest.mark.slow
@pytest.mark.parametrize("output", [*OUTPUTS, "tfds"])
def test_verify_finds_the_same_splits(tmp_path, out, output):
    rows = [row | {"days": [datetime.date(2026, 1, 1 + row["group"])] * 2} for row in ROWS]
    path = write_table(tmp_path / "in.parquet", rows)
    build(path, out, split=SPLIT, split_by="ids,floats,pos/text,days", format=output)
