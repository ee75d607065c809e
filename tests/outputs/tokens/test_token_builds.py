"""The width of the ids, ids that cannot be stored, and token files under the other options."""

import json
import shutil
from collections import Counter

import pyarrow as pa
import pytest

import preshuffle
from preshuffle import DataError, UsageError
from preshuffle.options.memory import Budget
from preshuffle.pipelines.runners.launch import run_build
from tests.rows import write_json, write_parquet
from tests.stores import contents, fresh
from tests.support import TINY, build
from tests.token_files import (
    END,
    PACK,
    TOKENS,
    documents,
    mapped_rows,
    padded_rows,
    write_documents,
    write_texts,
    write_tokenizer,
)

FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in TOKENS.items()]
ONCE = {"remainder": "keep"}
ONE_ROW = TOKENS | {"pack_length": 3, "batch_size": 1}


@pytest.mark.parametrize(
    ("kind", "largest", "end", "width"),
    [
        (pa.int64(), 65535, 0, 2),
        (pa.int32(), 65536, 1, 4),
        (pa.int8(), 127, 65536, 4),
        (pa.uint64(), 2**32 - 1, 2, 4),
    ],
)
def test_the_width_holds_every_id(tmp_path, out, kind, largest, end, width):
    ids = pa.array([[5, 6]] * 3 + [[largest, 7]], pa.list_(kind))
    path = write_parquet(tmp_path / "in.parquet", {"input_ids": ids})
    build(path, out, shards=4, **ONE_ROW | {"eos": end})
    rows = mapped_rows(out, dtype=f"<u{width}", length=3)
    assert sorted(rows) == [[5, 6, end]] * 3 + [[largest, 7, end]]
    assert {x.read_text().split()[1] for x in out.glob("*/*.metadata")} == {f"Tokenizer|{width}"}
    assert max(batch.table["input_ids"].to_pylist() for batch in preshuffle.load(out)) == [
        [largest, 7]
    ]


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ([1, -100], "has the id -100, outside 0 to 4294967295"),
        ([1, 2**32], "has the id 4294967296, outside"),
        ([1, None], "has a null in the place of a token's id"),
        ([1, 2.5], "has values of the type double"),
        ([True, False], "has values of the type bool"),
    ],
)
def test_what_is_no_id_is_refused_until_it_is_corrected(tmp_path, out, ids, cause):
    def corrected(table):
        rows = table["input_ids"].to_pylist()
        return pa.table({"input_ids": [[int(x or 0) % 99 for x in row] for row in rows]})

    path = write_json(tmp_path / "in.jsonl", [{"input_ids": ids}])
    with pytest.raises(DataError, match=f"'input_ids' {cause}.*\nCorrect the ids with --map"):
        build(path, out, **ONE_ROW)
    assert not out.exists()
    build(path, out, map=corrected, **ONE_ROW)
    assert mapped_rows(out, length=3) == [[1, int(ids[1] or 0) % 99, END]]


def test_an_end_id_that_does_not_fit_is_refused(tmp_path, out):
    path = write_json(tmp_path / "in.jsonl", [{"input_ids": [1, 2]}])
    with pytest.raises(UsageError, match=r"--eos 4294967296 does not fit.*\n.*at most 4294967295"):
        build(path, out, **ONE_ROW | {"eos": 2**32})
    build(path, out, **ONE_ROW | {"eos": 2**32 - 1})
    assert mapped_rows(out, dtype="<u4", length=3) == [[1, 2, 2**32 - 1]]


def test_a_mask_is_not_dropped_in_silence(tmp_path, out):
    path = write_json(tmp_path / "in.jsonl", [{"input_ids": [1, 2], "loss_mask": [0, 1]}])
    with pytest.raises(DataError, match=r"list 'loss_mask'.*\n.*leave it out with --columns"):
        build(path, out, **ONE_ROW)
    build(path, out, columns="input_ids", **ONE_ROW)
    assert mapped_rows(out, length=3) == [[1, 2, END]]


