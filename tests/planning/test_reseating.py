"""--length-by and --unique-by, from the input to the shards."""

from collections import Counter

import numpy as np
import pytest

from preshuffle import DataError, Options
from preshuffle.pipelines.runners.dry_run import dry_run
from preshuffle.planning import reseating
from tests.rows import write_json, write_parquet
from tests.sequences import FORMATS, docs_of, epochs_of, log_normal, write_tokens
from tests.support import TINY, build, example, shard_bytes, write_records

slow = pytest.mark.slow
PK = {"class_by": "half", "batching": "pk", "classes_per_batch": 2}


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(reseating, "LENGTH_WINDOW", 64)
    monkeypatch.setattr(reseating, "UNIQUE_WINDOW", 64)


def build_both_ways(path, folder, **options):
    manifest = build(path, folder / "out", format="parquet", **options)
    assert build(path, folder / "tiny", TINY, format="parquet", **options) == manifest
    assert shard_bytes(folder / "tiny") == shard_bytes(folder / "out")
    return manifest


def kinds_of(count):
    return np.random.default_rng(1).choice(["a", "b", "c"], count, p=[0.6, 0.3, 0.1])


@pytest.mark.usefixtures("small_windows")
@pytest.mark.parametrize(
    "options",
    [
        {"batch_tokens": 150, "batching": "pure", "order": "even"},
        pytest.param({"batch_tokens": 150}, marks=slow),
        pytest.param({"batch_tokens": 150, "batching": "pure", "order": "round-robin"}, marks=slow),
        pytest.param({"batch_tokens": 150, "weights": "uniform"}, marks=slow),
        pytest.param({"batch_size": 7}, marks=slow),
        pytest.param(
            {"batch_size": 7, "remainder": "keep", "split": "train=0.8,test=0.2"}, marks=slow
        ),
        pytest.param({"batch_size": 7, "remainder": "drop", "batching": "pure"}, marks=slow),
        pytest.param(
            {"batch_size": 4, "batching": "pure", "stage": ["50:a=1,b=1,c=0", "40:uniform"]},
            marks=slow,
        ),
    ],
    ids=str,
)
def test_batches_by_length_hold_what_plain_ones_would(tmp_path, options):
    lengths = log_normal(600, 8).clip(max=150)
    path = write_tokens(tmp_path / "in.parquet", lengths, kind=kinds_of(600))
    options = {"class_by": "kind", "epochs": 2, **options}
    manifest = build_both_ways(path, tmp_path, length_by="ids", **options)
    build(path, tmp_path / "plain", format="parquet", **options | {"batch_tokens": None})
    sorted_, plain = docs_of(tmp_path / "out"), docs_of(tmp_path / "plain")
    for ours, theirs, epoch in zip(
        sorted_, plain, manifest["splits"]["train"]["epochs"], strict=True
    ):
        assert Counter(np.concatenate(ours)) == Counter(np.concatenate(theirs))
        padded = [len(batch) * lengths[batch].max() for batch in ours]
        assert sum(padded) == epoch["tokens"]["padded"] < 1.5 * lengths[np.concatenate(ours)].sum()
        if "batch_tokens" in options:
            assert max(padded) <= 150
        else:
            assert list(map(len, ours)) == list(map(len, theirs))
    first, second = ({frozenset(batch) for batch in epoch} for epoch in sorted_)
    assert len(first & second) < len(first) / 2


