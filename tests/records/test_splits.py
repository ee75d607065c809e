"""`--split-by @content` and `--split-from`, in whole builds."""

import datetime
import decimal

import apache_beam as beam
import pyarrow as pa
import pytest

from preshuffle import DataError, Options
from preshuffle.options.memory import Budget
from preshuffle.transforms import BuildDataset
from tests.graphs import finish, new_pipeline
from tests.output_formats import EXAMPLE_FORMATS
from tests.quick_read import save
from tests.rows import write_json, write_parquet
from tests.samples import FORMATS, ids_by_split, row, write_rows
from tests.support import TINY, build, shard_bytes

slow = pytest.mark.slow

ROWS = [row(n) for n in range(200)]
BY_CONTENT = {"split": "train=0.7,test=0.3", "split_by": "@content", "batch_size": 50}
FOLDS = {x: {one["id"] for one in ROWS if one["fold"] == x} for x in ("train", "dev", "test")}
# Each input and each output, and each way from one to the other that has code of its own.
PAIRS = [
    *(("csv", output) for output in EXAMPLE_FORMATS),
    *((x, y) for x in ("tfrecord", "jsonl", "parquet") for y in ("tfrecord", "jsonl", "parquet")),
    *((x, "tfrecord") for x in sorted(set(FORMATS) - {"csv", "tfrecord", "jsonl", "parquet"})),
]


@pytest.fixture(scope="module")
def by_content(tmp_path_factory):
    folder = tmp_path_factory.mktemp("content")
    manifest = build(write_rows(folder / "in.csv", ROWS), folder / "out", **BY_CONTENT)
    assert manifest["warnings"] == []
    return ids_by_split(folder / "out")


def test_an_example_keeps_its_split_when_data_is_added(by_content, tmp_path, out):
    assert 45 < len(by_content["test"]) < 75
    write_rows(tmp_path / "in/b.csv", ROWS)
    # The new file comes first, has copies, a new class and a new column, and makes `score` text.
    more = [row(n) | {"label": "ant", "score": "high", "note": "x"} for n in range(200, 260)]
    write_rows(tmp_path / "in/a.csv", more + [one | {"note": ""} for one in ROWS[:40]])
    build(tmp_path / "in", out, TINY, pad=True, types="score=text", class_by="label", **BY_CONTENT)
    found = ids_by_split(out)
    assert {split: ids & set(range(200)) for split, ids in found.items()} == by_content


@slow
@pytest.mark.parametrize(("given", "output"), PAIRS)
def test_every_format_has_the_same_splits(by_content, given, output, tmp_path, out):
    path = write_rows(tmp_path / f"in.{given}", ROWS)
    build(path, out, format=output, class_by="label", **BY_CONTENT)
    assert ids_by_split(out) == by_content
    build(path, out, format=output, split_from="fold", batch_size=50, overwrite=True)
    assert ids_by_split(out) == FOLDS


def _pictures(folder):
    from tests.tfds_support import picture, write_files

    files = {f"{'ab'[n % 2]}/{n}.png": picture(seed=n & ~2) for n in range(80)}
    return write_files(folder / "in", files), "path", ("tfrecord", "tfds", "parquet")


def _chats(folder):
    rows = [
        {"id": n, "at": "2026-03-01 12:00:00", "paid": 20_000_001 + n % 2 / 2, "ok": n % 2 == 0}
        | {"turns": [{"say": f"é{n}", "n": None if n % 3 else 1}] * (n % 3 == 0), "meta": {"x": 1}}
        for n in range(80)
    ]
    rows[0]["paid"], rows[1]["paid"] = 20_000_001, 0.5  # With a small fraction, they are no ids.
    return write_json(folder / "in.jsonl", rows), "id", ("tfrecord", "jsonl", "parquet")


def _typed(folder):
    columns = {
        "id": pa.array(range(80), pa.uint16()),
        "day": [datetime.date(2026, 3, 1 + n % 28) for n in range(80)],
        "price": [decimal.Decimal(n).scaleb(-2) for n in range(80)],
        "kind": pa.array("ab" * 40).dictionary_encode(),
        "vector": pa.array([[n / 3, 1] for n in range(80)], pa.list_(pa.float32(), 2)),
    }
    return write_parquet(folder / "in.parquet", columns), "id", ("tfrecord", "jsonl", "parquet")


def _tfds(folder):
    build(write_rows(folder / "in.csv", ROWS), folder / "in", format="tfds", class_by="label")
    return folder / "in/dataset/1.0.0", "id", ("tfrecord", "tfds", "jsonl", "parquet")


