"""What no Example can hold comes as plain Python values, and is never left out in silence."""

import datetime
import decimal
from pathlib import Path

import pyarrow as pa
import pytest

import preshuffle
from preshuffle import DataError, Feature, UsageError
from preshuffle.records.rows.to_python import python_values
from tests.rows import write_json, write_parquet
from tests.support import build

STORED = Path(__file__).parents[1] / "compatibility/v2"
MAP = pa.map_(pa.string(), pa.int8())
DAY = datetime.date(2024, 2, 29)
TABLE = pa.table(
    {
        "id": [0, 1],
        "map": pa.array([[("a", 1)], None], MAP),
        "grid": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
        "days": [[[DAY]], []],
        "gaps": [[1, 2], [3, None]],
        "huge": pa.array([1, 2**64 - 1], pa.uint64()),
        "digits": pa.array([10**30, None], pa.decimal128(38)),
        "void": [None, None],
        "meta": pa.array(
            [{"n": 1, "tags": [("b", 2)]}, {"n": 2, "tags": []}],
            pa.struct({"n": pa.int8(), "tags": MAP}),
        ),
        "turns": [[{"role": "user", "calls": ["f"]}, {"role": "bot", "calls": None}], []],
    }
)
OBJECTS = {
    "map": [{"a": 1}, None],
    "grid": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
    "days": [[[DAY]], []],
    "gaps": [[1, 2], [3, None]],
    "huge": [1, 2**64 - 1],
    "digits": [decimal.Decimal(10**30), None],
    "void": [None, None],
    "meta/tags": [{"b": 2}, {}],
    "turns/calls": [[["f"], None], []],
}
ARRAYS = {"id", "meta/n", "turns/role"}
IN_ORDER = {"no_shuffle": True, "batch_size": 2}


