"""Splits that the names of files and folders show, and the files that are not data."""

import pytest

from preshuffle.errors import DataError, UsageError
from tests.layouts import advised, found_in, lay_out, write_table
from tests.quick_read import save
from tests.rows import read_rows

LAYOUTS = {
    "hub": {
        "data/test-00000-of-00001.parquet": "test",
        "data/train-00000-of-00002.parquet": "train",
        "data/train-00001-of-00002.parquet": "train",
        "data/unsupervised-00000-of-00001.parquet": "unsupervised",
    },
    "hub, converted": {
        "en/train/0000.parquet": "train",
        "en/validation/0000.parquet": "validation",
    },
    "hub, mnli": {
        "train-00000-of-00001.parquet": "train",
        "validation_matched-00000-of-00001.parquet": "validation_matched",
        "validation_mismatched-00000-of-00001.parquet": "validation_mismatched",
    },
    "hub, only evaluation": {"dev.jsonl": "dev", "test.jsonl": "test"},
    "c4": {"c4-train.00000-of-00001.jsonl": "train", "c4-validation.00000.jsonl": "validation"},
    "kaggle": {"fraudTest.csv": "test", "fraudTrain.csv": "train"},
    "long words": {
        "Evaluation.csv": "evaluation",
        "TESTING.csv": "test",
        "training_set.csv": "train",
    },
    "years": {"train2017.jsonl": "train", "val2017.jsonl": "val"},
    "spark": {"split=test/part-0.parquet": "test", "split=train/part-0.parquet": "train"},
    "spark, saved twice": {"test.csv/part-0.csv": "test", "train.csv/part-0.csv": "train"},
    "imagenet": {
        "train.tfrecord-00000-of-00001": "train",
        "validation.tfrecord-00000": "validation",
    },
    "tfx": {"Split-eval/data.tfrecord": "eval", "Split-train/data.tfrecord": "train"},
    "a word in the name": {"turing_test-test.csv": "test", "turing_test-train.csv": "train"},
    "one test file": {"part-0.csv": "train", "part-1.csv": "train", "test.csv": "test"},
    "one test folder": {"a/0.csv": "train", "b/0.csv": "train", "val_set/0.csv": "val"},
    "a test file with the data's name": {"cars.csv": "train", "cars_heldout.csv": "heldout"},
    "two words": {"train.csv": "train", "held_out.csv": "heldout", "x.devtest.csv": "devtest"},
    "more to train on": {"extra.csv": "train", "train.csv": "train"},
    "one split": {"test-0.csv": "train", "test-1.csv": "train"},
    "words within words": {"contest.csv": "train", "interval.csv": "train", "strain.csv": "train"},
    "a column's values": {f"env={x}/0.csv": "train" for x in ("dev", "prod", "test")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_file_goes_to_the_split_of_its_name(tmp_path, layout):
    splits = list(LAYOUTS[layout].values())
    found = found_in(lay_out(tmp_path, *LAYOUTS[layout]))
    assert found.column("id") == {x: [n for n, y in enumerate(splits) if y == x] for x in splits}
    assert found.warnings == ""


@pytest.mark.parametrize("output", ["tfrecord", "parquet", "jsonl"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "tfrecord"])
def test_every_format_keeps_its_splits(tmp_path, suffix, output):
    lay_out(tmp_path, *(f"{name}.{suffix}" for name in ("test", "train-0", "train-1")))
    found = found_in(tmp_path, format=output)
    assert found.column("id") == {"test": [0], "train": [1, 2]}
    files = {"test": f"test.{suffix}", "train": f"train-*.{suffix} (2 files)"}
    assert found.inputs.sources[0].split_files == files


def test_lines_of_text_keep_their_splits(tmp_path):
    for split in ("train", "valid"):
        save(tmp_path / f"wiki.{split}.txt", f"{split}\n")
    found = found_in(tmp_path, input_format="text")
    assert found.column("text") == {"train": ["train"], "valid": ["valid"]}


def test_a_given_split_a_glob_and_a_feature_override_the_names(tmp_path):
    lay_out(tmp_path, "test.csv", "train.csv")
    assert found_in({"path": tmp_path, "split": "train"}).column("id") == {"train": [0, 1]}
    assert found_in(f"{tmp_path}/test*").column("id") == {"train": [0]}
    assert found_in(f"{tmp_path}/*.csv").column("id") == {"test": [0], "train": [1]}
    write_table(tmp_path / "test.csv", [{"id": 0, "part": "train"}])
    write_table(tmp_path / "train.csv", [{"id": 1, "part": "dev"}])
    assert found_in(tmp_path, split_from="part").column("id") == {"train": [0], "dev": [1]}


def test_a_file_of_no_clear_split_is_refused_and_each_cure_works(tmp_path):
    lay_out(tmp_path, "extra.csv", "test.csv", "train.csv")
    with pytest.raises(
        DataError, match=r"the split of 'extra\.csv' is not known.*\n.*--input-split"
    ):
        found_in(tmp_path)
    assert found_in(f"{tmp_path}/t*").column("id") == {"test": [1], "train": [2]}
    splits = {"extra": "train", "test": "test", "train": "train"}
    sources = [{"path": tmp_path / f"{x}.csv", "split": split} for x, split in splits.items()]
    assert found_in(sources).column("id") == {"train": [0, 2], "test": [1]}


@pytest.mark.parametrize("name", ["blood_test.csv", "trainval.csv", "unit tests/dev notes.csv"])
def test_one_doubtful_name_among_many_is_refused_and_each_cure_works(tmp_path, name):
    lay_out(tmp_path, name, *(f"{n}.csv" for n in range(19)))
    with pytest.raises(DataError, match="is not known") as refusal:
        found_in(tmp_path)
    merged = found_in(tmp_path, input_split=advised(refusal.value, "--input-split"))
    assert (list(merged.rows), len(merged.rows["train"]), merged.warnings) == (["train"], 20, "")
    apart = found_in(
        [f"{tmp_path}/[0-9]*", f"held={tmp_path / name}"], input_split=["train", "held=test"]
    )
    assert (apart.column("id")["test"], len(apart.rows["train"])) == ([0], 19)


INPUTS = {
    "files": {"train.csv": "train", "test.csv": "test"},
    "longer names": {"fraudTrain.csv": "train", "fraudTest.csv": "test"},
    "only one is named": {"web/0.csv": "train", "books/0.csv": "train", "val/0.csv": "val"},
    "the files within are named": {"web/0.csv": "train", "quiz/test.csv": "test"},
    "the outer name counts": {"train/train.csv": "train", "test/train.csv": "test"},
    "one is not named": {"train.csv": "train", "web/0.csv": "train", "test.csv": "test"},
    "only evaluation": {"dev.csv": "dev", "test.csv": "test"},
    "all alike": {"test-0.csv": "train", "test-1.csv": "train"},
    "images": {"train/a/1.png": "train", "test/a/1.png": "test"},
}


@pytest.mark.parametrize("layout", INPUTS)
def test_inputs_that_are_named_like_splits_are_those_splits(tmp_path, layout):
    lay_out(tmp_path, *INPUTS[layout])
    paths = [tmp_path / name.split("/")[0] for name in INPUTS[layout]]
    found = found_in(paths)
    assert [list(x.examples) for x in found.inputs.sources] == [
        [x] for x in INPUTS[layout].values()
    ]
    assert found.warnings == ""
    assert list(found_in(paths, input_split="train").rows) == ["train"]


def test_a_test_input_is_held_out_beside_any_other(tmp_path):
    lay_out(tmp_path, "a/train.csv", "a/val.csv", "test.csv", "b/test-0.csv", "b/0.csv")
    test = tmp_path / "test.csv"
    assert found_in([tmp_path / "a", test]).column("id") == {"train": [0], "val": [1], "test": [2]}
    assert found_in([{"path": tmp_path / "b", "split": "train"}, test]).column("id")["test"] == [2]
    globs = [f"{tmp_path}/b/0*", f"{tmp_path}/b/test-*"]
    assert found_in(globs).column("id") == {"train": [4], "test": [3]}
    named = [f"web={tmp_path}/b/0.csv", f"val={tmp_path}/b/test-0.csv"]
    assert found_in(named).column("id") == {"train": [4], "val": [3]}


@pytest.mark.parametrize("name", ["blood_test.csv", "dev/en/0.csv"])
def test_an_input_that_may_be_held_out_is_refused_and_each_cure_works(tmp_path, name):
    lay_out(tmp_path, "xray.csv", name)
    paths = [tmp_path / "xray.csv", tmp_path / name.removesuffix("/0.csv")]
    with pytest.raises(DataError, match="may be meant as the split"):
        found_in(paths, input_split="xray.csv=val")
    with pytest.raises(DataError, match="may be meant as the split") as refusal:
        found_in(paths)
    hold, train = (advised(x, "--input-split") for x in str(refusal.value).split(", or "))
    assert list(found_in(paths, input_split=hold).column("id").values()) == [[0], [1]]
    assert found_in(paths, input_split=train).column("id") == {"train": [0, 1]}


@pytest.mark.parametrize(
    "form", ["{}/en/2024/0.csv", "cars_{}/en/2024/0.csv", "split={}/a=1/b=1/0.csv"]
)
def test_the_splits_of_inputs_may_lie_far_above_them(tmp_path, form):
    names = [form.format(split) for split in ("train", "test")]
    found = found_in([lay_out(tmp_path, *names) / name for name in names])
    assert found.column("id") == {"train": [0], "test": [1]}


def test_a_project_folder_far_above_one_input_is_no_split(tmp_path):
    names = "test_run/data/en/0.csv", "web/0.csv"
    assert list(found_in([lay_out(tmp_path, *names) / name for name in names]).rows) == ["train"]


def test_doubtful_names_beside_train_are_refused(tmp_path):
    lay_out(
        tmp_path,
        *(f"in/set={x}/0.csv" for x in ("train", "test", "unlabeled")),
        "train.csv",
        "dev_test.csv",
    )
    with pytest.raises(DataError, match=r"set=unlabeled.* is not known"):
        found_in(tmp_path / "in")
    with pytest.raises(DataError, match="may be meant as the split 'dev'"):
        found_in([tmp_path / "train.csv", tmp_path / "dev_test.csv"])


def test_a_held_out_file_that_another_input_has_too_is_refused(tmp_path):
    held = {"path": lay_out(folder := tmp_path / "in", "a.csv", "b.csv") / "b.csv", "split": "test"}
    with pytest.raises(DataError, match=r"b\.csv is in two inputs.* both 'train' and 'test'"):
        found_in([folder, held])
    assert found_in([f"{folder}/a*", held]).column("id") == {"train": [0], "test": [1]}


def test_a_split_for_an_unknown_source_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"names 'wbe', which is no source.\nDid you mean 'web'"):
        found_in(tmp_path / "web", input_split="wbe=test")


def test_documents_are_passed_over_and_companions_are_named(tmp_path):
    lay_out(tmp_path, "test.csv", "train.csv", "sample_submission.csv")
    for name in ("README.md", "LICENSE", "data_description.txt", "dataset-metadata.json"):
        save(tmp_path / name, "{}" * 99)
    found = found_in(tmp_path)
    assert found.column("id") == {"test": [0], "train": [1]}
    (warning,) = found.inputs.warnings
    assert "left out: 'sample_submission.csv'." in warning
    assert found_in(advised(warning, "such as")).column("id") == {"train": [2]}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("train/data-00000-of-00001.arrow", "save_to_disk"),
        ("cifar-10.7z", "an archive"),
        ("train-images-idx3-ubyte", "does not read"),
        ("data_batch_1", "does not read"),
    ],
)
def test_formats_that_are_not_read_are_named(tmp_path, name, cause):
    save(tmp_path / name, b"\x80\x02" * 99)
    with pytest.raises(DataError, match=cause):
        found_in(tmp_path)