@slow
@pytest.mark.parametrize("write", [_pictures, _chats, _typed, _tfds])
def test_richer_examples_too_have_the_same_splits_in_every_output(write, tmp_path):
    (path, feature, outputs), found = write(tmp_path), []
    for output in outputs:
        build(path, tmp_path / output, format=output, **BY_CONTENT)
        held = ids_by_split(tmp_path / output, feature)["test"]
        found.append({x.decode() if isinstance(x, bytes) else x for x in held})
    assert found == [found[0]] * len(outputs)
    if write is _pictures:  # Copies stay together, whatever their files are called.
        numbers = {int(name[2:-4]) for name in found[0]}
        assert numbers == {n ^ 2 for n in numbers}


@slow
@pytest.mark.parametrize("output", ["tfrecord", "jsonl", "parquet"])
def test_the_content_is_what_map_gives(by_content, output, tmp_path, out):
    path = write_rows(tmp_path / "in.jsonl", [one | {"fetched": "today"} for one in ROWS])
    build(path, out, format=output, map=lambda x: x.drop_columns("fetched"), **BY_CONTENT)
    assert ids_by_split(out) == by_content


@slow
@pytest.mark.parametrize("output", ["tfrecord", "parquet"])
def test_a_pcollection_has_the_splits_of_a_file(by_content, output, tmp_path):
    for name, options, wanted in (
        ("a", BY_CONTENT, by_content),
        ("b", {"split_from": "fold"}, FOLDS),
    ):
        pipeline, out = new_pipeline(), tmp_path / name
        pipeline | beam.Create(ROWS) | BuildDataset(Options(output=out, format=output, **options))
        (source,) = finish(pipeline, out)["inputs"]["sources"]
        assert ids_by_split(out) == wanted
    assert source["examples"] == {"dev": 40, "test": 40, "train": 120}


@pytest.mark.parametrize("by", [None, pytest.param("@content", marks=slow)])
def test_split_divides_only_what_split_from_left_in_train(by, tmp_path, out):
    path = write_rows(tmp_path / "in.csv", ROWS)
    options = {"split_from": "fold", "split": "train=0.5,tune=0.5", "split_by": by}
    options |= {"epochs": 2, "batch_size": 10}
    assert build(path, out, **options)["warnings"] == []
    found = ids_by_split(out)
    assert 45 < len(found["tune"]) < 75
    assert found | {"train": found["train"] | found["tune"]} == FOLDS | {"tune": found["tune"]}
    build(path, tmp_path / "small", TINY, **options)
    assert shard_bytes(tmp_path / "small") == shard_bytes(out)


@slow
def test_an_example_without_a_split_is_a_bad_record(tmp_path, out):
    path = save(tmp_path / "in.csv", "id,fold\n1,dev\n2,\n3,test\n")
    with pytest.raises(DataError, match=r"line 3.*'fold' is empty"):
        build(path, out, split_from="fold")
    build(path, out, split_from="fold", max_bad_records=1)
    assert ids_by_split(out) == {"dev": {1}, "test": {3}}


@slow
@pytest.mark.parametrize(
    ("folds", "output", "message"),
    [
        ([f"f{n // 2}" for n in range(202)], "tfrecord", "more than 100 splits"),
        (["train"] * 199 + ["../up"], "tfrecord", "'../up' cannot name a split"),
        (["train"] * 199 + [3], "tfrecord", "'3' cannot name a split"),
        (["Train"] * 199 + ["test"], "tfrecord", "'Train', which would be held out"),
        (["test"] * 199 + ["Test"], "tfrecord", "'Test' and 'test'"),
        (["train"] * 199 + ["all"], "parquet", "'all'.* reserves"),
        (["train"] * 199 + ["train_e1"], "tfds", "'train_e1'.* reserves"),
    ],
)
def test_splits_that_cannot_be_stored_are_refused(folds, output, message, tmp_path, out):
    path = write_rows(tmp_path / "in.csv", ({"id": n, "fold": x} for n, x in enumerate(folds)))
    with pytest.raises(DataError, match=message):
        build(path, out, Budget(workers=2, block_rows=50), split_from="fold", format=output)
    assert not (out / "manifest.json").exists()


@slow
def test_the_advice_for_numbered_folds_works(tmp_path, out):
    def name(table):
        return table.append_column("part", pa.array(["test", "train"]).take(table["fold"]))

    path = save(tmp_path / "in.csv", "id,fold\n1,0\n2,1\n3,1\n")
    with pytest.raises(DataError, match="rewrite its values with --map"):
        build(path, out, split_from="fold")
    build(path, out, split_from="part", map=name)
    assert ids_by_split(out) == {"train": {2, 3}, "test": {1}}


def test_shares_far_from_those_asked_for_are_reported_with_their_cause(tmp_path, out):
    rows = ({"id": n, "user": "bot" if n < 150 else f"u{n}"} for n in range(200))
    path = write_rows(tmp_path / "in.csv", rows)
    (warning,) = build(path, out, split="train=0.5,test=0.5", split_by="user")["warnings"]
    share = len(ids_by_split(out)["test"]) / 200
    assert f"test {share:.1%} (50.0% asked)" in warning
    assert "The group 'bot' alone has about 75%" in warning
