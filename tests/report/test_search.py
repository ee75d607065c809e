"""`preshuffle inspect --find`, against a search through the reader's batches."""

import datetime
import decimal
import json
from pathlib import Path

import pyarrow as pa
import pytest

import preshuffle
from preshuffle.dataset.open import open_dataset
from tests.output_formats import EXAMPLE_FORMATS
from tests.rows import write_parquet
from tests.samples import write_rows
from tests.support import build, example, write_records

slow = pytest.mark.slow

STORED = Path(__file__).parents[1] / "compatibility"
ROWS = [
    {
        "id": n,
        "code": ["7", "007", "a=b"][n % 3],
        "loss": 0.123456789 * (n % 5),
        "meta": {"site": f"s{n % 4}"},
        "tags": list(range(n, n + 1 + n % 3)),
    }
    for n in range(40)
]
QUESTIONS = {
    "id=007": [7],
    "id=99": [],
    "code=007": range(1, 40, 3),
    "code=7": range(0, 40, 3),
    "code=a=b": range(2, 40, 3),
    "loss=0.123456789": range(1, 40, 5),
    "loss=0": range(0, 40, 5),
    "meta/site=s1": range(1, 40, 4),
    "tags=7": [5, 7],
}


def find(cli, folder, question, *flags):
    return json.loads(cli("inspect", folder, "--find", question, "--json", *flags).stdout)


def places_of(folder, ids):
    """The split, epoch, step, seat and step through the epochs of the examples with these ids."""
    return [
        (split, batch.epoch, batch.step, seat, total)
        for split in open_dataset(str(folder)).manifest.splits
        for total, batch in enumerate(preshuffle.load(folder, split).batches(epochs="all"))
        for seat, id_ in enumerate(batch.table["id"].to_pylist())
        if id_ in ids
    ]


def check(cli, folder, questions):
    for question, ids in questions.items():
        found = find(cli, folder, question)
        assert found["ok"], (question, found)
        keys = ("split", "epoch", "step", "seat", "total_step")
        assert [tuple(map(x.get, keys)) for x in found["hits"]] == places_of(folder, ids), question
        assert found["found"] == len(found["hits"]) == sum(x["found"] for x in found["epochs"])


def build_rows(folder, output):
    options = {"epochs": 2, "shards": 2, "split": "train=0.8,test=0.2", "batch_size": 4}
    path = write_rows(folder / "in.jsonl", ROWS)
    build(path, folder / "out", format=output, origins=True, **options)
    return folder / "out"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_rows(tmp_path_factory.mktemp("find"), "parquet")


def test_values_compare_as_their_columns_type(cli, built):
    check(cli, built, QUESTIONS)


@slow
@pytest.mark.parametrize("output", sorted(set(EXAMPLE_FORMATS) - {"parquet"}))
def test_every_format(cli, output, tmp_path):
    check(cli, build_rows(tmp_path, output), QUESTIONS)


def test_the_text(cli, built):
    split, epoch, step, seat, total = places_of(built, [7])[-1]
    assert cli("inspect", built, "--find=id=7").stdout.splitlines()[-1] == (
        f" {split}, epoch {epoch}, step {step}, seat {seat} (step {total} through the epochs)"
        f"  from {built.parent}/in.jsonl, line 8"
    )
    nothing = cli("inspect", built, "--find=id=99")
    assert nothing.stdout == "No example has id=99 in 'train', 'test'.\n"
    many, places = cli("inspect", built, "--find=code=7").stdout, places_of(built, range(0, 40, 3))
    assert f"and {len(places) - 20} more, which --json lists" in many
    steps = [step for split, _, step, _, _ in places if split == "test"]
    assert many.split()[-5:] == ["test", "0", *map(str, (len(steps), steps[0], steps[-1]))]


def test_one_split(cli, built):
    everywhere = find(cli, built, "code=7")["hits"]
    in_test = find(cli, built, "code=7", "--split=test")["hits"]
    assert in_test == [hit for hit in everywhere if hit["split"] == "test"] != []


@pytest.mark.parametrize(
    ("question", "words", "cured"),
    [
        ("id", "Give a feature and a value", "id=7"),
        ("Code=7", "Did you mean 'code'?", "code=7"),
        ("id=seven", "has the type int64", "id=7"),
        ("meta=s1", "Name a field: 'meta/site'", "meta/site=s1"),
    ],
)
def test_wrong_questions(cli, built, question, words, cured):
    result = cli("inspect", built, "--find", question)
    assert (result.returncode, words in result.stderr) == (2, True)
    assert find(cli, built, cured)["found"]


@slow
@pytest.mark.parametrize("output", ["tfrecord", "parquet", "jsonl"])
def test_a_label_by_name_or_number(cli, output, tmp_path, out):
    path = write_rows(tmp_path / "in.csv", [{"id": n, "label": n % 2} for n in range(6)])
    build(path, out, format=output, class_by="label", class_names="cat,dog", batch_size=2)
    check(cli, out, {"label=dog": [1, 3, 5], "label=0": [0, 2, 4]})
    assert "Did you mean 'dog'?" in find(cli, out, "label=dogs")["cure"]


