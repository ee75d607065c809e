"""The Python that `build` and `inspect` print runs as it is, and gives the planned batches."""

import html
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import preshuffle
from preshuffle.dataset.open import open_dataset
from preshuffle.report.summary import reading_lines
from tests.output_formats import EXAMPLE_FORMATS
from tests.rows import write_parquet
from tests.support import build, example, values, write_records
from tests.tfds_support import picture, write_files

IDS = range(45)
EVEN = {"id": IDS, "label": ["ab"[n % 2] for n in IDS]}
LISTS = EVEN | {"tokens": [[n] * (1 + n % 5) for n in IDS]}
GAPS = LISTS | {
    "score": [n / 2 if n % 3 else None for n in IDS],
    "words": [["x"] * (n % 3) for n in IDS],
}
OBJECTS = EVEN | {"grid": [[[n], [n, n]] for n in IDS]}

FOUR = {"batch_size": 4, "class_by": "label"}
KINDS = {
    "equal": (EVEN, FOUR),
    "short at the end": (EVEN, FOUR | {"remainder": "keep"}),
    "short within": (EVEN, FOUR | {"remainder": "keep", "batching": "pure"}),
    "epochs": (EVEN, FOUR | {"epochs": 3}),
    "epochs that end short": (EVEN, FOUR | {"epochs": 2, "remainder": "keep"}),
    "staged": (EVEN, FOUR | {"stage": ["5:a=3,b=1", "3:a=1,b=3"]}),
    "budgeted": (LISTS, {"length_by": "tokens", "batch_tokens": 12}),
    "packed": (LISTS, {"pack": "tokens", "pack_length": 8, "batch_size": 2}),
    "unequal": (GAPS, FOUR),
}
FOR_TENSORFLOW = {"equal", "short at the end", "epochs", "staged", "unequal"}
QUICK = {("staged", "tfds"), ("unequal", "array-record"), ("packed", "tfrecord")}


def run(program):
    exec(program, names := {})
    return names["dataset"]


def lines_for(folder, split="train"):
    return "\n".join(reading_lines(open_dataset(str(folder)), str(folder), split))


def printed(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.partition("Read it with:\n\n")[2].partition("\n\n")[0].rstrip("\n")


def ids_in(batch):
    if isinstance(batch, preshuffle.Batch):
        batch = batch.features
    if isinstance(batch, dict):
        return [np.asarray(each).tolist() for each in batch["id"]]
    return values(batch.numpy(), "id")


def planned(folder, split="train"):
    return [ids_in(batch) for batch in preshuffle.load(folder, split).batches(epochs="all")]


def check(program, folder, split="train"):
    assert [ids_in(batch) for batch in run(program)] == planned(folder, split)


@pytest.mark.parametrize(
    ("kind", "format"),
    [
        pytest.param(kind, format, marks=[] if (kind, format) in QUICK else pytest.mark.slow)
        for kind in KINDS
        for format in EXAMPLE_FORMATS
    ],
)
def test_every_kind_of_batch_in_every_format(kind, format, tmp_path, out):
    columns, options = KINDS[kind]
    build(write_parquet(tmp_path / "in.parquet", columns), out, format=format, shards=2, **options)
    check(program := lines_for(out), out)
    is_for_tensorflow = kind in FOR_TENSORFLOW and format in ("tfrecord", "tfds")
    assert ("import tensorflow" in program) == is_for_tensorflow
    assert ("data.as_grain(" in program) == (format == "array-record")


@pytest.mark.slow
@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_features_that_are_objects(format, tmp_path, out):
    build(write_parquet(tmp_path / "in.parquet", OBJECTS), out, format=format, **FOUR)
    check(lines_for(out), out)


@pytest.mark.slow
def test_tfds_pads_no_list(tmp_path, out):
    build(write_parquet(tmp_path / "in.parquet", LISTS), out, format="tfds", **FOUR)
    for batch in run(lines_for(out)):
        assert batch["tokens"].to_list() == [LISTS["tokens"][n] for n in ids_in(batch)]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["tfds", "array-record"])
