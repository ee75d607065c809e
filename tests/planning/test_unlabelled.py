"""A number that means "no label" is no class."""

import json
from collections import Counter

import pytest

from preshuffle import DataError
from preshuffle.pipelines.cli import main
from tests.layouts import advised, lay_out, write_table
from tests.rows import read_rows
from tests.support import build, read_records, values

slow = pytest.mark.slow

NAMES = ["low", "mid", "high"]
ROWS = [{"id": n, "label": x, "half": n % 2} for n, x in enumerate([-1, -1, *[0, 1, 2] * 6])]
ALL = Counter(row["label"] for row in ROWS)
LABELLED = Counter({0: 6, 1: 6, 2: 6})


def labels_in(out, split="train"):
    if list(out.glob("*.tfrecord")):
        return Counter(values(read_records(out, f"{split}-*"), "label"))
    return Counter(row["label"] for row in read_rows(out, split))


def named(tmp_path, out, rows=ROWS, names=NAMES, **options):
    path = write_table(tmp_path / "in.parquet", rows, names)
    return build(path, out, **{"class_by": "label", "format": "parquet", **options})


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "uniform", "batch_size": 6},
        {"batching": "pk", "classes_per_batch": 3, "batch_size": 6},
        {"order": "round-robin"},
        *(
            pytest.param(x, marks=slow)
            for x in (
                {"temperature": 3},
                {"weights": "low=1,mid=1,high=1"},
                {"weights": "0=1,1=1,2=1,-1=0"},
                {"stage": "18:uniform"},
                {"order": "pattern:0,1,2", "batching": "pure", "batch_size": 3},
                {"order": "round-robin", "unique_by": "id", "batch_size": 3},
                {"weights": "uniform", "class_by": "half,label"},
            )
        ),
    ],
    ids=str,
)
def test_it_gets_no_share_of_a_mixture(tmp_path, out, options):
    assert named(tmp_path, out, **options)["warnings"] == []
    assert labels_in(out) == LABELLED


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"batching": "stratified", "batch_size": 5}, marks=slow),
        pytest.param({"weights": "low=3,mid=3,high=3,-1=1"}, marks=slow),
    ],
    ids=str,
)
def test_nothing_else_loses_its_rows(tmp_path, out, options):
    named(tmp_path, out, **options)
    assert labels_in(out) == ALL


@slow
def test_the_summary_counts_its_rows_and_a_held_out_split_keeps_them(tmp_path, out, capsys):
    write_table(tmp_path / "in/train.parquet", ROWS, NAMES)
    write_table(tmp_path / "in/test.parquet", ROWS[:2] * 2, NAMES)
    flags = ["--input", str(tmp_path / "in"), "--class-by", "label", "--weights", "uniform"]
    for command in (["plan"], ["build", "--output", str(out)]):
        assert main([*command, *flags, "--json"]) == 0
        facts = json.loads(capsys.readouterr().out)
        assert (facts["classes"], facts["unlabelled"]) == (3, 6)
    assert (labels_in(out), labels_in(out, "test")) == (LABELLED, {-1: 4})
    assert main(["plan", *flags]) == 0
    text = capsys.readouterr().out
    assert "3 classes" in text and "no class: 6 examples" in text


@slow
def test_a_mixture_of_nothing_but_such_rows_is_refused(tmp_path, out):
    with pytest.raises(DataError, match="No example of 'train' has a label"):
        named(tmp_path, out, ROWS[:2], weights="uniform")
    named(tmp_path, out, ROWS[:2])
    assert labels_in(out) == {-1: 2}


@slow
def test_a_class_may_be_named_minus_one(tmp_path, out):
    named(tmp_path, out, names=["-1", "0", "1"], weights="uniform")
    assert labels_in(out) == LABELLED


@slow
def test_images_without_class_folders_are_no_class(tmp_path, out):
    source = lay_out(tmp_path / "in", "train/a/1.png", "train/b/1.png", "test/1.png")
    build({"path": source, "split": "train"}, out, format="parquet", weights="uniform")
    assert labels_in(out) == {0: 1, 1: 1}


@slow
def test_a_class_label_of_tfds_needs_no_names(tmp_path, out):
    import tensorflow_datasets as tfds

    features = tfds.features.FeaturesDict({"label": tfds.features.ClassLabel(num_classes=2)})
    features.save_config(str(tmp_path))
    path = write_table(tmp_path / "in.tfrecord", [{"label": x} for x in (-1, 0, 0, 1, 1)])
    build(path, tmp_path / "tfds", format="tfds", features=str(tmp_path / "features.json"))
    build(tmp_path / "tfds", out, format="parquet", class_by="label", weights="uniform")
    assert labels_in(out) == {0: 2, 1: 2}


@pytest.mark.parametrize("labels", [[-1, 0, 1], pytest.param([-1, 1], marks=slow)], ids=str)
def test_plain_numbers_around_zero_are_classes(tmp_path, out, labels):
    named(tmp_path, out, [{"label": x} for x in (*labels, 1)], None, weights="uniform")
    assert labels_in(out) == dict.fromkeys(labels, 2)


@slow
@pytest.mark.parametrize(("suffix", "none"), [("tfrecord", -1), ("jsonl", -100)])
def test_a_lone_negative_number_is_refused_and_both_cures_work(tmp_path, suffix, none):
    rows = [row | {"label": none} if row["label"] < 0 else row for row in ROWS]
    path = write_table(tmp_path / f"in.{suffix}", rows)
    given = {"class_by": "label", "weights": "uniform", "format": suffix}
    with pytest.raises(DataError, match=f"{none} beside 0 to 2") as refusal:
        build(path, tmp_path / "a", **given)
    build(path, tmp_path / "a", class_names=advised(refusal.value, "--class-names"), **given)
    assert labels_in(tmp_path / "a") == LABELLED
    build(path, tmp_path / "b", types=advised(refusal.value, "--types"), **given)
    assert labels_in(tmp_path / "b") == LABELLED + Counter({none: 6})


@slow
def test_a_lone_negative_among_whole_floats_is_refused_too(tmp_path, out):
    path = write_table(tmp_path / "in.parquet", [x | {"label": float(x["label"])} for x in ROWS])
    given = {"class_by": "label", "weights": "uniform", "format": "parquet"}
    with pytest.raises(DataError, match="--class-names 0,1,2 --types label=int"):
        build(path, out, **given)
    build(path, out, class_names="0,1,2", types="label=int", **given)
    assert labels_in(out) == LABELLED