@slow
@pytest.mark.parametrize("output", ["tfrecord", "parquet", "jsonl"])
def test_a_packed_row_says_which_piece(cli, output, tmp_path, out):
    rows = [{"meta": {"id": n}, "ids": [100 * n + k for k in range(1 + n % 9)]} for n in range(30)]
    path = write_rows(tmp_path / "in.jsonl", rows)
    build(path, out, format=output, pack="ids", pack_length=6, batch_size=2, origins=True)
    for question, offsets in (("meta/id=7", [0, 6]), ("ids=707", [6]), ("ids=700", [0])):
        hits = find(cli, out, question)["hits"]
        assert sorted((x["origin"]["number"], x["origin"]["offset"]) for x in hits) == [
            (8, offset) for offset in offsets
        ]
        for hit in hits:
            step = json.loads(cli("inspect", out, "--step", hit["step"], "--json").stdout)
            packed = step["examples"][hit["seat"]]
            start = sum(packed["values"]["seq_lengths"][: hit["piece"]])
            assert packed["values"]["ids"][start] == 700 + hit["origin"]["offset"]
            assert packed["origin"][hit["piece"]] == hit["origin"]
    line = f"piece {hit['piece']} from {path}, line 8, offset 0"
    assert line in cli("inspect", out, "--step", hit["step"]).stdout


@slow
@pytest.mark.parametrize("output", ["parquet", "jsonl"])
def test_the_types_of_a_table(cli, output, tmp_path, out):
    noon = datetime.datetime(2024, 1, 2, 12, tzinfo=datetime.UTC)
    columns = {
        "id": pa.array([0, 1, 2], pa.int8()),
        "flag": [True, None, False],
        "narrow": pa.array([0.123456789, -0.0, None], pa.float32()),
        "big": pa.array([1, 2**64 - 1, 2**64 - 2], pa.uint64()),
        "when": [None, noon, noon + datetime.timedelta(1)],
        "day": [noon.date(), None, None],
        "price": [None, None, decimal.Decimal("1.50")],
        "turns": [[{"who": "a"}], [], [{"who": "b"}, {"who": "a"}]],
        "any": pa.array(['{"k": 1}', '{"k": [true, "1"]}', '{"k": true}'], pa.json_()),
        "pairs": pa.array([[("k", 1)], [("j", 1)], None], pa.map_(pa.string(), pa.int64())),
    }
    build(write_parquet(tmp_path / "in.parquet", columns), out, format=output, batch_size=3)
    questions = {"id=300": [], "flag=false": [2], "narrow=0.123456789": [0], "narrow=0": [1]}
    questions |= {f"big={2**64 - 1}": [1], "when=2024-01-02 13:00+01:00": [1], "price=1.5": [2]}
    questions |= {"day=2024-01-02": [0], "turns/who=a": [0, 2], "pairs/k=1": [0]}
    check(cli, out, questions | {"any/k=1": [0, 1], "any/k=true": [1, 2], "any/j=1": []})


@slow
def test_records_of_several_kinds_and_records_that_are_no_examples(cli, tmp_path, out):
    records = [example(x=x) for x in (7, "7", 7.0, "007", float("nan"))] + [b"\xff raw"]
    build(write_records(tmp_path / "in.tfrecord", records), out, batch_size=6, origins=True)
    for question, numbers in {"x=7": [1, 2, 3], "x=007": [1, 3, 4], "x=nan": [5]}.items():
        assert sorted(x["origin"]["number"] for x in find(cli, out, question)["hits"]) == numbers


@slow
def test_a_damaged_shard_gives_an_error_and_no_half_answer(cli, tmp_path):
    folder = build_rows(tmp_path, "jsonl")
    shard = sorted(folder.glob("train-*"))[-1]
    shard.write_bytes(shard.read_bytes().replace(b"}\n{", b",   ", 1)[: shard.stat().st_size])
    assert shard.name in find(cli, folder, "code=7")["error"]


@slow
@pytest.mark.parametrize(
    "name", ["v1/gzip", "v1/tfds", "v1/array-record", "v2/jsonl", "v3/parquet"]
)
def test_earlier_releases(cli, name):
    check(cli, STORED / name, {"id=9": [9], "pet=dog": range(8, 12)})


@slow
def test_a_continuation_gives_the_runs_step_in_train(cli, built, out):
    build(built.parent / "in.jsonl", out, continue_from=str(built), at_step=3, epochs=2)
    check(cli, out, {"code=7": QUESTIONS["code=7"]})
    hits = find(cli, out, "code=7")["hits"]
    assert {x["run_step"] - x["total_step"] for x in hits if x["split"] == "train"} == {3}
    assert {"run_step" in x for x in hits if x["split"] == "test"} == {False}
    assert f", {hits[0]['run_step']} of the run)" in cli("inspect", out, "--find=code=7").stdout


@slow
def test_the_heading_names_only_the_splits_that_have_the_value(cli, tmp_path, out):
    for split, number in {"train": 1, "test": 2}.items():
        (tmp_path / f"{split}.jsonl").write_text(f'{{"id": {number}}}\n')
    build(sorted(map(str, tmp_path.glob("*.jsonl"))), out, format="jsonl")
    assert "Found id=1 in 'train': 1 time." in cli("inspect", out, "--find=id=1").stdout
    assert "No example has id=3 in 'train', 'test'." in cli("inspect", out, "--find=id=3").stdout