@pytest.mark.usefixtures("small_windows")
@pytest.mark.parametrize(
    "options",
    [
        {"batching": "pure"},
        pytest.param({"batching": "mixed"}, marks=slow),
        pytest.param(
            {"order": "even", "remainder": "keep", "split": "train=0.7,test=0.3"}, marks=slow
        ),
        pytest.param({"batching": "stratified", "remainder": "drop"}, marks=slow),
        pytest.param({"batching": "pk", "classes_per_batch": 2}, marks=slow),
        pytest.param(
            {"batching": "pure", "weights": "uniform", "order": "round-robin"}, marks=slow
        ),
    ],
    ids=str,
)
def test_unique_batches_have_the_classes_and_the_examples_of_plain_ones(tmp_path, options):
    a, b = np.random.default_rng(0).integers(0, 200, (2, 601))
    kinds = kinds_of(601)
    path = write_parquet(
        tmp_path / "in.parquet", {"doc": range(601), "a": a, "b": b, "kind": kinds}
    )
    options = {"class_by": "kind", "batch_size": 6, "epochs": 2, **options}
    build_both_ways(path, tmp_path, unique_by="a,b", **options)
    build(path, tmp_path / "plain", format="parquet", **options)

    def repeats(batch):
        return max(Counter(value for doc in batch for value in {a[doc], b[doc]}).values()) > 1

    for ours, theirs in zip(docs_of(tmp_path / "out"), docs_of(tmp_path / "plain"), strict=True):
        assert any(map(repeats, theirs)) and not any(map(repeats, ours))
        assert [kinds[x].tolist() for x in ours] == [kinds[x].tolist() for x in theirs]
        assert Counter(np.concatenate(ours)) == Counter(np.concatenate(theirs))


