import json
import random
from collections import Counter

import pyarrow as pa
import pytest

from preshuffle.errors import PreshuffleError
from preshuffle.matching import sightings
from tests.rows import write_json, write_parquet
from tests.runs import column, ids, steps_of
from tests.support import TINY, build, example, shard_bytes, write_records

slow = pytest.mark.slow


def test_the_first_of_each_value_is_kept_with_any_budget(tmp_path, out, monkeypatch):
    draw = random.Random(0)
    texts = [f"t{draw.randrange(150)}" if draw.random() < 0.7 else "common" for _ in range(400)]
    path = write_json(tmp_path / "a.jsonl", [{"id": n, "text": x} for n, x in enumerate(texts)])
    manifest = build(path, out, format="jsonl", dedup_by="text")
    assert ids(out) == sorted(map(texts.index, set(texts)))
    assert manifest["inputs"]["duplicates"]["examples"] == {"train": 400 - len(set(texts))}

    monkeypatch.setattr(sightings, "PART_ROWS", 70)
    assert build(path, tmp_path / "tiny", TINY, format="jsonl", dedup_by="text") == manifest


@pytest.mark.parametrize("split_by", [None, pytest.param("id", marks=slow)])
def test_a_split_that_the_input_brings_keeps_its_copy(tmp_path, out, split_by):
    rows = [{"id": n, "text": f"t{n % 60}"} for n in range(130)]
    (data := tmp_path / "data").mkdir()
    write_json(data / "train.jsonl", rows[:110])
    write_json(data / "validation.jsonl", rows[110:])
    options = {"split": "train=0.75,test=0.25", "split_by": split_by, "remainder": "keep"}
    manifest = build(data, out, format="parquet", dedup_by="text", **options)
    assert ids(out, "validation") == list(range(110, 130))
    assert sorted(ids(out) + ids(out, "test")) == list(range(10, 50))
    assert split_by or len(ids(out, "test")) == 10
    assert manifest["inputs"]["duplicates"]["examples"] == {"train": 70}


@pytest.mark.parametrize("format_", ["tfrecord", pytest.param("parquet", marks=slow)])
def test_different_values_never_merge(tmp_path, out, format_):
    # The first two have the same CRC-32C, and a record rounds the numbers to one float32.
    texts = ["DuMtlLcOfc", "quBysjytqI", "7", "007", "7.0", "", "NA", "a", "a\0"]
    pairs = [(x, 1.0) for x in texts] + [("x", 1 + 2.0**-n) for n in (30, 40)] + [("x", None)]
    text, number = zip(*pairs * 2, strict=True)
    table = pa.table({"id": range(2 * len(pairs)), "text": text, "number": number})
    path = write_parquet(tmp_path / "a.parquet", table)
    build(path, out, format=format_, dedup_by="text,number")
    assert ids(out) == list(range(len(pairs)))


def test_examples_without_a_value_are_all_kept(tmp_path, out):
    rows = [{"id": 0, "url": "a"}, {"id": 1}, {"id": 2, "url": None}, {"id": 3, "url": "a"}]
    build(write_json(tmp_path / "a.jsonl", rows), out, format="jsonl", dedup_by="url")
    assert ids(out) == [0, 1, 2]


@slow
def test_a_misspelt_feature_is_refused(tmp_path, out):
    path = write_records(tmp_path / "a.tfrecord", [example(id=n, text="x") for n in range(3)])
    with pytest.raises(PreshuffleError, match=r"(?s)--dedup-by names 'txet'.*'text'"):
        build(path, out, dedup_by="id,txet")
    build(path, out, dedup_by="text")
    assert ids(out) == [0]


@slow
@pytest.mark.parametrize(("by", "kept"), [("@content", 6), ("@source,id", 8)])
def test_records_and_rows_are_compared_by_their_values(tmp_path, out, by, kept):
    write_records(tmp_path / "a.tfrecord", [example(id=n, text="x") for n in (0, 1, 2, 3, 3)])
    write_json(tmp_path / "b.jsonl", [{"text": "x", "id": n} for n in (2, 3, 4, 5)])
    build([tmp_path / "a.tfrecord", tmp_path / "b.jsonl"], out, dedup_by=by)
    assert (len(ids(out)), set(ids(out))) == (kept, set(range(6)))


@slow
def test_it_comes_before_packing_and_counts_the_tokens(tmp_path, out):
    rows = [{"tokens": [n % 20] * (1 + n % 20)} for n in range(50)]
    options = {"format": "parquet", "pack": "tokens", "pack_length": 8, "dedup_by": "@content"}
    manifest = build(write_json(tmp_path / "a.jsonl", rows), out, **options)
    tokens = Counter(x for batch in steps_of(out) for row in batch for x in row["tokens"])
    assert tokens == {n: n + 1 for n in range(20)}
    assert manifest["inputs"]["duplicates"]["tokens"] == 210 + 55


@slow
def test_without_duplicates_it_changes_no_shard(tmp_path, out):
    path = write_json(tmp_path / "a.jsonl", [{"id": n} for n in range(50)])
    build(path, out, batch_size=4)
    build(path, tmp_path / "once", batch_size=4, dedup_by="id")
    assert shard_bytes(out) == shard_bytes(tmp_path / "once")


@slow
def test_a_continuation_keeps_the_copy_that_has_a_past(tmp_path, out):
    (data := tmp_path / "data").mkdir()
    write_json(data / "m.jsonl", [{"id": n, "text": f"t{n}"} for n in range(40)])
    build(data, old := tmp_path / "old", format="jsonl", dedup_by="text", split="train=0.8,val=0.2")
    write_json(data / "a.jsonl", [{"id": 100 + n, "text": f"t{n}"} for n in range(40)])
    manifest = build([], out, continue_from=old, at_step=20)
    assert ids(out, "val") == ids(old, "val")
    assert ids(out) == sorted(column(old, "id")[20:])
    assert "no longer" not in json.dumps(manifest["warnings"])


@slow
@pytest.mark.parametrize(
    ("size", "options", "emptied"),
    [(20, {}, ["train", "val"]), (400, {"split": "train=0.5,dev=0.5", "split_by": "id"}, ["val"])],
)
def test_a_split_that_has_only_duplicates_is_named(tmp_path, out, size, options, emptied):
    sources = [
        {"path": write_json(tmp_path / f"{n}.jsonl", [{"id": x} for x in range(count)]), "split": y}
        for n, (y, count) in enumerate({"train": size, "test": 20, "val": 20}.items())
    ]
    manifest = build(sources, out, format="jsonl", dedup_by="id", **options)
    assert manifest["warnings"] == [
        f"The split {x!r} is left out, since other splits have all its values." for x in emptied
    ]
