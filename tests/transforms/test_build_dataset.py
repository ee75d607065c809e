"""A PCollection as the input."""

import random
from collections import Counter

import apache_beam as beam
import pytest
import tensorflow as tf

import preshuffle
from preshuffle import Options, UsageError
from preshuffle.options.memory import Budget
from preshuffle.transforms import BuildDataset
from tests.graphs import finish, new_pipeline
from tests.sequences import rows_of
from tests.stores import contents
from tests.support import (
    TINY,
    build,
    example,
    read_batches,
    read_records,
    shard_bytes,
    values,
    write_records,
)

ROWS = [{"id": i, "label": "abc"[i % 7 % 3]} for i in range(300)] + [{"id": 0, "label": "a"}] * 70
PAYLOADS = [example(**row) for row in ROWS]
PURE = {"class_by": "label", "batching": "pure", "batch_size": 8, "remainder": "keep"}


def build_from(elements, output, functions=None, workers=1, budget=TINY, **options):
    pipeline = new_pipeline(workers, budget=budget)
    if isinstance(elements, dict):
        source = {name: pipeline | name >> beam.Create(some) for name, some in elements.items()}
    else:
        source = pipeline | beam.Create(elements)
    source | BuildDataset(Options(output=output, **options), **(functions or {}))
    return finish(pipeline, output)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    output = tmp_path_factory.mktemp("built")
    return output, build_from(ROWS, output, **PURE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"pack": "ids", "pack_length": 8, "too_long": "drop"},
        {"pack": "ids", "pack_length": 8, "format": "parquet"},
        {"length_by": "ids", "batch_tokens": 10, "too_long": "drop"},
        {"unique_by": "user", "batch_size": 4, "format": "jsonl"},
    ],
    ids=str,
)
def test_the_options_for_sequences_act_as_on_a_file(tmp_path, out, options):
    rows = [{"id": n, "ids": [n] * (1 + n % 12), "user": n % 9} for n in range(60)]
    path = write_records(tmp_path / "in", (example(**row) for row in rows))
    ours = build_from(rows, out, {"order_by": lambda row: row["id"]}, **options)
    theirs = build(f"examples={path}", tmp_path / "file", **options)
    assert ours["inputs"].get("tokens") == theirs["inputs"].get("tokens")
    assert rows_of(out) == rows_of(tmp_path / "file")


def test_every_element_is_written_once_and_identical_ones_are_separate(built):
    output, manifest = built
    assert Counter(read_records(output)) == Counter(PAYLOADS)
    assert manifest["inputs"]["schema"] == {
        "id": {"kind": "int64", "min_count": 1, "max_count": 1},
        "label": {"kind": "bytes", "min_count": 1, "max_count": 1, "role": "text"},
    }
    for batch in preshuffle.load(output).batches():
        assert set(values(batch.records, "label")) == {batch.class_name}


def test_every_file_is_the_same_in_any_order_and_bundling(built, out):
    build_from(random.Random(0).sample(ROWS, len(ROWS)), out, workers=3, budget=Budget(), **PURE)
    assert contents(str(out)) == contents(str(built[0]))


@pytest.mark.parametrize("form", [bytes, tf.train.Example.FromString], ids=["bytes", "Example"])
def test_the_shards_are_the_same_in_any_form(built, form, out):
    elements = [form(payload) for payload in random.Random(0).sample(PAYLOADS, len(PAYLOADS))]
    build_from(elements, out, workers=3, budget=Budget() if form is bytes else TINY, **PURE)
    assert shard_bytes(out) == shard_bytes(built[0])


def test_with_keys_the_shards_are_those_of_a_file_in_their_order(tmp_path, out):
    options = {"class_by": "label", "batching": "stratified", "batch_size": 10, "epochs": 2}
    options |= {"split": "train=0.7,test=0.3", "split_by": "id"}
    build(write_records(tmp_path / "in", PAYLOADS[:300]), tmp_path / "file", **options)
    build_from(ROWS[299::-1], out, {"order_by": lambda row: row["id"]}, **options)
    assert shard_bytes(out) == shard_bytes(tmp_path / "file")


