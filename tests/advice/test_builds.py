"""The advice that needs a whole build gives the right examples."""

import itertools
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import preshuffle
from tests.advice.cases import case
from tests.advice.test_reading import JSONL, PARQUET, SEQUENCE
from tests.layouts import PNG
from tests.rows import write_parquet
from tests.support import build, example, write_records
from tests.tfds_support import picture

pytestmark = pytest.mark.slow

IDS, BOTH = {"t.parquet": {"id": [1, 2]}}, {"train": [1, 2]}
PACK, TFDS = {"pack": "ids", "pack_length": 2, **PARQUET}, {"format": "tfds", "name": "toy"}
LISTS = {"id": [1, 2], "ids": [[1, 1], [2, 2]]}
GROUPS = "id,g,fold\n" + "".join(
    f"{n},{max(n, 8)},{'train' if n < 8 else 'test'}\n" for n in range(10)
)
_FEATURES = "tensorflow_datasets.core.features"
_ID = {
    "pythonClassName": f"{_FEATURES}.tensor_feature.Tensor",
    "tensor": {"shape": {}, "dtype": "int64", "encoding": "none"},
}
ONLY_ID = json.dumps(
    {
        "pythonClassName": f"{_FEATURES}.features_dict.FeaturesDict",
        "featuresDict": {"features": {"id": _ID}},
    }
)
NUMBERS = itertools.count()


def keep(table):
    return table


def adding(**columns):
    """A function for --map that replaces or adds columns, each made from the table."""

    def function(table):
        made = {name: make(table) for name, make in columns.items()}
        return pa.table({name: table[name] for name in table.column_names} | made)

    return function


def from_rows(make):
    return lambda table: [make(row) for row in table.to_pylist()]


MAP = [
    case(
        {"1.parquet": {"id": [1]}, "2.parquet": {"id": [2]}},
        {
            "input": ["in/1.parquet", "in/2.parquet"],
            "map": adding(v=from_rows(lambda row: [0, 1, 0.5][row["id"]])),
        },
        "as in pa.array",
        ({"map": adding(v=lambda t: pa.array([1] * len(t), pa.float64()))}, BOTH),
    ),
    case(
        IDS,
        {"map": "tests.advice.test_builds:kep"},
        "Did you mean 'keep'",
        ({"map": "tests.advice.test_builds:keep"}, BOTH),
    ),
    case(
        IDS | {"../f.py": "def f(t): return t"},
        {"map": "g.py:f"},
        "MODULE is the path",
        ({"map": "f.py:f"}, BOTH),
    ),
    case(IDS, {"map": lambda t: t[:0]}, "has left no rows", ({"map": keep}, BOTH)),
    case(
        IDS,
        {"map": lambda t: t.to_pydict()},
        r"pa.table\(...\) makes one",
        ({"map": lambda t: pa.table(t.to_pydict())}, BOTH),
    ),
    case(
        IDS,
        {"map": adding(m=from_rows(lambda _: [[1]]))},
        "drop it in the function, or use --format parquet",
        (PARQUET, BOTH),
        ({"map": keep}, BOTH),
    ),
    case(
        {"t.parquet": {"id": [1, 2], "_origin": [0, 0]}},
        {"map": keep, "origins": True},
        "--origins needs that name",
        ({"columns": "id"}, BOTH),
    ),
    case(
        IDS,
        {"map": lambda t: t.select(["id"]), "origins": True},
        "Pass it on",
        ({"map": lambda t: pa.table({"id": t["id"], "_origin": t["_origin"]})}, BOTH),
    ),
]