@pytest.mark.parametrize("name", ["00001.tar.parquet", "a.tar.jsonl", "b.tar.csv"])
def test_a_table_that_is_named_after_an_archive_is_read(tmp_path, name):
    assert found_in(lay_out(tmp_path, name)).column("id") == {"train": [0]}


@pytest.mark.slow
def test_the_advice_for_save_to_disk_works(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"label": datasets.ClassLabel(names=["no", "yes"])})
    columns = {"train": {"label": [1, 0]}, "test": {"label": [1]}}
    splits = {k: datasets.Dataset.from_dict(v, features) for k, v in columns.items()}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved")
    with pytest.raises(DataError, match=r"load_from_disk\(DIR\)\[SPLIT\]\.to_parquet"):
        found_in(tmp_path / "saved")
    for split in splits:
        datasets.load_from_disk(tmp_path / "saved")[split].to_parquet(
            tmp_path / f"new/{split}.parquet"
        )
    found = found_in(tmp_path / "new")
    assert (found.column("label"), found.names) == ({"test": [1], "train": [1, 0]}, ["no", "yes"])


def test_a_built_dataset_keeps_its_splits_and_one_epoch_is_selected(tmp_path):
    lay_out(
        tmp_path,
        *(f"{x}-00000-of-00001.jsonl" for x in ("held-e0000", "train-e0000", "train-e0001")),
    )
    with pytest.raises(UsageError, match="several epochs") as refusal:
        found_in(tmp_path)
    assert found_in(advised(refusal.value, "the glob")).column("id") == {"held": [0], "train": [1]}


