"""Builds with --tokenizer. `make test-tokenizers` runs this with version 1.x too."""

import hashlib
import itertools
import json
import random
import shutil
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import preshuffle
from benchmarks.measure import measure
from preshuffle import DataError, Options, UsageError
from preshuffle.options.memory import MIB
from preshuffle.pipelines.build import add_build
from preshuffle.reading.tokenizer import library_for
from preshuffle.reading.tokenizer_files import find_tokenizer
from preshuffle.transforms import BuildDataset
from tests.graphs import finish, new_pipeline
from tests.quick_read import save
from tests.rows import read_rows, read_table, write_json, write_parquet
from tests.stores import serve
from tests.support import TINY, build, command, example, shard_bytes, write_records
from tests.tiny_tokenizer import WORDS, ids_of, write_tokenizer

TEXTS = [" ".join(["the"] * (n % 7) + [*x]) for n, x in enumerate(itertools.permutations("abcd"))]
ROWS = [{"id": n, "text": text, "kind": "xy"[n % 2]} for n, text in enumerate(TEXTS)]
STORED = [{"id": x["id"], "input_ids": ids_of(x["text"]), "kind": x["kind"]} for x in ROWS]
IDS = sorted(map(ids_of, TEXTS))


@pytest.fixture(autouse=True)
def _with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tokenizer(Path("model"))
    write_json(Path("in.jsonl"), ROWS)


def tokenize(input="in.jsonl", output="out", **options):
    return build(input, output, **{"tokenizer": "model", "format": "parquet", **options})


def stored_ids(folder="out"):
    return sorted(row["input_ids"] for row in read_rows(Path(folder)))


def pieces(folder="out", steps=None):
    found = []
    for batch in itertools.islice(preshuffle.load(folder), steps):
        for row in batch.table.to_pylist():
            bounds = itertools.accumulate(row["seq_lengths"], initial=0)
            found += [row["input_ids"][a:b] for a, b in itertools.pairwise(bounds)]
    return sorted(found)


def test_ids_take_the_place_of_the_text():
    manifest = tokenize()
    table = read_table(Path("out")).sort_by("id")
    assert table.to_pylist() == STORED and table.column_names == ["id", "input_ids", "kind"]
    assert table["input_ids"].type.value_type == pa.int32()
    info = manifest["inputs"]["tokenizer"]
    assert (info["name"], info["ids"], info["end_id"]) == ("model", len(WORDS), 1)


def test_any_version_and_budget_gives_these_bytes():
    for folder, budget in {"out": None, "tiny": TINY}.items():
        tokenize(output=folder, budget=budget, format="jsonl", pack_length=16)
        (shard,) = shard_bytes(folder).values()
        assert hashlib.sha256(shard).hexdigest()[:12] == "23737623bc31"


def write_files():
    for number, text in enumerate(TEXTS):
        save(Path(f"in/{number}.txt"), text)


INPUTS = {
    "parquet": lambda: write_parquet(Path("in/a"), {"text": pa.array(TEXTS).dictionary_encode()}),
    "csv": lambda: save(Path("in/a.csv"), "\n".join(["text", *TEXTS])),
    "text": lambda: save(Path("in/a.txt"), "\n".join(TEXTS)),
    "files": write_files,
    "tfrecord": lambda: write_records("in/a", (example(text=text) for text in TEXTS)),
}


@pytest.mark.parametrize("name", INPUTS)
def test_every_input_is_tokenised(name):
    INPUTS[name]()
    tokenize("in", input_format=name)
    assert stored_ids() == IDS


@pytest.mark.slow
@pytest.mark.parametrize("map_", [None, lambda table: table])
@pytest.mark.parametrize("format_", ["tfrecord", "tfds", "array-record", "jsonl"])
@pytest.mark.parametrize("source", ["in.jsonl", "in"])
def test_every_output_gets_the_ids(source, format_, map_):
    write_records("in/a", (example(**row) for row in ROWS))
    manifest = tokenize(source, format=format_, map=map_, class_by="kind")
    assert manifest["inputs"]["schema"].keys() == STORED[0].keys()
    assert sorted(x.table["input_ids"][0].as_py() for x in preshuffle.load("out")) == IDS


@pytest.mark.parametrize("format_", ["parquet", "tfrecord", "tokens"])
def test_a_length_alone_packs_the_ids(format_):
    assert tokenize(format=format_, pack_length=16)["options"]["pack"] == ["input_ids"]
    assert pieces() == IDS


@pytest.mark.parametrize("ids", [1 << 16, (1 << 16) + 1])
def test_the_last_id_survives_in_token_files(ids):
    write_tokenizer(Path("model"), [*WORDS, *map(str, range(len(WORDS), ids))])
    write_json(Path("in.jsonl"), [{"text": str(ids - 1)}])
    tokenize(format="tokens", pack_length=4)
    (batch,) = preshuffle.load("out")
    assert batch.table["input_ids"].type.value_type == pa.int32()
    assert pieces() == [[ids - 1, 1]]