SEQUENCES = [
    case(
        {"t.parquet": {"id": [1, 2], "ids": ["ab", "cd"]}},
        PACK,
        "Tokenise it with --tokenizer.* or with --map",
        ({"map": adding(ids=from_rows(lambda row: list(row["ids"].encode())))}, BOTH),
    ),
    case(
        {"t.parquet": LISTS | {"m": [[1], [2]]}},
        PACK | {"pack": "ids,m"},
        "only lists of one length",
        ({"pack": "ids", "columns": "id,ids"}, BOTH),
    ),
    case(
        {"t.parquet": LISTS | {"seq_lengths": [2, 2]}},
        PACK,
        "before they were packed",
        ({"columns": "id,ids"}, BOTH),
    ),
    case(
        {"t.parquet": {"id": [1, 2], "ids": [[[1, 1]], [[2, 2]]]}},
        PACK,
        "Make it a flat list with --map",
        ({"map": lambda t: t.set_column(1, "ids", pc.list_flatten(t["ids"]))}, BOTH),
    ),
    case(
        {"t.parquet": {"id": [1, 2, 3], "n": [1, 1, -1]}},
        {"length_by": "n"},
        "or filter with --map",
        ({"map": lambda t: t.filter(pc.field("n") >= 0)}, BOTH),
    ),
    case(
        {"t.parquet": {"id": [1, 2], "n": pa.array([[("a", 1)]] * 2, pa.map_("str", "i8"))}},
        {"length_by": "n", **PARQUET},
        "have no length",
        ({"map": adding(n=lambda t: t["id"])}, BOTH),
    ),
    case(
        {"t.jsonl": '{"id": 1, "n": 1}\n{"id": 2, "n": "xy"}\n'},
        {"length_by": "n", **JSONL},
        "give it one type with --types",
        ({"types": "n=text"}, BOTH),
    ),
    case(
        {"t.parquet": {"id": [1, 2, 3], "v": ["a", "b", "b"]}},
        {"unique_by": "v", "batch_size": 3},
        "too few different values",
        ({"batch_size": 1}, {"train": [1, 2, 3]}),
        ({"batch_size": 2, "map": lambda t: t.filter(pc.field("id") < 3)}, BOTH),
    ),
    case(
        {"t.parquet": {"id": [1, 2, 3], "k": ["a", "a", "b"]}},
        {"unique_by": "id", "batch_size": 2, "class_by": "k", "batching": "pure"},
        "--remainder drop leaves it out",
        ({"remainder": "drop"}, BOTH),
    ),
]

SPLITS = [
    case(
        {"a/t.csv": "id\n1\n", "b/t.csv": "id\n2\n"},
        {"input": ["in/a/t.csv", "in/b/t.csv"], "batching": "pure"},
        "Name each of them",
        ({"input": ["p=in/a/t.csv", "q=in/b/t.csv"]}, BOTH),
    ),
    case(
        {"t.csv": "id,f\n1,dev\n2,Dev\n3,train\n"},
        {"split_from": "f"},
        "differ only in case",
        ({"map": adding(f=lambda t: pc.utf8_lower(t["f"]))}, {"train": [3], "dev": [1, 2]}),
    ),
    case(
        {"t.csv": "id,f\n1,train\n2,all\n"},
        {"split_from": "f", **PARQUET},
        "reserves",
        (
            {"map": adding(f=lambda t: pc.replace_substring(t["f"], "all", "test"))},
            {"train": [1], "test": [2]},
        ),
    ),
    case(
        {"t.csv": "id,f\n" + "".join(f"{n},f{n}\n" for n in range(101))},
        {"split_from": "f"},
        "use --split-by f instead",
        ({"split_from": None, "split_by": "f", "split": "train=1"}, {"train": list(range(101))}),
    ),
    case(
        {"t.csv": "id,f\n1,Train\n2,Test\n"},
        {"split_from": "f"},
        "would be held out",
        ({"map": adding(f=lambda t: pc.utf8_lower(t["f"]))}, {"train": [1], "test": [2]}),
    ),
    case(
        {"t.csv": "id,f\n1,fit\n2,test\n"},
        {"split_from": "f"},
        "names no split 'train'",
        (
            {"map": adding(f=lambda t: pc.replace_substring(t["f"], "fit", "train"))},
            {"train": [1], "test": [2]},
        ),
    ),
    case(
        {"t.csv": GROUPS},
        {"split": "train=0.5,test=0.5", "split_by": "g"},
        "with --split-from",
        (
            {"split": None, "split_by": None, "split_from": "fold"},
            {"train": list(range(8)), "test": [8, 9]},
        ),
    ),
    case(
        {"a": [{"id": 1, "c": 0.5}], "b": [{"id": 2, "c": 0.5}]},
        {"input": [{"path": "in/a", "weight": 1}, {"path": "in/b", "weight": 1}], "class_by": "c"},
        "the classes are not the sources",
        ({"class_by": None}, BOTH),
    ),
    case(
        {"t.parquet": {"id": [1, 2], "g": [16777216.0, 16777217.0]}},
        {"class_by": "g", "map": keep},
        "Cast the column to integers",
        (PARQUET, BOTH),
        ({"map": adding(g=lambda t: t["g"].cast("int64"))}, BOTH),
    ),
]

