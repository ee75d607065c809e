"""`preshuffle inspect --until-step`, against sums over the reader's batches."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import preshuffle
from preshuffle.dataset.open import open_dataset
from tests.samples import write_rows
from tests.support import build

slow = pytest.mark.slow

STORED = Path(__file__).parents[1] / "compatibility"
ROWS = [
    {"label": "aabc"[n % 4], "ids": [n] * (1 + n % 7), "seconds": (1 + n % 9) / 10}
    for n in range(60)
]


def until(cli, folder, step, *flags):
    return json.loads(cli("inspect", folder, "--until-step", step, "--json", *flags).stdout)


def check(cli, folder, amounts_of):
    batches = list(preshuffle.load(folder).batches(epochs="all"))
    first = preshuffle.load(folder).steps(0)
    for step in {0, 1, first, min(first + 2, len(batches)), len(batches) - 1, len(batches)}:
        sums = defaultdict(Counter)
        for row in (row for batch in batches[:step] for row in batch.table.to_pylist()):
            label = row["label"] if isinstance(row["label"], str) else row["label"][0]
            sums[label].update(amounts_of(row))
        found = until(cli, folder, step)
        for label, counts in found["class_counts"].items():
            assert counts == {key: round(sums[label][key], 6) for key in amounts_of(None)}
        for key in amounts_of(None):
            assert found[key] == round(sum(each[key] for each in sums.values()), 6)


def examples(_):
    return {"examples": 1}


def tokens(row):
    return {"examples": 1, "tokens": row and len(row["ids"])}


def seconds(row):
    return {"examples": 1, "tokens": row and round(row["seconds"], 1)}


def pieces(row):
    return {"rows": 1, "pieces": row and len(row["seq_lengths"]), "tokens": row and len(row["ids"])}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("until")
    options = {"class_by": "label", "batch_size": 4, "shards": 2, "steps": "9,11"}
    build(write_rows(folder / "in.jsonl", ROWS), folder / "out", format="jsonl", **options)
    return folder / "out"


def test_examples_are_counted_through_the_epochs(cli, built):
    check(cli, built, examples)


def test_the_text(cli, built):
    lines = [x.split() for x in cli("inspect", built, "--until-step=10").stdout.splitlines()]
    count = until(cli, built, 10)["class_counts"]["a"]["examples"]
    assert lines[0] == ["Before", "step", "10", "of", "'train':"]
    assert lines[3] == ["a", str(count), f"{count / 40:.1%}"]
    assert lines[-1] == ["(all)", "40", "100.0%"]


def test_a_step_past_the_end_is_refused(cli, built):
    assert "Give at most 20," in until(cli, built, 21)["cure"]
    assert until(cli, built, 20)["examples"] == 80


@slow
@pytest.mark.parametrize(
    ("options", "amounts_of"),
    [
        ({"format": "tfrecord", "length_by": "ids", "batch_tokens": 20}, tokens),
        ({"format": "jsonl", "length_by": "seconds", "batch_size": 4}, seconds),
        ({"format": "parquet", "pack": "ids", "pack_length": 5, "batch_size": 4}, pieces),
        ({"format": "array-record", "pack": "ids", "pack_length": 9, "batch_size": 2}, pieces),
    ],
)
def test_lengths_and_pieces(cli, options, amounts_of, tmp_path, out):
    path = write_rows(tmp_path / "in.jsonl", ROWS)
    build(path, out, class_by="label", epochs=2, shards=2, **options)
    check(cli, out, amounts_of)


@slow
def test_it_reads_no_shard_where_the_tables_suffice(cli, tmp_path, out):
    path = write_rows(tmp_path / "in.jsonl", ROWS)
    for options, step in (({}, 7), ({"length_by": "ids"}, 15)):
        build(path, out, batch_size=4, epochs=2, overwrite=True, **options)
        before = until(cli, out, step)
        for shard in out.glob("train-*"):
            shard.unlink()
        assert until(cli, out, step) == before
        assert before["examples"] == 4 * step
    assert "is missing" in until(cli, out, 7)["error"]


@slow
@pytest.mark.parametrize("name", ["v1/gzip", "v1/tfds", "v2/parquet"])
def test_earlier_releases(cli, name):
    counts = until(cli, STORED / name, 9)["class_counts"]
    assert counts == {"cat": {"examples": 12}, "dog": {"examples": 6}}
    assert until(cli, STORED / name, 1, "--split=test")["class_counts"]["dog"] == {"examples": 1}


@slow
@pytest.mark.parametrize("name", ["v2/packed", "v2/tokens", "v3/seconds", "v3/outer_lists"])
def test_earlier_releases_count_lengths_as_they_did(cli, name):
    epochs = open_dataset(str(STORED / name)).manifest.splits["train"].epochs
    last = sum(epoch.steps for epoch in epochs)
    sums = [until(cli, STORED / name, step)["tokens"] for step in range(last + 1)]
    assert sums == sorted(set(sums))
    assert sums[-1] == sum(epoch.tokens.written for epoch in epochs)


@slow
def test_a_continuation_counts_its_own_steps_and_gives_the_runs(cli, built, out):
    build(built.parent / "in.jsonl", out, continue_from=str(built), at_step=12, steps="3,4")
    check(cli, out, examples)
    assert until(cli, out, 5)["run_step"] == 17
    assert "step 5 of 'train', which is step 17 of" in cli("inspect", out, "--until-step=5").stdout
    assert "Give at most 7," in until(cli, out, 17)["cure"]
