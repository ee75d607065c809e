"""Builds from TFRecord to TFRecord, with the output read by TensorFlow."""

import gzip
import itertools
import json
import os
import shutil
from collections import Counter

import numpy as np
import pytest

from tests.support import (
    TINY,
    build,
    example,
    read_batches,
    read_records,
    values,
    write_classes,
    write_records,
)


@pytest.fixture(scope="module")
def fruit(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("fruit") / "data", {"apple": 600, "orange": 400})


@pytest.mark.parametrize(
    ("remainder", "sizes", "distinct", "repeated", "dropped"),
    [("fill", [5] * 4, 19, 1, 0), ("drop", [5] * 3, 15, 0, 4), ("keep", [5, 5, 5, 4], 19, 0, 0)],
)
def test_19_examples_in_batches_of_5(tmp_path, out, remainder, sizes, distinct, repeated, dropped):
    source = write_classes(tmp_path / "data", {"a": 19})
    manifest = build(source, out, batch_size=5, remainder=remainder)
    batches = read_batches(out, 5)
    assert [len(set(batch)) for batch in batches] == sizes
    assert len(set(itertools.chain(*batches))) == distinct
    (epoch,) = manifest["splits"]["train"]["epochs"]
    counts = [epoch[word] for word in ("read", "written", "repeated", "dropped")]
    assert counts == [19, sum(sizes), repeated, dropped]
    assert manifest["format_version"] == 3


def test_pure_batches_are_shuffled_within_and_between(fruit, out):
    build(fruit, out, class_by="label", batching="pure", batch_size=10)
    batches = read_batches(out, 10)
    labels = [set(values(batch, "label")) for batch in batches]
    ids = np.array([values(batch, "id") for batch in batches])
    assert all(len(classes) == 1 for classes in labels)
    assert sorted(ids.ravel()) == list(range(1000))
    # 60 batches of apples and 40 of oranges in random order change class 48 +- 5 times.
    assert 30 < sum(a != b for a, b in itertools.pairwise(labels)) < 66
    assert 0.42 < (np.diff(ids) > 0).mean() < 0.58
    assert np.ptp(ids, axis=1).min() > 100


@pytest.mark.slow
def test_concatenated_sources_come_out_fully_mixed(tmp_path, out):
    sources = [
        write_records(tmp_path / name, (example(id=1000 * k + i) for i in range(1000)))
        for k, name in enumerate("abc")
    ]
    build(sources, out, budget=TINY)
    ids = np.array(values(read_records(out), "id"))
    assert sorted(ids) == list(range(3000))
    assert abs(np.corrcoef(ids, np.arange(3000))[0, 1]) < 0.07
    for tenth in ids.reshape(10, -1) // 1000:
        assert np.bincount(tenth).min() > 65


def test_any_payload_passes_through_and_twins_stay_two(tmp_path, out):
    framed = write_records(tmp_path / "inner", [b"looks like a record"]).read_bytes()
    payloads = [b"", b"", b"twin", b"twin", b"\xff" * 70_000, framed * 200, *[framed] * 300]
    build(write_records(tmp_path / "data", payloads), out, budget=TINY)
    assert Counter(read_records(out)) == Counter(payloads)


def test_compression_is_told_from_content_and_never_from_the_suffix(tmp_path, out):
    files = {"a.gz": "", "b.tfrecord": "GZIP", "c.tfrecord.gz-00000-of-00001": "ZLIB"}
    for name, compression in files.items():
        write_records(tmp_path / "in" / name, [name.encode()] * 3, compression)
    joined = (tmp_path / "in/b.tfrecord").read_bytes() * 2
    (tmp_path / "in/joined").write_bytes(joined)
    # A plain file whose first length is 0x088B1F starts with the magic of gzip.
    write_records(tmp_path / "in/plain", [b"x" * 0x088B1F])
    build(tmp_path / "in", out)
    expected = Counter({name.encode(): 3 for name in files} | {b"b.tfrecord": 9})
    assert Counter(read_records(out)) == expected + Counter([b"x" * 0x088B1F])