OUTPUTS = [
    case(
        {"t.parquet": {"id": [1, 2]}, "../f.json": ONLY_ID.replace("int64", "float32")},
        TFDS | {"features": "f.json"},
        "does not fit the records",
        ({"format": "tfrecord", "name": None, "features": None}, BOTH),
    ),
    case(
        {
            f"{n}.parquet": {
                "id": [n] * 100,
                "k": pa.array(
                    [[f"{n} {k}"] for k in range(100)],
                    pa.list_(pa.dictionary(pa.int8(), pa.string())),
                ),
            }
            for n in (1, 2)
        },
        PARQUET,
        "more values in a shuffled row group",
        ({"types": "k=text"}, BOTH),
    ),
    case(
        {"t": [SEQUENCE.replace(b"\x01a", b"\x01b")]},
        TFDS,
        "TFDS reads nothing else",
        ({"format": "tfrecord", "name": None}, {"train": []}),
    ),
    case(
        {"t": [b""]},
        TFDS,
        "no features for TFDS",
        ({"format": "tfrecord", "name": None}, {"train": []}),
    ),
    case(
        {"t": [{"id": n, **{f"{n}_{k}": 1 for k in range(50_000)}} for n in (1, 2)]},
        TFDS,
        "too many for TFDS",
        ({"format": "tfrecord", "name": None}, BOTH),
    ),
    case(
        {"t": [{"id": 1, "v": 1}, {"id": 2, "v": "x"}], "../f.json": ONLY_ID},
        TFDS,
        "a features.json that leaves it out",
        ({"features": "f.json"}, BOTH),
    ),
    case(
        {"t": [{"id": 1}, {"id": 2, "v": []}]},
        {"format": "array-record", "name": "toy"},
        "a Feature with no kind",
        ({"format": "tfds"}, BOTH),
    ),
    case(IDS, TFDS | {"name": "mnist"}, "a dataset of its own", ({"name": "toy"}, BOTH)),
    case(
        IDS,
        {"temp_dir": "s3://bucket/tmp"},
        "a folder on a local disk",
        ({"temp_dir": "tmp"}, BOTH),
    ),
    case(
        IDS, {"memory_limit": "10MiB"}, "Give at least 320MiB", ({"memory_limit": "320MiB"}, BOTH)
    ),
    case(IDS, {"output": "in/out"}, "lies inside the input", ({"output": "beside"}, BOTH)),
    case(
        IDS | {"../old/train-x": "mine"},
        {"output": "old", "overwrite": True},
        "or choose another --output",
        ({"output": "new"}, BOTH),
    ),
    case(
        IDS | {"../old/notes": "mine"},
        {"output": "old"},
        "add --overwrite",
        ({"overwrite": True}, BOTH),
    ),
]


def attempt(input, **options):
    """The distinct ids of each split."""
    output = options.pop("output", f"out{next(NUMBERS)}")
    manifest, found = build(input, output, **options), {}
    for split in manifest["splits"]:
        data = preshuffle.load(output, split, schema={"id": preshuffle.Feature("int64", (None,))})
        found[split] = sorted({x for batch in data for row in batch.features["id"] for x in row})
    return "\n".join(manifest["warnings"]), found


@pytest.mark.parametrize("case", [*MAP, *SEQUENCES, *SPLITS, *OUTPUTS])
def test_the_advice_gives_the_right_examples(case):
    case.follow(attempt)


def test_the_captions_of_one_image_stay_in_one_split():
    Path("in").mkdir()
    for n in range(10):
        Path(f"in/{n}.png").write_bytes(picture(seed=n))
    Path("in/metadata.csv").write_text(
        "file_name,id\n" + "".join(f"{n // 2}.png,{n}\n" for n in range(20))
    )
    warnings, found = attempt("in", split="train=0.5,test=0.5")
    assert not warnings and len(found["test"]) == 10
    assert sorted(found["train"] + found["test"]) == list(range(20))
    assert all(n ^ 1 in found["test"] for n in found["test"])


