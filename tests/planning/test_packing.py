"""--pack, from the input to the shards."""

import gc
import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from preshuffle import DataError, Options
from preshuffle.pipelines.runners.dry_run import dry_run
from preshuffle.records.packed import Pieces
from tests.rows import read_table, write_json, write_parquet
from tests.sequences import FORMATS, log_normal, rows_of, write_tokens
from tests.support import TINY, build, example, shard_bytes, write_records

PACK = {"pack": "ids", "format": "parquet"}


def pieces_of(rows):
    """Each piece as its example's number and its tokens."""
    for row in rows:
        parts = np.split(row["ids"], np.cumsum(row["seq_lengths"])[:-1])
        yield from zip(row["doc"], (part.tolist() for part in parts), strict=True)


def expected_pieces(lengths, limit, too_long="split"):
    for doc, (start, length) in enumerate(zip(np.cumsum(lengths) - lengths, lengths, strict=True)):
        tokens = list(range(start, start + length))
        pieces = [tokens[at : at + limit] for at in range(0, length, limit)]
        kept = {"split": pieces, "truncate": pieces[:1], "drop": pieces * (len(pieces) == 1)}
        yield from ((doc, piece) for piece in kept[too_long])


@pytest.mark.parametrize(
    ("lengths", "limit", "rows"),
    [
        pytest.param([8] * 20, 8, 20, id="every length is L"),
        pytest.param([1] * 50, 8, 7, id="every length is 1"),
        pytest.param([3, 1001, 4], 8, 126, id="one giant"),
        pytest.param([2, 3], 100, 1, id="less than a row"),
        pytest.param([2, 1, 3], 1, 6, id="rows of one"),
    ],
)
def test_awkward_lengths(tmp_path, lengths, limit, rows):
    build(
        write_tokens(tmp_path / "in.parquet", lengths), tmp_path / "out", pack_length=limit, **PACK
    )
    found = rows_of(tmp_path / "out")
    assert len(found) == rows
    assert sorted(pieces_of(found)) == list(expected_pieces(lengths, limit))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_every_token_is_kept_within_its_class_and_split_whatever_the_budget(tmp_path, seed):
    random = np.random.default_rng(seed)
    lengths, limit = log_normal(random.integers(30, 200), 6, seed), int(random.integers(4, 40))
    too_long = ["split", "truncate", "drop"][seed % 3]
    kinds = random.choice(["a", "b", "c"], len(lengths), p=[0.8, 0.17, 0.03])
    path = write_tokens(tmp_path / "in.parquet", lengths, kind=kinds)
    options = {"pack_length": limit, "too_long": too_long, "class_by": "kind", "seed": seed}
    options |= {"split": "train=0.7,test=0.3", "batch_size": 3, "remainder": "keep", **PACK}
    manifest = build(path, tmp_path / "out", **options)
    rows = rows_of(tmp_path / "out") + rows_of(tmp_path / "out", "test")
    expected = list(expected_pieces(lengths, limit, too_long))
    assert sorted(pieces_of(rows)) == expected
    assert all(len(row["ids"]) <= limit and len(set(row["kind"])) == 1 for row in rows)
    train, test = (
        {x for row in rows_of(tmp_path / "out", s) for x in row["doc"]} for s in ("train", "test")
    )
    assert train.isdisjoint(test)
    tokens = manifest["inputs"]["tokens"]
    assert (tokens["read"], tokens["too_long"]) == (lengths.sum(), (lengths > limit).sum())
    assert tokens["read"] - tokens["cut"] - tokens["dropped"] == sum(len(x) for _, x in expected)
    assert build(path, tmp_path / "tiny", TINY, **options) == manifest
    assert shard_bytes(tmp_path / "tiny") == shard_bytes(tmp_path / "out")


