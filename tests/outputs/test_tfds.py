import json
import os
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tensorflow_datasets.core.utils import gcs_utils

import preshuffle
from preshuffle.dataset.index import read_index
from preshuffle.dataset.open import open_dataset
from preshuffle.errors import DataError, UsageError
from preshuffle.kernel.example import Example
from preshuffle.options.memory import Budget
from preshuffle.verify.dataset_checks import verify
from tests.support import build, example, read_batches, run, values, write_records
from tests.tfds_support import all_bytes, builder_of, examples_of, picture, tfds, write_files

FORMATS = ["tfds", "array-record"]
ORDER = {"class_by": "label", "batching": "pure", "batch_size": 5, "shards": 20, "epochs": 2}
ORDER |= {"split": "train=0.8,test=0.2", "remainder": "test=fill"}
F = tfds.features
SMALL = Budget(workers=2, block_bytes=1 << 16, block_rows=100, range_bytes=1 << 14)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The same examples and order in each format, with more shards than TFDS interleaves."""
    root = tmp_path_factory.mktemp("formats")
    write_records(root / "in", (example(id=i, label=i * 3 // 600) for i in range(600)))
    build(root / "in", root / "tfrecord", **ORDER)
    for format in FORMATS:
        build(root / "in", root / format, format=format, name="fruit", **ORDER)
    return root


def planned(built, pattern):
    return [values(batch, "id") for batch in read_batches(built / "tfrecord", 5, pattern)]


SPLITS = [("train", "train-e0000*"), ("train_e1", "train-e0001*"), ("test", "test-*")]


@pytest.mark.parametrize(("split", "pattern"), SPLITS)
def test_plain_tfds_load_gives_the_planned_batches(built, split, pattern):
    data = tfds.load("fruit", data_dir=built / "tfds", split=split, batch_size=5)
    assert [batch["id"].tolist() for batch in tfds.as_numpy(data)] == planned(built, pattern)


@pytest.mark.parametrize(("split", "pattern"), SPLITS)
def test_data_source_gives_the_planned_order(built, split, pattern):
    source = tfds.data_source("fruit", data_dir=built / "array-record", split=split)
    assert [one["id"] for one in source] == np.ravel(planned(built, pattern)).tolist()


def test_grain_keeps_the_batches_if_it_batches_before_it_slices(built):
    import grain

    source = tfds.data_source("fruit", data_dir=built / "array-record", split="train")
    batches = grain.MapDataset.source(source).batch(5)[1::3]
    assert [batch["id"].tolist() for batch in batches] == planned(built, "train-e0000*")[1::3]


@pytest.mark.parametrize("format", FORMATS)
def test_the_manifest_lists_every_file_and_the_whole_schema(built, format):
    manifest = open_dataset(str(built / format)).manifest
    listed = {file.name for file in manifest.all_files()}
    assert listed | {"manifest.json"} == all_bytes(built / format).keys()
    assert manifest.inputs.schema_is_whole
    info = builder_of(built / format, "fruit").info
    assert info.features["label"].num_classes == 3
    assert {name: split.num_examples for name, split in info.splits.items()} == {
        "train": 480,
        "train_e1": 480,
        "test": 120,
    }


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_the_bytes_do_not_depend_on_the_budget(built, format, tmp_path):
    options = ORDER | {"format": format, "shards": 2, "epochs": 1}
    build(built / "in", tmp_path / "roomy", **options)
    build(built / "in", tmp_path / "tiny", SMALL, **options)
    assert all_bytes(tmp_path / "tiny") == all_bytes(tmp_path / "roomy")


def test_offsets_in_an_array_record_shard_are_record_numbers(built):
    stored = open_dataset(str(built / "array-record"))
    shard = stored.manifest.splits["train"].epochs[0].shards[1]
    (batches,) = read_index(stored.read(shard.index))
    assert batches.offsets.tolist() == list(range(0, shard.examples, 5))


@pytest.mark.parametrize("format", FORMATS)
def test_verify_finds_damage_to_a_shard_and_to_the_metadata(built, format, out):
    build(built / "in", out, format=format)
    (shard,) = out.glob("dataset/1.0.0/dataset-train.*")
    whole = shard.read_bytes()
    for damaged in (whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:], whole[:2000], b""):
        shard.write_bytes(damaged)
        faults = verify(str(out)).faults
        assert len(faults) == 2 and all(shard.name in fault for fault in faults)
    shard.write_bytes(whole)
    (out / "dataset/1.0.0/features.json").unlink()
    assert verify(str(out)).faults == ["dataset/1.0.0/features.json is missing"]


def test_the_tfds_folder_points_to_its_dataset(built, out):
    build(built / "in", out, format="tfds")
    with pytest.raises(DataError, match=f"Give {out} instead"):
        verify(str(out / "dataset/1.0.0"))


def test_an_overwrite_leaves_nothing_of_the_old_dataset(built, out):
    build(built / "in", out, format="tfds", name="old")
    build(built / "in", out, format="array-record", name="new", overwrite=True)
    assert sorted(path.name for path in out.iterdir()) == ["_tables", "manifest.json", "new"]


def test_a_name_that_tfds_has_already_needs_a_version(built, out):
    with pytest.raises(UsageError, match=r"--name imdb_reviews_shuffled\.$"):  # It has configs.
        build(built / "in", out, format="tfds", name="imdb_reviews", dataset_version="1.0.0")
    with pytest.raises(UsageError, match=r"would download instead.\n.*--dataset-version 1.0.0"):
        build(built / "in", out, format="tfds", name="mnist")
    manifest = build(built / "in", out, format="tfds", name="mnist", dataset_version="1.0.0")
    (warning,) = manifest["warnings"]
    assert "'mnist:1.0.0'" in warning
    assert tfds.builder("mnist:1.0.0", data_dir=out).info.splits["train"].num_examples == 600


def varied(i):
    features = {
        "id": i,
        "text": f"caf\xe9 {i}",
        "raw": b"\xff\0",
        "a/vector": [0.5, 1.0, 2.0],
        "tokens": list(range(i % 3 + 1)),
        "words": ["x"] * (i % 2 + 1),
        "photo": picture("JPEG", size=(8, 6 + i % 2)),
        "mask": picture("PNG", "L"),
        "frames": [picture(), picture(seed=1)],
    }
    # Far beyond any sample of the file's start.
    return example(**features | ({"rare": 7, "note": "hi", "tags": [1, 2]} if i == 299 else {}))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_features_fit_every_record(tmp_path, out, format):
    source = write_records(tmp_path / "in", map(varied, range(300)))
    warnings = build(source, out, format=format, shards=3, no_shuffle=True)["warnings"]
    assert ["no 'rare', and" in warning for warning in warnings] == [True] * (format == "tfds")
    expected = {
        "id": F.Scalar(np.int64),
        "text": F.Text(),
        "raw": F.Scalar(np.str_),
        "a/vector": F.Tensor(shape=(3,), dtype=np.float32),
        "tokens": F.Tensor(shape=(None,), dtype=np.int64),
        "words": F.Sequence(F.Text()),
        "photo": F.Image(shape=(None, 8, 3)),
        "mask": F.Image(shape=(6, 8, 1)),
        "frames": F.Sequence(F.Image(shape=(6, 8, 3)), length=2),
        "rare": F.Scalar(np.int64, optional=True),
        "note": F.Scalar(np.str_, optional=True),
        "tags": F.Tensor(shape=(None,), dtype=np.int64),
    }
    assert builder_of(out).info.features.to_proto() == F.FeaturesDict(expected).to_proto()
    first, *_, last = examples_of(out)
    assert (last["rare"], last["note"], last["tags"].tolist()) == (7, b"hi", [1, 2])
    assert (last["raw"], last["text"].decode()) == (b"\xff\0", "caf\xe9 299")
    assert first["rare"] == (np.iinfo(np.int64).min if format == "tfds" else None)
    assert [np.shape(last[name]) for name in ("photo", "mask", "frames")] == [
        (7, 8, 3),
        (6, 8, 1),
        (2, 6, 8, 3),
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_value_that_is_at_times_empty_loads_as_a_list(tmp_path, out, format):
    import tensorflow as tf

    empty = tf.train.Example.FromString(example(x=1))
    del empty.features.feature["x"].int64_list.value[:]
    source = write_records(tmp_path / "in", [example(x=0), empty.SerializeToString()])
    warnings = build(source, out, format=format, no_shuffle=True)["warnings"]
    assert [one["x"].tolist() for one in examples_of(out)] == [[0], []]
    assert ["pads with zeros" in warning for warning in warnings] == [True] * (format == "tfds")


@pytest.mark.parametrize("format", FORMATS)
def test_images_that_tfds_cannot_stack_stay_encoded(tmp_path, out, format):
    album = [picture(), picture(size=(3, 3))]
    full = example(album=album, photo=picture(), words=["a", "b"])
    build(write_records(tmp_path / "in", [example(album=album), full]), out, format=format)
    (found,) = (one for one in examples_of(out) if np.any(one["words"] == b"a"))
    assert found["album"].tolist() == album
    assert found["photo"].shape == ((1, 6, 8, 3) if format == "tfds" else (1,))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_a_tables_class_is_a_label_and_its_gaps_are_optional(shared_data, out, format):
    options = {"class_by": "species", "no_shuffle": True, "remainder": "keep"}
    build(shared_data / "text/penguins.csv", out, format=format, **options)
    names, birds = builder_of(out).info.features["species"].names, examples_of(out)
    species = Counter(names[bird["species"]] for bird in birds)
    assert species == {"Adelie": 152, "Chinstrap": 68, "Gentoo": 124}
    assert sum(bird["body_mass_g"] in (None, np.iinfo(np.int64).min) for bird in birds) == 2


@pytest.mark.parametrize("format", FORMATS)
def test_preshuffles_own_reader_gives_the_same_batches(built, format):
    batches = preshuffle.load(built / format).batches(epoch=1)
    assert [values(batch.records, "id") for batch in batches] == planned(built, "train-e0001*")


@pytest.mark.slow
def test_the_command_needs_no_tensorflow_to_write_tfds(tmp_path, out):
    source = write_files(tmp_path / "in", {"a/1.png": picture(), "b/1.png": picture()})
    arguments = "build", "--input", source, "--output", out, "--format", "array-record"
    done = run(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "tensorflow_datasets" in imported
    assert "tensorflow" not in imported


@pytest.mark.slow
def test_the_taxi_trips_load_with_their_nulls(shared_data, out):
    build(shared_data / "tfrecord/taxi", out, format="tfds", class_by="payment_type")
    (trips,) = tfds.as_numpy(builder_of(out).as_dataset(split="train", batch_size=15_000))
    assert np.count_nonzero(trips["payment_type"] == b"Cash") == 6596 + 3313
    assert len(trips) == 18 and trips["trip_seconds"].shape == (15_000,)


def test_array_record_refuses_a_feature_without_a_kind_and_the_cure_keeps_it(tmp_path, out):
    null = Example.FromString(example(id=1, x=0))
    null.features.feature["x"].Clear()
    source = write_records(tmp_path / "in", [example(id=0, x=7), null.SerializeToString()])
    with pytest.raises(DataError, match=r"no kind, .* in 'x'.*\n.*--format parquet first"):
        build(source, out, format="array-record")
    build(source, tmp_path / "rows", format="parquet")
    build(tmp_path / "rows", out, format="array-record")
    assert {one["id"]: one["x"] for one in examples_of(out)} == {0: 7, 1: None}


def test_array_record_leaves_images_of_several_depths_encoded(tmp_path, out):
    images = [picture(), picture(mode="L"), picture(mode="P")]
    source = write_records(tmp_path / "in", [example(x=x) for x in images])
    (warning,) = build(source, out, format="array-record", no_shuffle=True)["warnings"]
    assert "as encoded bytes" in warning
    assert [one["x"] for one in examples_of(out)] == images


@pytest.mark.parametrize("name", ["tft_sequence", "nucleus"])
def test_records_that_are_no_examples_are_refused(shared_data, out, name):
    with pytest.raises(DataError, match=f"(?s){name}.*not plain tf.train.Examples.*tfrecord"):
        build(shared_data / "tfrecord" / name, out, format="tfds")
    assert not out.exists()


def test_a_feature_of_two_kinds_is_refused_wherever_it_changes(tmp_path, out):
    source = write_records(tmp_path / "in", [example(x=1)] * 500 + [example(x="one")])
    with pytest.raises(DataError, match="'x' is bytes in some examples and int64 in others"):
        build(source, out, format="tfds")
    assert not out.exists()


def saved(folder, **features):
    F.FeaturesDict(features).save_config(folder)
    return folder / "features.json"


def test_given_features_are_used_and_name_the_classes(tmp_path, out):
    records = (example(grid=list(range(6)), extra=1, **{"meta/kind": i % 2}) for i in range(9))
    features = saved(
        tmp_path,
        grid=F.Tensor(shape=(2, 3), dtype=np.uint8),
        meta={"kind": F.ClassLabel(names=["pear", "fig"])},
    )
    source = write_records(tmp_path / "in", records)
    options = {"class_by": "meta/kind", "weights": "pear=1,fig=0"}
    (warning,) = build(source, out, format="tfds", features=features, **options)["warnings"]
    assert "'extra'" in warning
    assert builder_of(out).info.features["meta"]["kind"].names == ["pear", "fig"]
    found = [(one["meta"]["kind"], one["grid"].tolist()) for one in examples_of(out)]
    assert found == [(0, [[0, 1, 2], [3, 4, 5]])] * 5


@pytest.mark.parametrize(
    ("last", "feature", "message"),
    [
        ({"x": 1}, F.Scalar(np.float32), r"start of .*in: 'x' should be float, and is int64"),
        ({"x": [1, 2]}, F.Scalar(np.int64), "one example has 2 values"),
        ({"y": 1}, F.Scalar(np.int64), "missing from 1 of 501"),
        ({"x": 1}, F.Tensor(shape=(None, 2), dtype=np.int64), "which 1 values cannot fill"),
        ({"x": 256}, F.Scalar(np.uint8), "'x' is uint8, but one example has 256"),
        ({"x": -1}, F.Sequence(np.bool_), "'x' is bool, but one example has -1"),
        ({"x": 2}, F.ClassLabel(num_classes=2), "a label of 2 classes, but one example has 2"),
    ],
)
@pytest.mark.slow
def test_given_features_must_fit_every_record(tmp_path, out, last, feature, message):
    source = write_records(tmp_path / "in", [example(x=1)] * 500 + [example(**last)])
    with pytest.raises(DataError, match=message):
        build(source, out, format="tfds", features=saved(tmp_path, x=feature))
    assert not out.exists()


def test_a_given_image_size_must_be_the_images_own(tmp_path, out):
    source = write_records(tmp_path / "in", [example(x=picture(size=(8, 6)))])
    with pytest.raises(DataError, match="one image is 8 pixels wide"):
        build(source, out, format="tfds", features=saved(tmp_path, x=F.Image(shape=(6, 9, 3))))


def test_given_names_cannot_renumber_the_classes_of_the_input(tmp_path, out):
    source = write_files(tmp_path / "in", {"a/1.png": picture(), "b/1.png": picture()})
    features = saved(tmp_path, image=F.Image(), label=F.ClassLabel(names=["b", "a"]))
    with pytest.raises(DataError, match="numbers them 'a', 'b'"):
        build(source, out, format="tfds", features=features)


@pytest.mark.slow
@pytest.mark.parametrize("content", [None, "", "[]", "{}", json.dumps({"x": "int64"}), "\0\xff"])
def test_a_features_file_that_is_none_is_explained(built, tmp_path, out, content):
    if content is not None:
        (tmp_path / "f.json").write_text(content)
    with pytest.raises(DataError, match=r"(?s)f\.json.*\n.*save_config"):
        build(built / "in", out, format="tfds", features=tmp_path / "f.json")


def test_a_label_may_be_called_like_a_hidden_file(tmp_path, out):
    write_files(tmp_path, {"in.csv": b"id,.class\n1,pear\n2,fig\n"})
    build(tmp_path / "in.csv", out, format="tfds", class_by=".class")
    assert builder_of(out).info.features[".class"].names == ["fig", "pear"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_colour_images_beside_a_gray_dataset_are_refused(tmp_path, out, format):
    write_files(tmp_path, {"gray/a/1.png": picture(mode="L"), "colour/a/1.png": picture()})
    build(tmp_path / "gray", tmp_path / "prepared", format=format)
    assert build(tmp_path / "prepared", tmp_path / "alone", format=format)["warnings"] == []
    mixed = [tmp_path / "prepared", tmp_path / "colour"]
    with pytest.raises(DataError, match=r"'image' the shape \(6, 8, 1\).*\n.*--features"):
        build(mixed, out, format=format)
    features = saved(tmp_path, image=F.Image(shape=(6, 8, 3)))
    build(mixed, out, format="tfds", features=features)
    assert [one["image"].shape for one in examples_of(out)] == [(6, 8, 3)] * 2


def test_a_class_beyond_the_labels_names_is_refused(tmp_path, out):
    source = write_records(tmp_path / "in", (example(label=label) for label in (0, 1, 2)))
    options = {"format": "tfds", "class_by": "label"}
    with pytest.raises(DataError, match="has the values '2', but its ClassLabel names only 0 to 1"):
        build(source, out, class_names="pear,fig", **options)
    build(source, out, class_names="pear,fig,lime", **options)
    assert builder_of(out).info.features["label"].names == ["pear", "fig", "lime"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_build_neither_asks_the_public_bucket_nor_switches_it_off(
    built, out, format, monkeypatch
):
    asked = []

    def local_path(*names):  # Every request to the bucket starts with gcs_path.
        asked.append(names)
        return out / "no-bucket"

    monkeypatch.setattr(gcs_utils, "gcs_path", local_path)
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", False)
    build(built / format / "fruit", out, format=format, name="mnist", dataset_version="1.0.0")
    assert (asked, gcs_utils._is_gcs_disabled) == ([], False)
    builder_of(out, "mnist").info.initialize_from_bucket()  # The caller's own TFDS still asks.
    assert asked


def test_the_folder_of_the_shards_is_not_taken_for_the_dataset(built):
    for inner in ("fruit", "fruit/1.0.0/"):
        with pytest.raises(DataError, match=f"Give {built / 'tfds'} instead"):
            preshuffle.load(f"{built}/tfds/{inner}")
    with pytest.raises(DataError, match="is no folder"):
        preshuffle.load(built / "tfds" / "other")


@pytest.mark.slow
def test_a_packed_column_without_any_value_is_an_optional_feature(tmp_path, out):
    rows = pa.table({"ids": [[1, 2], [3, 4]], "nothing": pa.nulls(2, pa.int64())})
    pq.write_table(rows, source := tmp_path / "in.parquet")
    build(source, out, format="tfds", pack="ids", pack_length=4)
    (row,) = tfds.as_numpy(tfds.load("dataset", data_dir=out, split="train"))
    assert sorted(row["ids"]) == [1, 2, 3, 4]