def test_one_large_row_of_lists_is_made_into_rows():
    items = [{"id": n, "t": (n * 7919).to_bytes(8).hex() + str(hash(n / 3))} for n in range(3000)]
    files = {"t.parquet": {"id": [0], "l": [items]}}
    unpack = {"map": lambda t: pa.Table.from_struct_array(pc.list_flatten(t["l"]))}
    (found,) = case(
        files, PARQUET, "make rows of them with --map", (unpack, {"train": list(range(3000))})
    ).values
    found.follow(attempt)


def test_the_advice_of_the_reader_is_followed_by_building_again():
    lines = '{"id": 1, "v": 1}\n{"id": 2, "v": "x"}\n{"id": 3, "v": 3}\n'
    Path("t.jsonl").write_text(lines)
    options = {"format": "jsonl", "no_shuffle": True, "remainder": "keep"}
    build("t.jsonl", "first", batch_size=3, **options)
    data = preshuffle.load("first")
    assert next(data.batches()).table["v"].to_pylist() == ["1", '"x"', "3"]  # As JSON text.
    with pytest.raises(preshuffle.UsageError, match="again with --origins"):
        _ = next(data.batches()).origins
    with pytest.raises(preshuffle.UsageError, match="--batch-size that is a multiple"):
        data.batches(world_size=2, split_batches=True)
    build("t.jsonl", "second", batch_size=4, types="v=text", origins=True, **options)
    batch = next(preshuffle.load("second").batches(world_size=2, split_batches=True))
    assert batch.table["v"].to_pylist() == ["1", "x"]
    assert [origin.number for origin in batch.origins] == [1, 2]


@pytest.mark.parametrize(
    ("options", "message", "cure"),
    [
        ({"input": "in", "reuse": True}, "add --overwrite", {"overwrite": True}),
        ({"input": "old/train-*", "overwrite": True}, "another --output", {"output": "new"}),
    ],
)
def test_the_advice_about_an_output_that_holds_a_dataset(options, message, cure):
    attempt(write_parquet(Path("in/t.parquet"), IDS["t.parquet"]), output="old", seed=1)
    with pytest.raises(preshuffle.UsageError, match=message):
        attempt(**options, output="old")
    assert attempt(**{"output": "old", **options, **cure})[1] == BOTH


def test_a_tfds_input_with_later_epochs_is_built_without_more():
    build(write_parquet(Path("t.parquet"), IDS["t.parquet"]), "first", epochs=2, **TFDS)
    with pytest.raises(preshuffle.UsageError, match="original input, or leave out --epochs"):
        attempt("first", epochs=2, **TFDS)
    assert attempt("t.parquet", epochs=2, **TFDS)[1] == BOTH
    assert attempt("first", **TFDS)[1]["train"] == [1, 2]


@pytest.mark.parametrize(
    ("flags", "message", "cured"),
    [
        (["--epoch", 0], "Add --step", ["--epoch", 0, "--step", 1]),
        (["--step", 1, "--html", "page.html"], "Give one", ["--step", 1]),
        (["--step", 3], "give --epoch 1 --step 1", ["--epoch", 1, "--step", 1]),
    ],
)
def test_the_advice_of_inspect_leads_to_the_step(cli, flags, message, cured):
    build(write_parquet(Path("t.parquet"), IDS["t.parquet"]), "out", no_shuffle=True, **PARQUET)
    assert message in cli("inspect", "out", *flags).stderr
    (shown,) = json.loads(cli("inspect", "out", *cured, "--json").stdout)["examples"]
    assert shown["values"] == {"id": 2}


def test_three_declared_channels_keep_the_colours():
    import tensorflow_datasets as tfds

    path = write_records(Path("t"), [example(id=1, image=PNG)])
    for channels in (1, 3):
        image = tfds.features.Image(shape=(None, None, channels))
        Path(folder := f"features{channels}").mkdir()
        tfds.features.FeaturesDict({"image": image}).save_config(folder)
        said, _ = attempt(path, output=f"to{channels}", features=f"{folder}/features.json", **TFDS)
        assert ("--features can declare 3 channels" in said) == (channels == 1)
    assert tfds.builder_from_directory("to3/toy/1.0.0").info.features["image"].shape[-1] == 3