@pytest.mark.parametrize("format_", ["parquet", "tfrecord", "tokens"])
def test_the_tokenizer_comes_after_the_function(format_):
    def joined(table):
        return pa.table({"body": pc.binary_join_element_wise(table["text"], "cat", " ")})

    tokenize(map=joined, text_column="body", pack_length=16, format=format_)
    assert pieces() == sorted(ids_of(f"{text} cat") for text in TEXTS)


@pytest.mark.slow
@pytest.mark.parametrize("format_", ["parquet", "tfrecord"])
@pytest.mark.parametrize("are_records", [False, True])
def test_elements_are_tokenised(format_, are_records):
    elements = [example(**row) for row in ROWS] if are_records else ROWS
    pipeline, options = new_pipeline(), {"tokenizer": "model", "pack_length": 16}
    pipeline | beam.Create(elements) | BuildDataset(output="out", format=format_, **options)
    finish(pipeline, "out")
    assert pieces() == IDS


@pytest.mark.parametrize(
    "given", [{"format": "parquet"}, {"format": "jsonl"}, {"map": lambda table: table}]
)
def test_equal_texts_stay_in_one_split(given):
    rows = [{"id": n, "text": " ".join(["cat"] * (1 + n % 20))} for n in range(100)]
    write_json(Path("copies.jsonl"), rows)
    splits = {"split": "train=0.5,test=0.5", "split_by": "text"}
    build("copies.jsonl", "plain", **splits, **given)
    build("copies.jsonl", "out", tokenizer="model", **splits, **given)

    def ids_in(folder, split):
        return {int(x) for batch in preshuffle.load(folder, split) for x in batch.features["id"]}

    train, test = ids_in("out", "train"), ids_in("out", "test")
    assert (train, test) == (ids_in("plain", "train"), ids_in("plain", "test"))
    assert min(len(train), len(test)) > 0
    assert {n % 20 for n in train}.isdisjoint(n % 20 for n in test)


def test_workers_need_no_file_and_the_graph_has_one_copy():
    def graph_for(words):
        write_tokenizer(Path("model"), words)
        options = Options(input="in.jsonl", output="out", format="parquet", tokenizer="model")
        add_build(pipeline := new_pipeline(), options)
        size = len(pipeline.to_runner_api().SerializeToString())
        return pipeline, size, len(find_tokenizer(options).definition)

    _, small, _ = graph_for(WORDS)
    pipeline, large, sent = graph_for(
        [*WORDS, *(random.Random(n).randbytes(50).hex() for n in range(2000))]
    )
    assert sent < large - small < 1.5 * sent < Path("model/tokenizer.json").stat().st_size
    shutil.rmtree("model")
    library_for.cache_clear()
    finish(pipeline, "out")
    assert stored_ids() == IDS


@pytest.mark.slow
def test_a_tokenizer_may_lie_in_a_store():
    from preshuffle.storage import storage_of

    with serve("s3") as bucket:
        for path in Path("model").iterdir():
            storage_of(bucket).write(f"{bucket}/model/{path.name}", path.read_bytes())
        tokenize(tokenizer=f"{bucket}/model")
    assert stored_ids() == IDS


@pytest.mark.parametrize(
    ("by", "kept"), [("text", 3), ("input_ids", 2), ("@content", 2), ("text,kind", 3)]
)
def test_duplicates_are_those_of_what_is_named(by, kept):
    """The tokenizer knows neither of the last two words."""
    write_json(Path("in.jsonl"), [{"text": x, "kind": 1} for x in ["cat", "cat", "eel", "fox"]])
    tokenize(dedup_by=by)
    assert len(stored_ids()) == kept
    assert read_table(Path("out")).column_names == ["input_ids", "kind"]


def test_lengths_and_origins_are_those_of_the_ids(cli):
    manifest = tokenize(length_by="input_ids", batch_size=4, origins=True, budget=TINY)
    tokens = sum(map(len, IDS))
    assert manifest["inputs"]["tokens"]["read"] == tokens
    for batch in preshuffle.load("out"):
        lengths = pc.list_value_length(batch.table["input_ids"]).to_pylist()
        assert max(lengths) - min(lengths) <= 1
    assert "in.jsonl, line 8" in cli("inspect", "out", "--find=id=7").stdout
    planned = cli("plan", "--input=in.jsonl", "--tokenizer=model", "--pack-length=16")
    assert f"Tokens: {tokens} read" in planned.stdout


@pytest.mark.slow
@pytest.mark.parametrize("format_", ["parquet", "tokens"])
def test_a_continuation_inherits_the_tokenizer_and_notices_a_change(format_):
    tokenize(output="old", pack_length=16, dedup_by="text", format=format_)
    build([], "out", continue_from="old", at_step=5)
    assert sorted(pieces("old", 5) + pieces()) == IDS
    write_tokenizer(Path("model"), [*WORDS, "eel"])
    with pytest.raises(UsageError, match=r"model has changed since.*\n.*name this one again"):
        build([], "new", continue_from="old", at_step=5)
    build([], "new", continue_from="old", at_step=5, tokenizer="model")
    assert pieces("new") == pieces()