@slow
@pytest.mark.usefixtures("small_windows")
def test_small_classes_lose_nothing_under_pk_although_their_batches_lie_far_apart(tmp_path):
    """Each class has two units, and two examples with one value."""
    docs = np.arange(1600)
    table = {"doc": docs, "kind": docs // 8, "photo": docs - (docs % 8 == 1)}
    options = {"class_by": "kind", "batching": "pk", "classes_per_batch": 2, "batch_size": 8}
    options |= {"unique_by": "photo"}
    build(path := write_parquet(tmp_path / "in.parquet", table), tmp_path / "out", **options)
    assert sorted(np.ravel(docs_of(tmp_path / "out"))) == docs.tolist()
    build(path, tmp_path / "split", split="train=0.7,test=0.3", split_by="kind", **options)


GOLDEN = [
    ({"unique_by": "text", "batch_size": 4, **PK}, [[1, 0, 6, 7], [3, 2, 9, 8], [5, 4, 10, 11]]),
    ({"length_by": "text", "batch_size": 3}, [[6, 2, 10], [5, 1, 9], [4, 8, 0], [3, 11, 7]]),
    ({"length_by": "whole", "batch_tokens": 9}, [[8, 7, 4], [0], [9, 6], [11, 10], [5, 3, 1, 2]]),
    ({"length_by": "seconds", "batch_tokens": 9}, [[7, 6, 5], [4, 3, 2, 1, 0], [9, 8], [11, 10]]),
    ({"length_by": "ids", "batch_tokens": 8}, [[4, 1, 10, 7], [6, 3, 0, 9], [2, 11], [5, 8]]),
    (
        {"unique_by": "text,ids", "batch_size": 2},
        [[1, 11], [5, 7], [6, 3], [10, 4], [2, 8], [9, 0]],
    ),
]


@pytest.mark.parametrize(("options", "golden"), GOLDEN, ids=lambda x: str(x) * isinstance(x, dict))
@pytest.mark.parametrize("name", ["parquet", *(pytest.param(x, marks=slow) for x in FORMATS[1:])])
def test_the_order_is_pinned_and_the_same_in_every_format(tmp_path, options, golden, name):
    rows = [
        {"doc": n, "text": "é" * (n % 4 + 1), "seconds": n / 3 + 0.1, "ids": [n // 2] * (n % 3 + 1)}
        | {"half": n // 6, "whole": n // 3 + 1}
        for n in range(12)
    ]
    build(write_json(tmp_path / "in.jsonl", rows), tmp_path / "out", format=name, **options)
    assert docs_of(tmp_path / "out") == [golden]


@slow
def test_a_frequent_value_is_named_and_dropped_only_on_request(tmp_path):
    texts = ["[deleted]" if n % 4 == 0 else f"text {n}" for n in range(400)]
    path = write_parquet(tmp_path / "in.parquet", {"doc": range(400), "text": texts})
    with pytest.raises(DataError, match=r"at least 80 .*'\[deleted\]'.*\n.* --remainder drop "):
        build(path, tmp_path / "out", unique_by="text", batch_size=20)
    manifest = build_both_ways(path, tmp_path, unique_by="text", batch_size=20, remainder="drop")
    (batches,), (epoch,) = epochs_of(tmp_path / "out"), manifest["splits"]["train"]["epochs"]
    assert all(len({row["text"] for row in batch}) == 20 for batch in batches)
    assert len({row["doc"] for batch in batches for row in batch}) == 320
    assert (epoch["dropped"], epoch["repeated"]) == (80, 80)
    assert "no batch for 80 " in manifest["warnings"][0]
    assert "'[deleted]' (100 times)" in manifest["warnings"][0]
    assert not build(path, tmp_path / "cured", unique_by="text", batch_size=4)["warnings"]


@slow
def test_a_held_out_split_loses_no_example_unasked(tmp_path):
    rows = [{"doc": n, "text": f"t{max(n, 2)}", "fold": "test"} for n in range(8)]
    path = write_json(tmp_path / "in.jsonl", [*rows, *(x | {"fold": "train"} for x in rows[4:])])
    options = {"unique_by": "text", "split_from": "fold", "remainder": "drop"}
    with pytest.raises(
        DataError, match=r"In 'test', .*\nLower --batch-size.*--remainder test=drop"
    ):
        build(path, tmp_path / "out", batch_size=4, **options)
    build(path, tmp_path / "out", batch_size=2, **options)
    assert sorted(np.ravel(docs_of(tmp_path / "out", "test"))) == list(range(8))
    manifest = build(path, tmp_path / "lossy", batch_size=4, **options | {"remainder": "test=drop"})
    assert manifest["splits"]["test"]["epochs"][0]["dropped"] == 1


@slow
def test_too_few_values_are_refused_by_name(tmp_path):
    path = write_parquet(tmp_path / "in.parquet", {"doc": range(60), "word": ["x", "y", "z"] * 20})
    with pytest.raises(DataError, match=r"too few .* 'x' \(20 times\).*\nLower --batch-size"):
        build(path, tmp_path / "out", unique_by="word", batch_size=4)
    assert not (tmp_path / "out" / "manifest.json").exists()


@slow
def test_missing_values_equal_nothing_but_a_misspelt_feature_is_refused(tmp_path):
    rows = [{"doc": n, "text": [None, "", "same"][n % 3] if n else "other"} for n in range(6)]
    path = write_json(tmp_path / "in.jsonl", rows)
    build(path, tmp_path / "out", unique_by="text", batch_size=3, format="jsonl")
    assert sorted(np.ravel(docs_of(tmp_path / "out"))) == list(range(6))
    with pytest.raises(
        DataError, match=r"'txt', of which no example has a value\.\nDid you mean 'text'"
    ):
        build(path, tmp_path / "wrong", unique_by="text,txt", batch_size=3)


@slow
def test_an_example_over_the_budget_fails_the_build_unless_it_is_dropped(tmp_path):
    path = write_tokens(tmp_path / "in.parquet", [3, 50, 4])
    options = {"length_by": "ids", "batch_tokens": 10, "format": "parquet"}
    with pytest.raises(
        DataError, match=r"in\.parquet, row 2: its length is 50.*\n.*--too-long drop"
    ):
        build(path, tmp_path / "out", max_bad_records=5, **options)
    planned = dry_run(Options(input=path, too_long="drop", **options)).summary()
    manifest = build(path, tmp_path / "out", too_long="drop", **options)
    assert docs_of(tmp_path / "out") == [[[2, 0]]]
    assert planned["tokens"] == {
        "read": 57,
        "cut": 0,
        "dropped": 50,
        "too_long": 1,
        "written": 7,
        "padding": 0.125,
    }
    assert ".batch(B) cannot cut them" in manifest["warnings"][0]


@slow
@pytest.mark.parametrize(
    ("bad", "reason"), [({"n": -1}, "the length 'n' is negative"), ({}, "'n' is missing or empty")]
)
def test_a_bad_length_is_a_bad_record(tmp_path, bad, reason):
    records = [example(doc=0, n=4), example(doc=1, **bad), example(doc=2, n=0)]
    path = write_records(tmp_path / "in.tfrecord", records)
    with pytest.raises(DataError, match=f"in.tfrecord, record 2.*: {reason}"):
        build(path, tmp_path / "out", length_by="n", batch_size=2)
    build(path, tmp_path / "out", length_by="n", batch_size=2, max_bad_records=1)
    assert docs_of(tmp_path / "out") == [[[0, 2]]]