def test_a_field_of_an_object_is_packed_beside_a_class_named_labels(tmp_path, out):
    path = write_json(tmp_path / "in.jsonl", [{"a": {"ids": [1, 2], "n": 7}, "labels": -100}])
    build(path, out, class_by="labels", **ONE_ROW | {"pack": "a/ids"})
    assert [x.features["a/ids"].tolist() for x in preshuffle.load(out)] == [[[1, 2, 0]]]


@pytest.mark.parametrize(
    "options",
    [
        {"stage": ["9:a=1,b=2", "5:a=1,b=0"], "batching": "stratified"},
        {"weights": "0=1,1=3", "class_by": "label", "class_names": "x,y", "batching": "pure"},
        pytest.param({"too_long": "truncate", "remainder": "keep"}, marks=pytest.mark.slow),
        pytest.param({"dedup_by": "kind"}, marks=pytest.mark.slow),
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_rows_are_those_of_parquet(tmp_path, options):
    rows = [row | {"label": row["doc"] % 2} for row in documents(60)]
    path, options = write_json(tmp_path / "in.jsonl", rows), {"class_by": "kind"} | options
    build(path, tmp_path / "tokens", **TOKENS, **options)
    build(path, tmp_path / "parquet", format="parquet", **PACK, **options)
    assert mapped_rows(tmp_path / "tokens") == padded_rows(tmp_path / "parquet")


def test_shards_joined_from_parts_have_the_same_bytes(tmp_path, monkeypatch):
    source, options = write_documents(tmp_path / "in"), TOKENS | {"shards": 2, "origins": True}
    build(source, tmp_path / "usual", **options)
    monkeypatch.setattr("preshuffle.outputs.tokens.token_files._BYTES_AT_ONCE", 50)
    build(source, tmp_path / "tiny", budget=TINY, **options)
    assert contents(str(tmp_path / "usual")) == contents(str(tmp_path / "tiny"))


@pytest.mark.slow
@pytest.mark.parametrize("root", ["s3", "gs"], indirect=True)
def test_a_store_gets_the_same_files_and_is_read_and_continued(root, tmp_path, out):
    source, remote = write_documents(tmp_path / "in"), fresh(root)
    build(source, out, **TOKENS)
    budget = Budget(workers=2, range_bytes=8192)
    run_build(preshuffle.Options(input=source, output=remote, **TOKENS), budget=budget)
    assert contents(remote) == contents(str(out))
    assert pieces(remote, epoch=1) == pieces(out, epoch=1)
    for old, new in ((remote, "a"), (out, "b")):
        build(None, tmp_path / new, continue_from=str(old), at_step=9)
    assert mapped_rows(tmp_path / "a") == mapped_rows(tmp_path / "b")


def test_plan_knows_the_size_of_the_shards(tmp_path, out, cli):
    source = write_documents(tmp_path / "in")
    planned = json.loads(cli("plan", "--input", source, *FLAGS, "--json").stdout)
    build(source, out, **TOKENS)
    assert planned["bytes"] == sum(x.stat().st_size for x in out.glob("train/*.ds"))


def test_reuse_and_overwrite_know_the_files_beside_a_shard(tmp_path, out, cli):
    flags = ["build", "--input", write_documents(tmp_path / "in", 30), "--output", out, "--json"]
    assert cli(*flags, *FLAGS, "--split=train=0.5,test=0.5").returncode == 0
    again = cli(*flags, *FLAGS, "--split=train=0.5,test=0.5", "--reuse")
    assert json.loads(again.stdout)["reused"]
    other_end = cli(*flags, *FLAGS, "--split=train=0.5,test=0.5", "--reuse", "--eos=1")
    assert "its --eos is" in other_end.stderr
    assert cli(*flags, "--format=jsonl", "--overwrite").returncode == 0
    assert [path.name for path in out.iterdir() if path.is_dir()] == ["_tables"]


def test_another_programs_shard_in_a_splits_folder_is_refused(tmp_path, out):
    (out / "train").mkdir(parents=True)
    (out / "train/000.ds").touch()
    (out / "train/notes.txt").touch()
    with pytest.raises(UsageError, match=r"holds 'train/000.ds'.*\nMove such files away"):
        build(tmp_path / "not yet read", out, overwrite=True, **TOKENS)
    (out / "train/000.ds").unlink()
    build(write_documents(tmp_path / "in", 9), out, overwrite=True, **TOKENS)
    assert (out / "train/notes.txt").exists()


def pieces(folder, split="train", steps=None, **arguments):
    found = []
    for batch in list(preshuffle.load(folder, split).batches(**arguments))[:steps]:
        for row in batch.table.to_pylist():
            ids = iter(row["input_ids"])
            found += [tuple(next(ids) for _ in range(size)) for size in row["seq_lengths"]]
    return found


def test_a_continuation_has_what_was_not_seen_and_keeps_the_splits(tmp_path):
    source, old, new = write_documents(tmp_path / "in"), tmp_path / "old", tmp_path / "new"
    build(source, old, class_by="kind", split="train=0.8,test=0.2", **TOKENS, **ONCE)
    write_documents(source, 30, first=1000)
    build(None, new, continue_from=old, at_step=11)
    build(source, tmp_path / "all", **TOKENS, **ONCE)
    run = pieces(old, steps=11) + pieces(new) + pieces(new, "test")
    assert Counter(run) == Counter(pieces(tmp_path / "all"))
    assert set(pieces(old, "test")) < set(pieces(new, "test"))


@pytest.mark.slow
def test_text_becomes_tokens_and_is_continued_with_new_text(tmp_path):
    source, old, new = write_texts(tmp_path / "in", 90), tmp_path / "old", tmp_path / "new"
    tokenizer = str(write_tokenizer(tmp_path / "words", END + 1))
    build(source, old, format="tokens", tokenizer=tokenizer, pack_length=8, batch_size=4, **ONCE)
    write_texts(source, 30, first=1000)
    build(None, new, continue_from=old, at_step=11)
    made = [*documents(90), *documents(30, first=1000)]
    wanted = [[*(x for x in row["input_ids"] if x != END), END] for row in made]
    cut = Counter(tuple(ids[at : at + 8]) for ids in wanted for at in range(0, len(ids), 8))
    assert Counter(pieces(old, steps=11) + pieces(new)) == cut


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"),
    [("parquet", "tokens"), ("tokens", "parquet"), ("tfrecord", "tokens"), ("tokens", "jsonl")],
)
def test_a_continuation_may_change_to_a_format_with_the_same_values(tmp_path, before, after):
    def chosen(format_):
        return {"format": format_} | ({"eos": END} if format_ == "tokens" else {})

    source, old, new = write_documents(tmp_path / "in"), tmp_path / "old", tmp_path / "new"
    build(source, old, columns="input_ids", **PACK, **ONCE, **chosen(before))
    build(None, new, continue_from=old, at_step=11, **chosen(after))
    assert Counter(pieces(old, steps=11) + pieces(new)) == Counter(pieces(old))


@pytest.mark.slow
def test_a_continuation_that_would_lose_columns_is_refused(pair, out):
    with pytest.raises(DataError, match=r"--format tokens stores values in another.*\nLeave out"):
        build(None, out, continue_from=pair / "parquet", at_step=5, format="tokens", eos=END)
    assert build(None, out, continue_from=pair / "parquet", at_step=5)["inputs"]["continued"]


def test_a_continuation_notices_a_damaged_index(pair, tmp_path, out):
    old = shutil.copytree(pair / "tokens", tmp_path / "old")
    index = min(old.glob("train/*.index"))
    index.write_bytes(index.read_bytes()[::-1])
    with pytest.raises(DataError, match=r"row 1 does not match its \.index"):
        build(None, out, continue_from=old, at_step=5)