def test_every_format_has_the_same_pinned_rows(tmp_path):
    path = write_tokens(tmp_path / "in.parquet", [5, 3, 9, 2, 2, 6, 1, 4, 7, 3])
    found = []
    for name in FORMATS:
        build(path, tmp_path / name, pack="ids", pack_length=8, format=name)
        found.append(rows_of(tmp_path / name))
    assert found[0] == found[1] == found[2]
    assert [row["doc"] for row in found[0]] == [[8, 2], [9, 6, 7], [1, 0], [5, 3], [4], [2]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tfds", "array-record"])
def test_records_are_packed_for_tfds(tmp_path, name):
    import preshuffle

    records = [example(ids=list(range(1, n + 1)), label=f"c{n % 2}") for n in range(1, 30)]
    path = write_records(tmp_path / "in.tfrecord", records)
    build(path, tmp_path / "out", pack="ids", pack_length=32, class_by="label", format=name)
    tables = [batch.table for batch in preshuffle.load(tmp_path / "out").batches()]
    lengths = pa.concat_tables(tables)["seq_lengths"].to_pylist()
    assert sorted(n for row in lengths for n in row) == list(range(1, 30))


@pytest.mark.slow
def test_rows_are_full_random_and_shares_of_tokens(tmp_path):
    lengths = np.append(log_normal(16_000, 400), log_normal(8000, 150, seed=1))
    kinds = np.repeat(["web", "code"], [16_000, 8000])
    path = write_tokens(tmp_path / "in.parquet", lengths, kind=kinds)
    options = {"class_by": "kind", "weights": "web=7,code=3", "pack_length": 2048, **PACK}
    build(path, tmp_path / "out", **options)
    table = read_table(tmp_path / "out").drop_columns("ids").to_pylist()
    tokens, rows = Counter(), Counter(row["kind"][0] for row in table)
    for row in table:
        tokens[row["kind"][0]] += sum(row["seq_lengths"])
    assert tokens["web"] / rows["web"] / 2048 >= 0.999
    assert abs(tokens["web"] / tokens.total() - 0.7) < 0.005
    pairs = np.array([row["doc"][:2] for row in table if row["kind"][1:2] == ["web"]])
    assert abs(np.corrcoef(pairs.T)[0, 1]) < 0.05
    assert np.mean(np.abs(np.diff(pairs)) <= 10) < 0.005


@pytest.mark.slow
def test_a_second_list_is_joined_alike_after_map(tmp_path):
    def tokenise(table):
        ids = [list(text.encode()) for text in table["text"].to_pylist()]
        return pa.table({"ids": ids, "mask": [[x > 99 for x in each] for each in ids]})

    path = write_json(tmp_path / "in.jsonl", [{"text": "abcdef" * n} for n in range(1, 9)])
    options = {"pack": "ids,mask", "pack_length": 20, "too_long": "split", "format": "jsonl"}
    build(path, tmp_path / "out", map=tokenise, **options)
    rows = rows_of(tmp_path / "out")
    assert sum(len(row["ids"]) for row in rows) == 6 * 36
    assert all(row["mask"] == [x > 99 for x in row["ids"]] for row in rows)


@pytest.mark.slow
def test_plan_knows_the_tokens_the_fill_and_the_steps(tmp_path):
    path = write_tokens(tmp_path / "in.parquet", log_normal(300, 10))
    options = {"pack_length": 64, "batch_size": 4, "remainder": "keep", **PACK}
    planned = dry_run(Options(input=path, **options)).summary()
    (epoch,) = build(path, tmp_path / "out", **options)["splits"]["train"]["epochs"]
    assert planned["splits"]["train"]["steps"] == epoch["steps"]
    assert planned["tokens"]["written"] == epoch["tokens"]["read"] == log_normal(300, 10).sum()
    assert planned["tokens"]["fill"] == pytest.approx(
        epoch["tokens"]["read"] / epoch["written"] / 64
    )


def test_bad_lists_are_bad_records(tmp_path):
    rows = [{"ids": [1, 2], "mask": [1, 1]}, {"mask": [1]}, {"ids": [], "mask": []}]
    path = write_json(tmp_path / "in.jsonl", [*rows, {"ids": [3, 4], "mask": [1]}])
    options = {"pack": "ids,mask", "pack_length": 4, "format": "parquet"}
    with pytest.raises(DataError, match=r"in\.jsonl, line 2: 'ids' is missing or empty"):
        build(path, tmp_path / "out", **options)
    build(path, tmp_path / "out", max_bad_records=3, **options)
    assert rows_of(tmp_path / "out") == [{"ids": [1, 2], "mask": [1, 1], "seq_lengths": [2]}]
    (rejects,) = (tmp_path / "out").glob("*rejects*")
    reasons = [json.loads(line)["reason"] for line in rejects.read_text().splitlines()]
    assert reasons[2] == "'mask' has another length than 'ids'"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pack", "message", "cure"),
    [
        ("ids", "does not name the list 'mask'.*\n.*--columns", {"columns": "ids"}),
        ("ids", "Name a list in --pack", {"pack": "ids,mask"}),
        ("text", "'text' is a text.*\nTokenise", {"pack": "ids,mask"}),
        ("idz", "'idz' is missing or empty.\nDid you mean 'ids'", {"pack": "ids,mask"}),
    ],
)
def test_what_cannot_be_packed_is_refused_with_a_cure(tmp_path, pack, message, cure):
    table = {"ids": [[1, 2], [3]], "mask": [[0, 1], [1]], "text": ["ab", "c"]}
    path, options = write_parquet(tmp_path / "in.parquet", table), PACK | {"pack_length": 4}
    with pytest.raises(DataError, match=message):
        build(path, tmp_path / "out", **options | {"pack": pack})
    build(path, tmp_path / "out", **options | cure)
    assert [sorted(row["ids"]) for row in rows_of(tmp_path / "out")] == [[1, 2, 3]]


@pytest.mark.slow
def test_a_class_whose_rows_cannot_be_filled_gets_a_warning(tmp_path):
    path = write_tokens(tmp_path / "in.parquet", [10] * 20 + [6] * 20, kind=["a"] * 20 + ["b"] * 20)
    manifest = build(
        path, tmp_path / "out", pack_length=10, class_by="kind", weights="uniform", **PACK
    )
    assert (
        "'b' are only 60.0% full, so it has 50.0% of the rows but 37.5%" in manifest["warnings"][0]
    )


def test_cutting_rows_leaves_none_for_the_garbage_collector():
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        Pieces(pa.array([{"tokens": [1] * 100_000}]), ["tokens"])
        assert pa.total_allocated_bytes() <= before
    finally:
        gc.enable()