@pytest.fixture(scope="module", params=["parquet", "jsonl"])
def built(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("objects")
    build(write_parquet(root / "in", TABLE), root / "out", format=request.param, **IN_ORDER)
    return root / "out"


def objects_of(features):
    assert all((features[x].dtype, features[x].shape) == (object, (2,)) for x in OBJECTS)
    return {name: features[name].tolist() for name in features.keys() - ARRAYS}


def test_every_column_is_a_feature(built):
    data = preshuffle.load(built)
    assert {x for x in data.schema if data.schema[x] != Feature("object")} == ARRAYS
    assert objects_of(next(iter(data)).features) == OBJECTS
    singly = [next(data.batches(rank=n, world_size=2, split_batches=True)) for n in range(2)]
    assert {x: [batch.features[x][0] for batch in singly] for x in OBJECTS} == OBJECTS


@pytest.mark.parametrize("framework", ["torch", "grain"])
def test_frameworks_get_them_too(built, framework):
    pytest.importorskip(framework)
    assert objects_of(next(iter(getattr(preshuffle.load(built), f"as_{framework}")()))) == OBJECTS


def test_tensorflow_leaves_out_no_feature_unasked(built):
    data = preshuffle.load(built)
    with pytest.raises(UsageError, match=r"the values of 'days', .*'void'") as raised:
        data.as_tf_dataset()
    chosen = eval(str(raised.value).partition("schema=")[2].partition(". ")[0])
    assert next(iter(preshuffle.load(built, schema=chosen).as_tf_dataset())).keys() == ARRAYS
    assert len(next(iter(data.as_tf_dataset(parse=False)))) == 2
    with pytest.raises(UsageError, match=r"No tensor can hold the values of .*'grid'"):
        data.as_tf_dataset(label="grid")


@pytest.mark.slow
def test_tensorflow_gets_the_text_that_its_refusal_advises(tmp_path, out):
    source = write_parquet(tmp_path / "in", TABLE.select(["grid"]))
    build(source, out, format="parquet", **IN_ORDER)
    assert next(iter(preshuffle.load(out))).features["grid"].tolist() == OBJECTS["grid"]
    with pytest.raises(UsageError, match="--types NAME=json"):
        preshuffle.load(out).as_tf_dataset()
    build(source, tmp_path / "text", format="parquet", types="grid=json", **IN_ORDER)
    assert (
        next(iter(preshuffle.load(tmp_path / "text").as_tf_dataset()))["grid"][0] == "[[1,2],[3,4]]"
    )


def test_a_stated_schema_takes_any_column_as_objects(built):
    data = preshuffle.load(built, schema=dict.fromkeys(["meta", "map/a"], Feature("object")))
    assert {name: x.tolist() for name, x in next(iter(data)).features.items()} == {
        "meta": [{"n": 1, "tags": {"b": 2}}, {"n": 2, "tags": {}}],
        "map/a": [1, None],
    }
    with pytest.raises(UsageError, match=r"no example has.\nDid you mean 'grid'"):
        preshuffle.load(built, schema={"gird": Feature("object")})


def test_a_stated_array_is_not_emptied_by_a_null(built):
    with pytest.raises(UsageError, match=r"'gaps' has values.*\nGive it as Feature\('object'\)"):
        preshuffle.load(built, schema={"gaps": Feature("int64", (None,))})


def test_nor_is_it_in_copied_lines(tmp_path, out):
    build(write_json(tmp_path / "in.jsonl", [{"gaps": [1, None]}]), out, format="jsonl")
    with pytest.raises(DataError, match=r"'gaps' a missing value.*\n.*Feature\('object'\)"):
        _ = next(iter(preshuffle.load(out, schema={"gaps": Feature("int64", (None,))}))).features
    assert next(iter(preshuffle.load(out))).features["gaps"].tolist() == [[1, None]]


@pytest.mark.slow
def test_an_object_without_keys_is_a_feature(tmp_path, out):
    source = write_json(tmp_path / "in.jsonl", [{"a": {}, "n": 1}, {"n": 2}])
    build(source, out, format="jsonl", columns="a,n", **IN_ORDER)
    assert next(iter(preshuffle.load(out))).features["a"].tolist() == [b"{}", b""]
    data = preshuffle.load(out, schema={"a": Feature("object")})
    assert next(iter(data)).features["a"].tolist() == [{}, None]


def test_a_column_and_a_field_of_one_name_are_both_given(tmp_path, out):
    columns = {"a/b": ["x", None], "a": [{"b": 1}, {"b": 2}], "n": [3, 4]}
    build(write_parquet(tmp_path / "in", columns), out, format="parquet", **IN_ORDER)
    assert {k: v.tolist() for k, v in next(iter(preshuffle.load(out))).features.items()} == columns


@pytest.mark.slow
def test_a_rank_may_get_no_example_of_a_short_batch(tmp_path, out):
    source = write_json(tmp_path / "in.jsonl", [{"n": 1, "grid": [[1]]}])
    for folder, format in ((out, "jsonl"), (tmp_path / "rows", "parquet")):
        build(source, folder, format=format, remainder="keep", **IN_ORDER)
        batch = next(preshuffle.load(folder).batches(rank=1, world_size=2, split_batches=True))
        assert {name: x.shape for name, x in batch.features.items()} == {"n": (0,), "grid": (0,)}


@pytest.mark.slow
def test_packed_rows_have_an_object_for_each_piece(tmp_path, out):
    source = write_parquet(tmp_path / "in", {"ids": [[1], [2, 3]], "huge": TABLE["huge"]})
    build(source, out, format="parquet", pack="ids", pack_length=4)
    features = next(iter(preshuffle.load(out))).features
    assert features["ids"].shape == (1, 4)
    assert sorted(features["huge"][0]) == OBJECTS["huge"]


def test_values_that_python_has_no_place_for_lose_nothing():
    maps = pa.array([[("skipped", 0)], [("a", 1), ("a", 2)], [("b", 3)]], MAP)
    assert python_values(maps[1:]) == [[("a", 1), ("a", 2)], {"b": 3}]
    by_lists = pa.array([[([1], 2)]], pa.map_(pa.list_(pa.int8()), pa.int8()))
    assert python_values(by_lists) == [[([1], 2)]]
    assert python_values(pa.array([10**15, None], pa.timestamp("s"))) == [10**15, None]


def test_a_stored_table_gives_its_objects():
    assert objects_of(next(iter(preshuffle.load(STORED / "nested"))).features) == OBJECTS


def test_stored_lines_with_a_sampled_schema_give_theirs():
    with pytest.warns(UserWarning, match="comes from a sample"):
        sampled = preshuffle.load(STORED / "sampled")
    for data in (sampled, preshuffle.load(STORED / "sampled", schema="scan")):
        assert data.schema.keys() == {"id", "either", "grid"}
        assert {name: x.tolist() for name, x in next(iter(data)).features.items()} == {
            "id": [0, 1],
            "either": [1, "one"],
            "grid": [[[1], [2]], None],
        }
