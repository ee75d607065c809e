"""The names of labels, from metadata, side files and --class-names."""

import json

import pytest

from preshuffle.errors import DataError, UsageError
from preshuffle.records.rows.hugging_face import label_names
from tests.layouts import advised, found_in, lay_out, write_table
from tests.quick_read import save
from tests.rows import read_table
from tests.support import build
from tests.tfds_support import builder_of

NAMES = ["sour", "no", "010"]
ROWS = [{"label": n} for n in (2, 0, 1, 0)]
CLASSES = {"train": {"sour": 2, "no": 1, "010": 1}}
OUTPUTS = ["tfrecord", "tfds", "parquet", "jsonl"]
INFO = {"features": {"label": {"names": NAMES, "_type": "ClassLabel"}}}
SIDE_FILES = {
    "dataset_info.json": json.dumps(INFO),
    "dataset_infos.json": json.dumps({"default": INFO}),
    "README.md": """---
dataset_info:
  features:
  - name: label
    dtype:
      class_label:
        names:
          '0': sour
          '1': no
          '2': 010
---
""",
}


@pytest.mark.parametrize("output", OUTPUTS)
def test_parquet_metadata_names_the_labels(tmp_path, output):
    write_table(tmp_path / "a.parquet", ROWS, NAMES)
    found = found_in(tmp_path, class_by="label", format=output)
    assert (found.names, found.classes) == (NAMES, CLASSES)
    assert found.column("label") == {"train": [2, 0, 1, 0]}
    plain = found_in(tmp_path, class_by="label", format=output, types="label=int")
    assert plain.classes == {"train": {"0": 2, "1": 1, "2": 1}}


@pytest.mark.parametrize("output", ["tfrecord", "parquet", "jsonl"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "tfrecord"])
def test_a_card_or_the_flag_names_the_labels_of_any_format(tmp_path, suffix, output):
    path = write_table(tmp_path / f"a.{suffix}", ROWS)
    save(tmp_path / "README.md", SIDE_FILES["README.md"])
    for source, flag in ((tmp_path, None), (path, NAMES)):
        found = found_in(source, class_by="label", format=output, class_names=flag)
        assert (found.names, found.classes, found.warnings) == (NAMES, CLASSES, "")


@pytest.mark.parametrize("name", ["dataset_info.json", "dataset_infos.json"])
def test_infos_name_the_labels(tmp_path, name):
    write_table(tmp_path / "a.csv", ROWS)
    save(tmp_path / name, SIDE_FILES[name])
    assert found_in(tmp_path, class_by="label").classes == CLASSES


@pytest.mark.parametrize(
    "text", ["sour\nno\n010\n", "\ufeffsour\r\n no\r\n010", "sour,no,010\n", json.dumps(NAMES)]
)
def test_a_file_may_hold_the_names(tmp_path, text):
    path, names = write_table(tmp_path / "a.csv", ROWS), save(tmp_path / "names.txt", text)
    assert found_in(path, class_names=str(names)).names == NAMES


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a\n\nb", "no name for the class 1"), ("a\na", "'a' twice"), ('{"a": 0}', "not a JSON list")],
)
def test_a_wrong_file_of_names_is_refused(tmp_path, text, cause):
    path, names = write_table(tmp_path / "a.csv", ROWS), save(tmp_path / "names.txt", text)
    with pytest.raises(UsageError, match=cause):
        found_in(path, class_names=str(names))
    with pytest.raises(UsageError, match="There is no file"):
        found_in(path, class_names="missing.txt")


def test_the_advice_for_names_that_fit_no_feature_works(tmp_path):
    path = write_table(tmp_path / "a.csv", [{"y": 1, "word": "b"}, {"y": 0, "word": "a"}])
    with pytest.raises(UsageError, match=r"no such feature.*\n.*--class-by"):
        found_in(path, class_names="b,a")
    assert found_in(path, class_names="b,a", class_by="y").classes == {"train": {"a": 1, "b": 1}}
    with pytest.raises(UsageError, match="--format tfds --class-by word"):
        found_in(path, class_names="b,a", class_by="word")
    found = found_in(path, class_names="b,a", class_by="word", format="tfds")
    assert found.column("word") == {"train": [0, 1]}


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("apart", [False, True])
def test_files_whose_names_disagree_are_refused_and_the_advice_works(tmp_path, output, apart):
    paths = [
        write_table(tmp_path / f"{n}.parquet", ROWS, names)
        for n, names in enumerate([NAMES, ["Sour", *NAMES[1:]]])
    ]
    with pytest.raises(DataError, match="other names") as refusal:
        found_in(paths if apart else tmp_path, format=output)
    types = advised(refusal.value, "--types")
    found = found_in(paths if apart else tmp_path, format=output, types=types)
    assert (found.names, found.column("label")) == ([], {"train": [2, 0, 1, 0] * 2})


def test_the_flag_must_agree_with_the_names_of_the_input(tmp_path):
    path = write_table(tmp_path / "a.parquet", ROWS, NAMES)
    with pytest.raises(DataError, match="0 is 'a', and not 'sour'") as refusal:
        found_in(path, class_names="a,b,c")
    types = advised(refusal.value, "--types")
    assert found_in(path, class_names="a,b,c", types=types).names == ["a", "b", "c"]


def test_names_that_are_other_numbers_get_a_warning(tmp_path):
    path = write_table(tmp_path / "a.parquet", ROWS, ["0", "2", "1"])
    types = advised(found_in(path, class_by="label").warnings, "--types")
    assert found_in(path, class_by="label", types=types).warnings == ""


