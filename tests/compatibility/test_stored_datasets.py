"""Datasets of each format version. They are never made again: every release must open them.

Each was built in this folder by

    preshuffle build --input pets.csv --output VERSION/NAME --class-by pet --batching pure \\
        --batch-size 2 --epochs 2 --split train=0.75,test=0.25

with `--compression gzip` or `--format NAME` added as its name says. Those in `SEQUENCES` are
Parquet, and their manifests have their options. So do those of `v2/nested` and `v2/sampled`, which
tests/reader/test_objects.py reads, and those in `OTHER_LENGTHS`, whose manifests have no `unit`:
they count seconds rounded up, and the items of a list of lists. Those in `JSON_AS_TEXT` have a
column `j` of the JSON type, which gave their classes. `v3/token_files` is `--format tokens` of
ids.jsonl, with the options in its manifest.
"""

from pathlib import Path

import pytest

import preshuffle
from tests.support import build, shard_bytes

HERE = Path(__file__).parent
NAMES = ["v1/tfrecord", "v1/gzip", "v1/tfds", "v1/array-record", "v2/parquet", "v2/jsonl"]
NAMES += ["v3/tfrecord", "v3/parquet", "v3/jsonl"]
BATCHES = {
    ("train", 0): [
        ("cat", [5, 3]),
        ("cat", [6, 2]),
        ("cat", [4, 0]),
        ("dog", [9, 8]),
        ("dog", [11, 9]),
    ],
    ("train", 1): [
        ("cat", [5, 6]),
        ("cat", [4, 3]),
        ("cat", [2, 0]),
        ("dog", [9, 8]),
        ("dog", [8, 11]),
    ],
    ("test", 0): [("dog", [10]), ("cat", [1, 7])],
}
SEQUENCES = {
    "v2/packed": [[[2, 1, 5, 6]], [[3, 7, 0, 4]], [[2, 1, 5, 6]], [[8, 10, 9, 11]]],
    "v2/tokens": [[7, 6, 5], [4, 3, 2, 1, 0], [9, 8], [11, 10]],
}
OTHER_LENGTHS = ["v3/seconds", "v3/outer_lists"]
JSON_AS_TEXT = ["v2/json_in_jsonl", "v2/json_in_parquet"]


@pytest.mark.parametrize(
    "name",
    [
        *NAMES,
        *SEQUENCES,
        *OTHER_LENGTHS,
        *JSON_AS_TEXT,
        "v2/nested",
        "v2/sampled",
        "v3/token_files",
    ],
)
def test_it_verifies_and_can_be_inspected(name, cli, tmp_path):
    assert cli("verify", HERE / name).returncode == 0
    assert cli("inspect", HERE / name, "--html", tmp_path / "page.html").returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v1/tfds", "v2/packed", "v3/jsonl"])
def test_its_second_epoch_can_be_drawn(name, cli, tmp_path):
    assert cli("inspect", HERE / name, "--html", tmp_path / "a.html", "--epoch=1").returncode == 0
    assert "train, epoch 1" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("split", "epoch"), BATCHES)
def test_it_gives_the_batches_that_it_always_gave(name, split, epoch):
    batches = preshuffle.load(HERE / name, split).batches(epoch)
    found = [(batch.class_name, batch.features["id"].tolist()) for batch in batches]
    assert found == BATCHES[split, epoch]


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences_give_the_batches_that_they_always_gave(name):
    batches = preshuffle.load(HERE / name).batches(epochs="all")
    assert [batch.features["id"].tolist() for batch in batches] == SEQUENCES[name]


@pytest.mark.parametrize("name", JSON_AS_TEXT)
def test_the_json_type_gives_the_texts_that_it_always_gave(name):
    (batch,) = preshuffle.load(HERE / name).batches()
    texts = [['{"a":1}', "[2]"][number % 2] for number in batch.features["id"]]
    assert [text.decode() for text in batch.features["j"]] == texts == batch.table["j"].to_pylist()


def test_token_files_give_the_rows_that_they_always_gave_and_are_written_alike(out):
    batches = preshuffle.load(stored := HERE / "v3/token_files")
    assert [batch.table.to_pydict() for batch in batches] == [
        {"ids": [[3, 4, 5, 6], [9]], "seq_lengths": [[4], [1]]},
        {"ids": [[2, 9, 7, 9], [9, 1, 2, 9]], "seq_lengths": [[2, 2], [1, 3]]},
        {"ids": [[8, 9, 8, 9], [3, 4, 5, 6]], "seq_lengths": [[4], [4]]},
    ]
    build(HERE / "ids.jsonl", out, format="tokens", pack="ids", pack_length=4, eos=9, batch_size=2)
    assert shard_bytes(out / "train") == shard_bytes(stored / "train") != {}


def test_the_same_build_still_gives_the_same_shards(out):
    options = {"batching": "pure", "batch_size": 2, "epochs": 2, "split": "train=0.75,test=0.25"}
    build(HERE / "pets.csv", out, class_by="pet", **options)
    assert shard_bytes(out) == shard_bytes(HERE / "v1/tfrecord")