def test_hidden_files_and_markers_are_skipped(tmp_path, out):
    write_records(tmp_path / "in/deep/er/data", [b"one"])
    write_records(tmp_path / "in/_underscored", [b"two"])
    (tmp_path / "in/empty").touch()
    for name in ("_SUCCESS", ".DS_Store", ".data.crc", ".git/HEAD", "_temporary/0/part"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text("not records")
    build(tmp_path / "in", out)
    assert sorted(read_records(out)) == [b"one", b"two"]


@pytest.mark.slow
def test_names_that_are_not_utf_8(tmp_path):
    (tmp_path / "in").mkdir()
    write_records(tmp_path / "data", [b"one"]).rename(tmp_path / "in" / os.fsdecode(b"\xe9"))
    write_records(tmp_path / "in/packed", [b"two"], "GZIP")
    for budget in (None, TINY):
        build(tmp_path / "in", out := tmp_path / os.fsdecode(b"\xff"), budget)
        assert sorted(read_records(out.rename(tmp_path / str(bool(budget))))) == [b"one", b"two"]


def test_globs_are_read_in_sorted_order(tmp_path, out):
    for name in ("b-1", "a-2", "a-1", "a-x/3"):
        write_records(tmp_path / "in" / name, [name.encode()])
    build(tmp_path / "in/a-*", out, no_shuffle=True)
    assert read_records(out) == [b"a-1", b"a-2", b"a-x/3"]


@pytest.mark.slow
def test_shards_hold_whole_batches_and_differ_by_one(fruit, out):
    build(fruit, out, batch_size=10, shards=7, budget=TINY)
    names = [f"train-e0000-{number:05d}-of-00007.tfrecord" for number in range(7)]
    assert sorted(path.name for path in out.glob("train*")) == names
    assert {len(read_records(out, name)) for name in names} == {140, 150}


def test_more_shards_than_batches_are_lowered(fruit, out):
    manifest = build(fruit, out, batch_size=500, shards=5)
    assert len(list(out.glob("train-*-of-00002.tfrecord"))) == 2
    assert "--shards is lowered from 5 to 2" in manifest["warnings"][0]


@pytest.mark.slow
def test_gzip_shards_hold_the_bytes_of_plain_ones(fruit, tmp_path):
    build(fruit, tmp_path / "plain", shards=2)
    build(fruit, tmp_path / "gzip", shards=2, compression="gzip", budget=TINY)
    assert read_records(tmp_path / "gzip") == read_records(tmp_path / "plain")
    for plain in (tmp_path / "plain").glob("train-*"):
        packed = tmp_path / "gzip" / f"{plain.name}.gz"
        assert gzip.decompress(packed.read_bytes()) == plain.read_bytes()


def test_classes_of_several_features(tmp_path, out):
    pairs = [("a/b", "c"), ("a", "b/c"), ("a", "c")] * 4
    source = write_records(tmp_path / "data", (example(f=f, g=g) for f, g in pairs))
    assert build(source, out, class_by="f,g", batching="pure", batch_size=4)["classes"] == 3
    assert [len(set(batch)) for batch in read_batches(out, 4)] == [1, 1, 1]


@pytest.mark.slow
def test_overwrite_replaces_the_dataset_and_nothing_else(fruit, out):
    build(fruit, out, shards=3)
    (out / "notes.txt").write_text("mine")
    build(fruit, out, shards=1, seed=1, overwrite=True)
    names = {"manifest.json", "notes.txt", "_tables", "train-e0000-00000-of-00001.tfrecord"}
    assert {path.name for path in out.iterdir()} == names


@pytest.mark.slow
def test_a_dataset_can_be_the_input_of_the_next_build(fruit, tmp_path, out):
    build(fruit, tmp_path / "first")
    build(tmp_path / "first", out, seed=1)
    assert sorted(values(read_records(out), "id")) == list(range(1000))


@pytest.mark.slow
def test_the_splits_of_a_dataset_are_not_merged_unasked(fruit, tmp_path, out):
    build(fruit, tmp_path / "first", split="train=0.8,test=0.2")
    build(tmp_path / "first", out)
    for split in ("train-*", "test-*"):
        assert sorted(read_records(out, split)) == sorted(read_records(tmp_path / "first", split))


def test_a_source_whose_name_is_not_utf_8(tmp_path, out):
    source = write_records(tmp_path / "data", [b"one"]).rename(tmp_path / os.fsdecode(b"caf\xe9"))
    assert build(source, out)["inputs"]["sources"][0]["name"] == r"caf\xe9"


@pytest.mark.slow
def test_the_temporary_folder_is_left_as_it_was(fruit, tmp_path, out):
    (tmp_path / "temp").mkdir()
    build(fruit, out, temp_dir=tmp_path / "temp", budget=TINY)
    assert not list((tmp_path / "temp").iterdir())


def test_the_summary_gives_lines_that_read_the_result(fruit, tmp_path, cli):
    out = tmp_path / "it's [out]"
    flags = ["--class_by=label", "--batching", "pure", "--batch_size", 7, "--compression", "gzip"]
    result = cli("build", "--input", fruit, "--output", out, "--runner=DirectRunner", *flags)
    assert result.returncode == 0
    assert "2 classes" in result.stdout
    assert ["apple", "600", "602", "2", "0"] in map(str.split, result.stdout.splitlines())
    exec(result.stdout.partition("Read it with:")[2], names := {})
    assert [list(batch) for batch in names["dataset"].as_numpy_iterator()] == read_batches(out, 7)


def test_json_and_quiet(fruit, out, cli):
    result = cli("build", "--input", fruit, "--output", out, "--batch-size", 300, "--json")
    summary = json.loads(result.stdout)
    assert [summary[word] for word in ("read", "written", "repeated")] == [1000, 1200, 200]
    assert summary["bytes"] == sum(path.stat().st_size for path in out.glob("train-*"))
    shutil.rmtree(out)
    result = cli("build", "--input", fruit, "--output", out, "--quiet")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_the_demo_shows_the_order_before_and_after(out, cli):
    result = cli("demo", "--output", out)
    strips = dict(w for w in map(str.split, result.stdout.splitlines()) if len(w) == 2)
    assert result.returncode == 0
    assert list(strips["before"]) == sorted(strips["before"]) != list(strips["after"])
    assert {len(set(values(batch, "fruit"))) for batch in read_batches(out, 25)} == {1}


def test_taxi_trips_in_pure_batches(shared_data, out):
    source = shared_data / "tfrecord/taxi"
    build(source, out, class_by="payment_type", batching="pure", batch_size=32)
    batches = read_batches(out, 32)
    assert {len(set(values(batch, "payment_type"))) for batch in batches} == {1}
    assert set(itertools.chain(*batches)) == set(read_records(source, "*.gz"))
    assert Counter(values([batch[0] for batch in batches], "payment_type")) == {
        "Cash": 310,
        "Credit Card": 156,
        "No Charge": 3,
        **dict.fromkeys(["Dispute", "Pcard", "Prcard", "Unknown"], 1),
    }


@pytest.mark.parametrize(
    ("folder", "class_by", "classes", "count"),
    [
        ("penguin", "species", 3, 234),
        ("tft_sequence", "int_feature", 3, 3),
        ("nucleus", None, 1, 753),
    ],
)
def test_public_records_pass_through(shared_data, out, folder, class_by, classes, count):
    source = shared_data / "tfrecord" / folder
    assert build(source, out, class_by=class_by)["classes"] == classes
    assert len(written := read_records(out)) == count
    assert Counter(written) == Counter(read_records(source, "*"))