@pytest.mark.parametrize("output", ["tfrecord", "parquet", "jsonl"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_hive_folders_above_the_inputs_are_columns(tmp_path, suffix, output):
    lay_out(tmp_path, f"year=1/kind=owl/0.{suffix}", f"year=1/kind=wren/0.{suffix}")
    owls, wrens = (tmp_path / f"year=1/kind={kind}" for kind in ("owl", "wren"))
    types = "kind=text" if suffix == output == "jsonl" else None  # Or the lines stay as they are.
    found = found_in([owls, wrens], class_by="kind", format=output, types=types)
    assert found.classes == {"train": {"owl": 1, "wren": 1}}
    assert found.column("kind") == {"train": ["owl", "wren"]}


def test_hive_folders_that_tell_inputs_apart_are_columns(tmp_path):
    lay_out(tmp_path, "year=1/n=1/0.csv", "year=1/n=2/0.csv")
    sources = [tmp_path / f"year=1/n={n}" for n in (1, 2)]
    found = found_in(sources)
    assert (found.rows["train"][1], found.warnings) == ({"id": 1, "label": 1, "n": 2}, "")
    assert found_in(sources, types="n=skip").rows["train"][1] == {"id": 1, "label": 1}
    assert found_in(sources[0], class_by="year").classes == {"train": {"1": 1}}


def test_only_train_is_divided_and_the_summary_names_the_files(tmp_path, out, cli):
    write_table(tmp_path / "in/train.csv", [{"id": n} for n in range(4)])
    write_table(tmp_path / "in/test.csv", [{"id": 9}])
    flags = "--format", "jsonl", "--split", "train=0.5,val=0.5", "--batch-size", "1"
    assert (
        "test: test.csv" in cli("build", "--input", tmp_path / "in", "--output", out, *flags).stdout
    )
    assert [len(read_rows(out, split)) for split in ("train", "val")] == [2, 2]
    assert read_rows(out, "test") == [{"id": 9}]