def test_images_of_unequal_size(format, tmp_path, out):
    files = {f"{'ab'[n % 2]}/{n}.png": picture(size=(4 + n, 9 - n)) for n in range(8)}
    build(write_files(tmp_path / "in", files), out, format=format, batch_size=4)
    labels = [np.asarray(batch["label"]).tolist() for batch in run(lines_for(out))]
    assert labels == [batch.features["label"].tolist() for batch in preshuffle.load(out)]


@pytest.mark.slow
@pytest.mark.parametrize(("format", "record"), [("tfrecord", b"raw"), ("array-record", None)])
def test_records_without_values(format, record, tmp_path, out):
    import tensorflow as tf

    empty = tf.train.Example(features={"feature": {"id": {"int64_list": {}}}})
    records = [record or empty.SerializeToString()] * 8
    build(write_records(tmp_path / "in", records), out, format=format, batch_size=4)
    assert [len(batch) for batch in run(lines_for(out))] == [4, 4]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("lines")
    source = write_records(root / "in", [example(id=n) for n in IDS])
    for format in ("tfrecord", "tfds", "array-record"):
        build(source, root / format, format=format, batch_size=4)
    return root


@pytest.mark.slow
@pytest.mark.parametrize("format", ["tfrecord", "tfds", "array-record"])
@pytest.mark.parametrize(
    "path",
    ['it\'s "it"', "a [b]*?{c}", "back\\slash", "é ü", "a\nb", "~/out", "file://{}/out"],
    ids=ascii,
)
def test_odd_paths(built, format, path, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(built / format, "out" if path.endswith("/out") else path)
    check(printed(cli("inspect", path.replace("{}", str(tmp_path)))), built / format)


def test_a_name_that_is_not_utf_8(built, tmp_path):
    check(lines_for(shutil.copytree(built / "tfrecord", tmp_path / "\udcff")), built / "tfrecord")


@pytest.mark.parametrize("format", ["tfrecord", "tfds"])
def test_tensorflow_is_offered_only_in_a_store_that_it_can_open(built, format):
    stored = open_dataset(str(built / format))
    assert reading_lines(stored, "gs://bucket/out", "train")[0] == "import tensorflow as tf"
    assert reading_lines(stored, "s3://bucket/out", "train")[0] == "import preshuffle"


@pytest.mark.parametrize("format", ["tfrecord", pytest.param("tfds", marks=pytest.mark.slow)])
def test_build_inspect_and_the_page_show_a_split_that_exists(format, tmp_path, out, cli):
    for split, ids in {"test": IDS[:20], "val": IDS[20:]}.items():
        write_parquet(tmp_path / "in" / f"{split}.parquet", {"id": ids})
    flags = ["--input", tmp_path / "in", "--output", out, "--format", format, "--batch-size", 4]
    check(printed(cli("build", *flags)), out, "test")
    check(printed(cli("inspect", out)), out, "test")
    program = printed(cli("inspect", out, "--split", "val", "--html", tmp_path / "page.html"))
    check(program, out, "val")
    shown = re.findall(r"<pre>(.*?)</pre>", (tmp_path / "page.html").read_text(), re.DOTALL)
    assert html.unescape(shown[-1]) == program


WITHOUT_FRAMEWORKS = """
import sys
sys.modules.update(tensorflow=None, grain=None, torch=None)
from preshuffle.dataset.open import open_dataset
from preshuffle.report.summary import reading_lines
for folder in sys.argv[1:]:
    exec("\\n".join(reading_lines(open_dataset(folder), folder, "train")), names := {})
    print([batch.features["id"].tolist() for batch in names["dataset"]])
"""


def test_a_plain_install_gets_lines_that_need_no_framework(built):
    folders = [built / format for format in ("tfrecord", "tfds", "array-record")]
    output = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_FRAMEWORKS, *folders], text=True
    )
    assert output.splitlines() == [str(planned(folder)) for folder in folders]