@pytest.mark.slow
def test_a_continuation_may_begin_or_cease_to_pack():
    tokenize(output="old")
    build([], "packed", continue_from="old", at_step=0, pack_length=16)
    assert pieces("packed") == IDS
    build([], "out", continue_from="packed", at_step=0, without="pack")
    assert stored_ids() == IDS


def test_reuse_notices_another_tokenizer():
    tokenize()
    before = Path("out/manifest.json").stat().st_mtime_ns
    tokenize(reuse=True)
    assert Path("out/manifest.json").stat().st_mtime_ns == before
    write_tokenizer(Path("model"), config={"eos_token": "dog"})
    with pytest.raises(UsageError, match="the tokenizer model has changed"):
        tokenize(reuse=True)


def test_a_null_text_is_a_bad_record():
    write_json(Path("in.jsonl"), [{"text": "cat"}, {"text": None}, {"id": 1}, {"text": ""}])
    with pytest.raises(DataError, match=r"in.jsonl, line 2: it has no 'text' to tokenise"):
        tokenize()
    tokenize(max_bad_records=2)
    assert stored_ids() == [ids_of(""), ids_of("cat")]
    rejects = map(json.loads, next(Path("out").rglob("*rejects*")).read_text().splitlines())
    assert [(x["place"][-6:], x["content"]) for x in rejects] == [
        ("line 2", '{"text": null}'),
        ("line 3", '{"id": 1}'),
    ]


def test_bytes_are_text_if_they_are_utf8():
    write_parquet(Path("in/a"), {"text": [b"cat", b"\xff", None]})
    with pytest.raises(DataError, match=r"row 2: its text has bytes that are not valid UTF-8"):
        tokenize("in")
    assert tokenize("in", max_bad_records=2)["inputs"]["rejected"] == 2
    assert stored_ids() == [ids_of("cat")]


@pytest.mark.parametrize(
    ("row", "said", "cure"),
    [
        ({"Text": "a"}, "Did you mean 'Text'.*--text-column", {"text_column": "Text"}),
        (
            {"text": 7, "b": "a"},
            "has int64.\nName another with --text-column",
            {"text_column": "b"},
        ),
        ({"text": "a", "input_ids": [3]}, "--types input_ids=skip", {"types": "input_ids=skip"}),
    ],
)
def test_a_wrong_column_has_a_cure(row, said, cure):
    write_json(Path("in.jsonl"), [row])
    with pytest.raises(DataError, match=said):
        tokenize()
    tokenize(**cure)
    assert stored_ids() == [ids_of("a")]


def test_a_text_that_the_tokenizer_refuses_is_placed():
    write_tokenizer(Path("model"), model={"type": "Unigram", "vocab": [[x, -1.0] for x in WORDS]})
    write_json(Path("in.jsonl"), [{"text": "cat"}, {"text": "zoo"}])
    with pytest.raises(DataError, match=r"failed on a text from .*line 1 to .*line 2.*\n.*--map"):
        tokenize()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"eos": "</s>"}, "--eos needs --tokenizer or --format tokens"),
        ({"tokenizer": "m", "length_by": "text"}, "--length-by names 'text'.*\nName input_ids"),
        ({"tokenizer": "m", "split": "a=0.5,b=0.5", "split_by": "text,id"}, "Give it alone"),
        ({"tokenizer": "m", "format": "tokens"}, "needs --pack-length"),
        ({"format": "tokens", "pack": "a,b", "pack_length": 4, "eos": 0}, "names several"),
        ({"format": "tokens", "tokenizer": "m", "pack_length": 4, "eos": "none"}, "no --eos none"),
        ({"format": "tokens", "pack": "a", "pack_length": 4}, "give the id"),
        ({"format": "tokens", "pack": "a", "pack_length": 4, "eos": "</s>"}, "give the id"),
    ],
)
def test_options_that_cannot_work_are_refused(options, said):
    with pytest.raises(UsageError, match=said):
        Options(**options)


@pytest.mark.slow
def test_a_long_document_stays_within_the_memory_limit():
    """Version 0.23 would take a gigabyte for it at once."""
    write_json(Path("in.jsonl"), [{"text": "the cat sat a " * 500_000}])
    flags = "--input=in.jsonl", "--output=out", "--tokenizer=model", "--pack-length=4096"
    here = "env", f"--chdir={Path.cwd()}"
    run = measure([*here, *command("build", *flags, "--memory-limit=400MiB")], Path("log"))
    assert run.exit_status == 0, Path("log").read_text()
    assert run.peak_bytes < 400 * MIB
    assert sum(map(len, pieces())) == 2_000_001


def test_a_large_vocabulary_counts_towards_the_memory_limit():
    write_tokenizer(Path("model"), [*WORDS, *map(str, range(20_000))])
    with pytest.raises(UsageError, match=r"the tokenizer and a worker.\nGive at least 349MiB"):
        tokenize(memory_limit="330MiB")
    tokenize(memory_limit="349MiB")
    assert stored_ids() == IDS
