"""Objects that columns would not hold as they were written take Arrow's JSON type."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import preshuffle
from preshuffle import DataError
from tests.layouts import found_in
from tests.quick_read import CRAMPED, ROOMY, blocks_in, read, save
from tests.rows import read_lines, read_rows, write_json, write_parquet
from tests.support import TINY, build

JSON = pa.json_()
ARGUMENTS = [{"port": "Hull"}, {"days": 2}, {"days": 1.5}]
CALLS = [
    {"id": n, "calls": [{"name": "tide", "arguments": x}], "hash": 2**63 + n, "extra": {}}
    for n, x in enumerate(ARGUMENTS)
]
IN_ORDER = {"no_shuffle": True, "batch_size": 3}


def text_of(value):
    return None if value is None else json.dumps(value, separators=(",", ":"))


def columns_of(source, budget=CRAMPED, **options):
    blocks, inputs = blocks_in(budget, source, format="parquet", **options)
    return inputs.rows.arrow, [row for block in blocks for row in block["payload"].to_pylist()]


def in_every_cut(folder, values, **options):
    """The type and the values of `v`, which are the same in one block, in many, and in sources."""
    rows = [{"v": value} for value in values]
    whole = write_json(folder / "whole.jsonl", rows)
    apart = [write_json(folder / f"apart/{'abcdef'[n]}.jsonl", [x]) for n, x in enumerate(rows)]
    schema, found = columns_of(whole, ROOMY, **options)
    for source in (whole, folder / "apart", apart):
        assert columns_of(source, **options) == (schema, found)
    return schema.field("v").type, [row["v"] for row in found]


@pytest.mark.parametrize(
    "values",
    [
        ARGUMENTS,
        [{"a": 1, "b": 1}, {"b": 2, "c": 2}, {"a": 3, "c": 3}],
        [{}, None, {}],
        [{"a": 1}, {}],
        [{"a": 1}, {"a": "none"}],
        [{"a": 2}, {"a": True}],
        [{"a": "x"}, {"a": ["x"]}],
        [{"a": [1]}, {"a": [{}]}],
        [{"a": 0.5}, {"a": 2**53 + 1}],
        [{"a": -1}, {"a": 2**63}],
        [{"a": 1}, {"a": 2**64}],
        ["text", [{"type": "text"}]],
        [{"a": 1}, []],
    ],
    ids=str,
)
def test_these_stay_json(tmp_path, values):
    assert in_every_cut(tmp_path, values) == (JSON, list(map(text_of, values)))
    assert read(tmp_path / "whole.jsonl").column("v") == list(map(text_of, values))


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        (
            [{"a": None, "b": 1}, None, {"a": "x"}],
            pa.struct({"a": pa.string(), "b": pa.int64()}),
            [{"a": None, "b": 1}, None, {"a": "x", "b": None}],
        ),
        (
            [[{"a": 2}], None, [{"b": 0.5}, None]],
            pa.list_(JSON),
            [['{"a":2}'], None, ['{"b":0.5}', None]],
        ),
        (
            [{"n": 1, "o": {"a": 2}}, {"n": 2, "o": {"a": "x"}}],
            pa.struct({"n": pa.int64(), "o": JSON}),
            [{"n": 1, "o": '{"a":2}'}, {"n": 2, "o": '{"a":"x"}'}],
        ),
        ([1, None, 2**64 - 1], pa.uint64(), [1, None, 2**64 - 1]),
        ([[1], [2**63]], pa.list_(pa.uint64()), [[1], [2**63]]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_lies_around_them_stays_columns(tmp_path, values, kind, stored):
    assert in_every_cut(tmp_path, values) == (kind, stored)


def test_an_object_stays_columns_if_an_option_names_one_of_its_keys(tmp_path):
    kind, found = in_every_cut(tmp_path, [{"b": 1}, {"b": "x"}, {"a": 1}], types="v/a=float")
    assert kind == pa.struct({"b": JSON, "a": pa.float64()})
    assert found == [{"b": "1", "a": None}, {"b": '"x"', "a": None}, {"b": None, "a": 1.0}]


@pytest.mark.parametrize("values", [[1, "x"], [1, "x", {}], [{}, 1, "x"], [-1, 2**63]], ids=str)
def test_a_column_of_conflicting_single_values_needs_a_type(tmp_path, values):
    source = write_json(tmp_path / "in.jsonl", [{"v": value} for value in values])
    for budget in (ROOMY, CRAMPED):
        with pytest.raises(DataError, match=r"The column 'v' has .*\n.*--types v="):
            columns_of(source, budget)
    assert [row["v"] for row in columns_of(source, types="v=json")[1]] == list(map(text_of, values))


def test_ids_as_keys_make_no_columns(tmp_path):
    rows = [{"votes": {"total": 1, **{f"{n}-{k}": k for k in range(10_001 * n)}}} for n in range(2)]
    schema, found = columns_of(write_json(tmp_path / "in.jsonl", rows))
    assert (schema.types, found) == ([JSON], [{"votes": text_of(x["votes"])} for x in rows])


VALUES = st.recursive(
    st.sampled_from([None, True, 1, -1, 0.5, "x", 2**63]),
    lambda x: st.lists(x, max_size=2) | st.dictionaries(st.sampled_from("ab"), x, max_size=2),
    max_leaves=4,
)


def parsed(value, kind):
    """A stored value as JSON would have it, without its null keys."""
    if value is None or not (kind == JSON or kind.num_fields):
        return value
    if kind == JSON:
        return json.loads(value)
    if isinstance(value, list):
        return [parsed(item, kind.value_type) for item in value]
    return {x.name: parsed(value[x.name], x.type) for x in kind}


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(x) for key, x in value.items() if x is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@settings(max_examples=25, deadline=None)
@given(st.lists(st.fixed_dictionaries({"a": VALUES}), min_size=1, max_size=3))
def test_no_object_is_refused_or_changed(tmp_path_factory, values):
    kind, found = in_every_cut(tmp_path_factory.mktemp("any"), values)
    assert without_nulls([parsed(value, kind) for value in found]) == without_nulls(values)


def test_an_example_keeps_its_split_in_every_format_and_as_data_is_added(tmp_path):
    rows = [{"id": n, "o": {"a": n, "b": [f"x{n}"]}} for n in range(12)]
    options = {"split": "train=0.5,test=0.5", "split_by": "@content"}
    before = found_in(write_json(tmp_path / "before.jsonl", rows), **options).column("id")
    source = write_json(tmp_path / "after.jsonl", [*rows, {"id": 12, "o": {}}])
    for format_ in ("tfrecord", "parquet", "jsonl"):
        after = found_in(source, format=format_, **options).column("id")
        assert {split: [n for n in ids if n < 12] for split, ids in after.items()} == before


@pytest.mark.slow
def test_other_readers_get_each_call_as_it_was_written(tmp_path, out):
    datasets, duckdb, polars = map(pytest.importorskip, ("datasets", "duckdb", "polars"))
    build(write_json(tmp_path / "in.jsonl", CALLS), out, TINY, format="parquet", **IN_ORDER)
    assert repr(list(datasets.load_dataset(str(out), streaming=True)["train"])) == repr(CALLS)
    query = f"SELECT calls[1].arguments ->> 'days', hash FROM read_parquet('{out}/train-*')"
    assert duckdb.sql(query).fetchall() == [(None, 2**63), ("2", 2**63 + 1), ("1.5", 2**63 + 2)]
    assert len(polars.read_parquet(f"{out}/train-*")) == 3
    assert pq.read_table(sorted(out.glob("train-*")))["extra"].type == JSON


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"columns": "id,calls,hash,extra"}], ids=str)
def test_json_lines_get_json_and_not_a_string(tmp_path, out, options):
    build(write_json(tmp_path / "in.jsonl", CALLS), out, format="jsonl", **IN_ORDER, **options)
    assert repr(list(map(json.loads, read_lines(out)))) == repr(CALLS)
    table = next(iter(preshuffle.load(out))).table
    assert (table["hash"].type, table["extra"].type) == (pa.uint64(), JSON)
    assert [x[0]["arguments"] for x in table["calls"].to_pylist()] == list(map(text_of, ARGUMENTS))


TEXTS = ['{"a": 1.10}', "[NaN]", '{\n "b": "\t"\n}', None]


def with_json_texts(texts):
    column = pa.ExtensionArray.from_storage(JSON, pa.array(texts))
    return {"id": range(len(texts)), "v": column}


@pytest.mark.slow
def test_a_column_of_parquet_comes_back_from_json_lines_and_verifies(tmp_path, out):
    columns = with_json_texts(TEXTS[:3])
    build(write_parquet(tmp_path / "in", columns), out, format="jsonl", batch_size=3)
    assert sorted(read_lines(out)) == [
        b'{"id":0,"v":{"a": 1.10}}',
        b'{"id":1,"v":[NaN]}',
        b'{"id":2,"v":{"b":"\\t"}}',
    ]
    table = next(iter(preshuffle.load(out))).table.sort_by("id")
    assert table["v"].to_pylist() == [*TEXTS[:2], '{"b":"\\t"}']
    source = write_parquet(tmp_path / "keys", with_json_texts(TEXTS[:2]))
    build(source, tmp_path / "keyed", format="jsonl", class_by="v")
    assert set(preshuffle.load(tmp_path / "keyed").class_names) == set(TEXTS[:2])


@pytest.mark.parametrize("format_", ["parquet", "jsonl"])
@pytest.mark.parametrize("text", ["", "words", '1,"id":2', '1],"id":[2', "1,2", r'"\ud800"'])
def test_a_text_that_is_no_json_is_a_bad_record(tmp_path, format_, text):
    source = write_parquet(tmp_path / "in", with_json_texts(["1", text, None]))
    with pytest.raises(DataError, match=r"row 2: .*cannot be parsed as such.\n.*--types v=text"):
        found_in(source, format=format_)
    assert found_in(source, format=format_, types="v=text").column("v")["train"][1] == text
    assert found_in(source, format=format_, max_bad_records=1).column("id")["train"] == [0, 2]


def test_the_flag_gives_the_type_to_any_table(tmp_path):
    sources = [
        save(tmp_path / "a.csv", 'id,v\n0,"{""a"": 1}"\n'),
        write_json(tmp_path / "b.jsonl", [{"id": 1, "v": {"a": 1}}]),
        write_parquet(tmp_path / "c.parquet", {"id": [2], "v": [{"a": 1}]}),
        write_parquet(tmp_path / "d.parquet", with_json_texts(['{"a":1}'])),
    ]
    assert columns_of(sources, types="v=json")[0].field("v").type == JSON
    found = found_in(sources, format="jsonl", types="v=json")
    assert found.column("v")["train"] == [{"a": 1}] * 4


def test_the_type_json_takes_a_text_of_parquet_as_json(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"j": pa.array(['{"a":1}'], JSON)})
    write_parquet(tmp_path / "b.parquet", {"j": ['{"a":3}']})
    with pytest.raises(DataError, match="--types j="):
        found_in(tmp_path, format="jsonl")
    found = found_in(tmp_path, format="jsonl", types="j=json")
    assert found.column("j") == {"train": [{"a": 1}, {"a": 3}]}


@pytest.mark.slow
def test_a_function_that_goes_through_python_keeps_the_type(tmp_path, out):
    source = write_json(tmp_path / "in.jsonl", CALLS)

    def through_python(table):
        return pa.Table.from_pylist(table.drop_columns("hash").to_pylist())

    build(source, out, format="jsonl", map=through_python, no_shuffle=True)
    assert read_rows(out) == [{k: v for k, v in row.items() if k != "hash"} for row in CALLS]


@pytest.mark.slow
def test_the_text_null_is_a_missing_value_in_a_line(tmp_path, out):
    source = write_parquet(tmp_path / "in.parquet", {"j": pa.array(["[1]", "null", "2"], JSON)})
    build(source, out, format="jsonl", **IN_ORDER)
    (batch,) = preshuffle.load(out).batches()
    assert batch.features["j"].tolist() == [b"[1]", b"", b"2"]
    with pytest.raises(DataError, match="row 2"):
        build(source, tmp_path / "classes", format="jsonl", class_by="j")