def test_names_do_not_move_the_groups_of_split_by(tmp_path):
    rows, names = [{"label": n} for n in range(20)], list("abcdefghijklmnopqrst")
    paths = [write_table(tmp_path / f"{n}.parquet", rows, x) for n, x in enumerate([None, names])]
    plain, named = (found_in(x, split="train=0.5,test=0.5", split_by="label") for x in paths)
    assert plain.rows == named.rows


@pytest.mark.parametrize("output", ["tfrecord", "tfds", "parquet"])
@pytest.mark.parametrize("form", ["{}", "{:02}", "class_{}"])
def test_numbered_folders_get_their_numbers(tmp_path, output, form):
    names = [form.format(n) for n in range(12)]
    # One is only in `test`, and most are only in `train`.
    lay_out(tmp_path, *(f"{'test' if x == names[3] else 'train'}/{x}/a.png" for x in names))
    found = found_in(tmp_path, format=output)
    assert (found.names, found.warnings) == (names, "")
    for row in (*found.rows["train"], *found.rows["test"]):
        assert row["path"].split("/")[1] == form.format(row["label"])


@pytest.mark.parametrize(
    "names",
    [
        [*map(str, range(11)), "background", "other"],
        [*map(str, range(1, 12))],
        ["age 2-9", "age 10-19"],
        ["x1.25", "x1.5"],
        ["Audi 100", "Audi 90", "BMW"],
    ],
    ids=lambda names: names[-1],
)
def test_folders_and_texts_are_numbered_in_this_order(tmp_path, names):
    images = lay_out(tmp_path / "images", *(f"{x}/a.png" for x in names))
    table = write_table(tmp_path / "a.jsonl", [{"label": x} for x in reversed(names)])
    for source in (images, table):
        found = found_in(source, class_by="label", format="tfds")
        assert (found.names, found.warnings) == (names, "")


def test_a_gap_in_numbered_folders_can_be_filled(tmp_path):
    lay_out(tmp_path, *(f"{n}/a.png" for n in "013"))
    assert "'3' gets the label 2" in found_in(tmp_path).warnings
    cured = found_in(tmp_path, class_names="0,1,2,3")
    assert (cured.column("label"), cured.warnings) == ({"train": [0, 1, 3]}, "")
    with pytest.raises(UsageError, match="lacks '3'"):
        found_in(tmp_path, class_names="0,1,2")


def test_bare_numbers_beside_class_folders_need_the_names_in_their_order(tmp_path):
    table = write_table(tmp_path / "a.csv", [{"label": 0}])
    sources = [lay_out(tmp_path / "pets", "cat/1.png", "dog/1.png"), table]
    with pytest.raises(DataError, match=r"but a number in .*\n.*--class-names cat,dog"):
        found_in(sources)
    assert found_in(sources, class_names="dog,cat").classes == {"train": {"cat": 1, "dog": 2}}
    sources[0] = lay_out(tmp_path / "digits", "0/1.png", "1/1.png")
    assert found_in(sources).classes == {"train": {"0": 2, "1": 1}}


def test_a_class_that_only_evaluation_has_shifts_no_label(tmp_path):
    write_table(tmp_path / "table/train.csv", [{"label": "dog"}, {"label": "cat"}])
    write_table(tmp_path / "table/test.csv", [{"label": "ant"}, {"label": "dog"}])
    images = lay_out(
        tmp_path / "images", *(f"{x}/1.png" for x in ("train/dog", "train/cat", "test/ant"))
    )
    apart = [{"path": images / split, "split": split} for split in ("test", "train")]
    for source in (tmp_path / "table", images, apart):
        found = found_in(source, class_by="label", format="tfds")
        assert found.names == ["cat", "dog", "ant"] and found.column("label")["test"][0] == 2
        assert "'train' has no examples of 'ant'" in found.warnings


@pytest.mark.slow
def test_names_reach_tfds_and_parquet_and_reuse_notices_new_ones(tmp_path, out):
    path, names = write_table(tmp_path / "a.csv", ROWS), save(tmp_path / "names", "\n".join(NAMES))
    build(path, tmp_path / "tfds", format="tfds", class_names=str(names))
    assert builder_of(tmp_path / "tfds").info.features["label"].names == NAMES
    given = {"format": "parquet", "class_names": str(names), "reuse": True}
    assert build(path, out, **given) == build(path, out, **given)
    assert label_names(read_table(out).schema) == {"label": tuple(NAMES)}
    save(names, "a\nb\nc")
    with pytest.raises(UsageError, match="names has changed since it was built"):
        build(path, out, **given)
    build(path, out, overwrite=True, **given)
    assert label_names(read_table(out).schema) == {"label": ("a", "b", "c")}


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "0=1,1=2,2=0"},
        pytest.param({"order": "pattern:1,0,1,2"}, marks=pytest.mark.slow),
        pytest.param({"stage": "6:0=1,1=2,2=0"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_options_may_give_the_numbers_of_a_label_with_names(tmp_path, out, options):
    rows = [{"id": n, "label": n % 3} for n in range(6)]
    path = write_table(tmp_path / "in.parquet", rows, ["sour", "bitter", "sweet"])
    build(path, out, class_by="label", format="parquet", **options)
    labels = read_table(out)["label"].to_pylist()
    assert labels[:3] == [1, 0, 1] if "order" in options else sorted(labels) == [0, 0, 1, 1, 1, 1]