def test_a_function_gives_the_class_and_numbers_take_turns_by_size(out, cli):
    functions = {"class_by": lambda row: row["id"] % 12, "order_by": lambda row: -row["id"]}
    build_from(ROWS[:24], out, functions, order="round-robin", no_shuffle=True)
    assert values(read_records(out), "id") == [*range(12, 24), *range(12)]
    assert cli("inspect", out).returncode == 0


def test_a_dict_of_pcollections_is_several_sources(out):
    sources = {"web": ROWS[:90], "books": ROWS[100:110]}
    manifest = build_from(
        sources, out, batching="stratified", batch_size=4, weights="web=3,books=1"
    )
    assert [source["name"] for source in manifest["inputs"]["sources"]] == ["web", "books"]
    for batch in read_batches(out, 4):
        assert sum(id_ >= 100 for id_ in values(batch, "id")) == 1


def test_windows_are_joined_and_the_manifest_comes_out(out, tmp_path):
    pipeline, note = new_pipeline(), tmp_path / "note"
    (
        pipeline
        | beam.Create(ROWS[:30])
        | beam.Map(lambda row: beam.window.TimestampedValue(beam.Row(**row), row["id"]))
        | beam.WindowInto(beam.window.FixedWindows(7))
        | BuildDataset(Options(output=out))
        | beam.Map(lambda manifest: note.write_bytes(manifest.encode()))
    )
    finish(pipeline, out)
    assert Counter(read_records(out)) == Counter(PAYLOADS[:30])
    assert note.read_bytes() == (out / "manifest.json").read_bytes()


@pytest.mark.parametrize(
    ("elements", "options", "message"),
    [
        ([], {}, "The PCollection 'examples' is empty"),
        (["text"], {}, "'text' is no dict, row, Arrow table, tf.train.Example or bytes"),
        ([{"x": 1}, {"x": "a"}], {}, "'x' has int64 in .*, but string in"),
        (ROWS[:3], {"class_by": "lable"}, "names 'lable', but .* has no such column"),
        ([bytes(2000)], {"max_record_size": 1024}, "raise --max-record-size"),
    ],
)
def test_bad_elements_fail_the_job_and_leave_no_manifest(elements, options, message, out):
    with pytest.raises(preshuffle.DataError, match=message):
        build_from(elements, out, **options)
    assert not (out / "manifest.json").exists()


@pytest.mark.parametrize(
    ("options", "functions", "message"),
    [
        ({"output": None}, {}, "nowhere to write"),
        ({"input": "files"}, {}, "input has no meaning"),
        ({"delimiter": ";"}, {}, "delimiter has no meaning"),
        ({"no_shuffle": True}, {}, "Give order_by"),
        ({}, {"order_by": 3}, "Give a feature's name, or a function"),
        ({}, {"batchsize": 3}, "Did you mean 'batch_size'"),
        ({"class_by": "label"}, {"class_by": len}, "Give one of them"),
    ],
)
def test_wrong_usage_is_refused_at_once(options, functions, message):
    with pytest.raises(UsageError, match=message):
        BuildDataset(Options(**{"output": "out"} | options), **functions)


def test_a_stream_is_refused(out):
    stream = new_pipeline() | beam.Create([b""])
    stream.is_bounded = False
    with pytest.raises(UsageError, match="unbounded"):
        stream | BuildDataset(Options(output=out))


def test_dicts_become_a_tfds_dataset(out):
    import tensorflow_datasets as tfds

    build_from(ROWS[:40], out, {"class_by": lambda row: row["id"] % 2}, format="tfds", name="rows")
    found = tfds.builder_from_directory(out / "rows/1.0.0").as_dataset("train").as_numpy_iterator()
    assert sorted((row["id"], row["label"].decode()) for row in found) == [
        (row["id"], row["label"]) for row in ROWS[:40]
    ]


def test_given_features_name_the_classes(tmp_path, out):
    import tensorflow_datasets as tfds

    label = tfds.features.ClassLabel(names=["sour", "sweet"])
    tfds.features.FeaturesDict({"label": label}).save_config(str(tmp_path))
    rows, features = [{"label": i % 2} for i in range(6)], tmp_path / "features.json"
    build_from(rows, out, class_by="label", format="tfds", features=features)
    assert preshuffle.load(out).class_names == ["sour", "sweet"]
