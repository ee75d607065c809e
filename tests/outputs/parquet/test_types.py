"""Parquet output changes no type and no value."""

import decimal
import io
import json
import random
import uuid
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import preshuffle
from preshuffle import DataError
from preshuffle.outputs.parquet import writer
from preshuffle.records.rows import digests
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.types import as_rows, conform, is_list, plain_type, with_children
from tests.rows import read_rows, read_table, write_json, write_parquet
from tests.support import TINY, build, example, shard_bytes, write_records
from tests.tfds_support import picture, write_files

LEAVES = [
    *(pa.null(), pa.bool_(), pa.int8(), pa.uint16(), pa.int32(), pa.int64(), pa.uint64()),
    *(pa.float16(), pa.float32(), pa.float64(), pa.decimal128(9, 2), pa.decimal256(50, 10)),
    *(pa.string(), pa.large_string(), pa.binary(), pa.binary(3)),
    *(pa.date32(), pa.time32("ms"), pa.time64("ns"), pa.duration("us"), pa.timestamp("ms")),
    *(pa.timestamp("ns", "Asia/Tokyo"), pa.timestamp("us", "+02:00"), pa.uuid(), pa.json_()),
    pa.dictionary(pa.int8(), pa.string(), ordered=True),
    pa.dictionary(pa.int32(), pa.string()),
    pa.opaque(pa.int16(), "thing", "maker"),
]


def nested(inner):
    return st.one_of(
        inner.map(pa.list_),
        inner.map(pa.large_list),
        inner.map(lambda kind: pa.map_(pa.string(), kind)),
        st.lists(inner, min_size=1, max_size=3).map(
            lambda kinds: pa.struct(zip("xyz", kinds, strict=False))
        ),
    )


UNNESTED = [pa.string_view(), pa.list_(pa.float32(), 3), pa.fixed_shape_tensor(pa.int8(), [2, 2])]
TYPES = st.recursive(st.sampled_from(LEAVES), nested, max_leaves=4) | st.sampled_from(UNNESTED)


def value_of(kind, draw, nulls=0.2):
    """A value of a plain type. Arrow cannot read a null among lists of a fixed size."""
    types = pa.types
    if types.is_fixed_size_list(kind):
        return [value_of(kind.value_type, draw) for _ in range(kind.list_size)]
    if types.is_null(kind) or draw.random() < nulls:
        return None
    if types.is_struct(kind):
        return {field.name: value_of(field.type, draw) for field in kind}
    if types.is_map(kind):
        return [(f"k{n}", value_of(kind.item_type, draw)) for n in range(draw.randrange(3))]
    if is_list(kind):
        return [value_of(kind.value_type, draw) for _ in range(draw.randrange(4))]
    if types.is_floating(kind):
        special = draw.choice([0.0, -0.0, np.inf, np.nan, draw.random()])
        return np.dtype(f"f{kind.byte_width}").type(special)
    if types.is_decimal(kind):
        return decimal.Decimal(draw.randrange(-(10**8), 10**8)).scaleb(-kind.scale)
    if types.is_integer(kind):
        limits = np.iinfo(kind.to_pandas_dtype())
        return draw.choice([int(limits.min), int(limits.max), draw.randrange(9)])
    if types.is_temporal(kind):
        return draw.randrange(80_000)
    if types.is_fixed_size_binary(kind):
        return draw.randbytes(kind.byte_width)
    return draw.random() < 0.5 if types.is_boolean(kind) else json.dumps("é" * draw.randrange(5))


def without_json(kind):
    return pa.string() if kind == pa.json_() else with_children(kind, without_json)


@st.composite
def tables(draw):
    """A table as pyarrow reads it from a file, whose first column numbers the rows."""
    kinds, values = (
        draw(st.lists(TYPES, min_size=1, max_size=6)),
        random.Random(draw(st.integers(0, 99))),
    )
    columns = {"id": pa.array(range(40))}
    for number, kind in enumerate(kinds):
        plain = without_json(plain_type(kind))
        found = pa.array([value_of(plain, values) for _ in range(40)], plain)
        columns[f"c{number}"] = conform(found, kind)
    pq.write_table(pa.table(columns, metadata={"note": "kept"}), file := io.BytesIO())
    return pq.ParquetFile(file).read()


def assert_same(found, wanted):
    """`repr` tells -0.0 from 0.0, and takes NaN for NaN."""
    assert found.schema.equals(wanted.schema, check_metadata=True)
    assert sorted(map(repr, found.to_pylist())) == sorted(map(repr, wanted.to_pylist()))


@given(tables(), st.sampled_from([100, writer._CHUNK_BYTES]))
@settings(max_examples=80)
def test_rows_come_back_from_a_file_with_their_sizes_and_hashes(table, chunk_bytes):
    schema = RowSchema(table.schema)
    rows, files = as_rows(table, schema.row_type), []
    for pieces in ([rows], [rows[:7], rows.take(np.arange(7, 30)), rows[30:]]):
        files.append(io.BytesIO())
        batches = [(np.array([0]), np.array([len(rows)]))]
        with mock.patch.multiple(writer, _CHUNK_BYTES=chunk_bytes, _COLUMN_BYTES=0):
            writer.write_parquet(pieces, batches, schema, "snappy", files[-1])
        for digest in (digests.sizes, digests.hashes):
            assert np.array_equal(np.concatenate([digest(x) for x in pieces]), digest(rows))
    assert files[0].getvalue() == files[1].getvalue()
    assert_same(back := pq.ParquetFile(files[0]).read(), table)
    assert np.array_equal(digests.hashes(as_rows(back, schema.row_type)), digests.hashes(rows))
    # Without the column of ids, two rows have one hash only if they are equal.
    rest = as_rows(table.drop_columns("id"), pa.struct(list(schema.row_type)[1:]))
    assert len(set(digests.hashes(rest).tolist())) == len(set(map(repr, rest.to_pylist())))


@pytest.mark.slow
@given(tables())
@settings(max_examples=15)
def test_a_build_changes_nothing_at_any_budget(tmp_path_factory, table):
    root = tmp_path_factory.mktemp("types")
    write_parquet(root / "in/0.parquet", table[:25])
    write_parquet(root / "in/1.parquet", table[25:])
    for name, budget in (("roomy", None), ("tiny", TINY)):
        build(root / "in", root / name, budget, format="parquet", shards=2)
    assert_same(read_table(root / "roomy"), table)
    assert shard_bytes(root / "roomy") == shard_bytes(root / "tiny")
    assert_same(pa.concat_tables(batch.table for batch in preshuffle.load(root / "tiny")), table)


@pytest.mark.parametrize("name", ["taxi", "nullable.impala"])
def test_public_files(shared_data, out, name):
    build(source := shared_data / f"parquet/{name}.parquet", out, format="parquet")
    found, wanted = read_table(out), pq.read_table(source)
    assert found.schema == wanted.schema
    assert sorted(map(repr, found.to_pylist())) == sorted(map(repr, wanted.to_pylist()))


def test_pandas_gets_its_categories_and_its_index_back(tmp_path, out):
    import pandas as pd

    sizes = pd.Categorical(list("LSMS") * 5, ["XS", "S", "M", "L"], ordered=True)
    frame = pd.DataFrame(
        {"size": sizes, "n": pd.array([1, None] * 10)}, index=[f"r{n:02}" for n in range(20)]
    )
    frame.to_parquet(tmp_path / "in.parquet")
    build(tmp_path / "in.parquet", out, format="parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(next(out.glob("train-*"))).sort_index(), frame)


def test_categories_that_outgrow_their_index_get_a_wider_one(tmp_path, out):
    narrow = pa.dictionary(pa.int8(), pa.string())
    for n in range(2):
        texts = pa.array([f"{n}-{i}" for i in range(100)], narrow)
        write_parquet(tmp_path / f"in/{n}.parquet", {"c": texts})
    build(tmp_path / "in", out, format="parquet")
    assert len(set(read_table(out)["c"].to_pylist())) == 200


@pytest.mark.parametrize(
    ("unit", "ticks"), [("ns", 1_234_567_891), ("us", 253_402_214_400 * 10**6)]
)
def test_int96_keeps_its_nanoseconds_or_its_far_years(tmp_path, out, unit, ticks):
    table = pa.table({"at": pa.array([[ticks, None], [0]], pa.list_(pa.timestamp(unit)))})
    write_parquet(tmp_path / "in", table, use_deprecated_int96_timestamps=True, store_schema=False)
    build(tmp_path / "in", out, format="parquet", no_shuffle=True)
    assert read_table(out) == table


def test_views_stay_views_where_arrow_could_not_write_them():
    schema = RowSchema(pa.schema({"s": pa.list_(pa.struct({"x": pa.string_view()}))}))
    rows = pa.array([{"s": [{"x": "a"}, None]}] * 3000, schema.row_type)
    batches = [(np.array([0]), np.array([len(rows)]))]
    writer.write_parquet([rows], batches, schema, "none", file := io.BytesIO())
    assert pq.read_table(file) == schema.table(rows)


@pytest.mark.slow
def test_a_null_object_is_not_an_empty_one(tmp_path, out):
    rows = [{"s": {}}, {"s": None}] * 60 + [{"s": {"x": 1}}]
    build(write_json(tmp_path / "in.jsonl", rows), out, TINY, format="parquet", no_shuffle=True)
    assert read_table(out)["s"].to_pylist() == ["{}", None] * 60 + ['{"x":1}']


def two_files(folder, first, second):
    return [
        write_parquet(folder / name, x) for name, x in (("a.parquet", first), ("b.parquet", second))
    ]


def test_schemas_are_united_where_nothing_is_lost(tmp_path, out):
    first = {
        "n": pa.array([1], pa.int8()),
        "s": [{"x": 1}],
        "t": [None],
        "u": pa.array([uuid.UUID(int=1).bytes], pa.uuid()),
    }
    second = {"s": [{"y": "b", "x": 0.5}], "n": [2**40], "t": [["z"]]}
    manifest = build(two_files(tmp_path, first, second), out, format="parquet", no_shuffle=True)
    assert sorted(read_rows(out), key=lambda row: row["n"]) == [
        {"n": 1, "s": {"x": 1.0, "y": None}, "t": None, "u": uuid.UUID(int=1)},
        {"n": 2**40, "s": {"x": 0.5, "y": "b"}, "t": ["z"], "u": None},
    ]
    assert "'u' is in" in manifest["warnings"][0]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1], ["one"]),
        ([0.5], [2**53 + 1]),
        ([-1], pa.array([2**63], pa.uint64())),
        ([decimal.Decimal("0.1")], [0.1]),
        (pa.array([1], pa.timestamp("us", "UTC")), pa.array([1], pa.timestamp("us"))),
        ([{"a": 1}], [1]),
        ([[[1]]], [[1]]),
    ],
)
def test_other_schemas_are_refused_with_the_column_and_both_files(tmp_path, out, first, second):
    files = two_files(tmp_path, {"c": first}, {"c": second})
    with pytest.raises(DataError, match=r"'c' has .* in .*a\.parquet, but .* in .*b\.parquet"):
        build(files, out, format="parquet")
    assert not list(out.glob("*"))


def test_types_settles_a_conflict_and_columns_selects(tmp_path, out):
    first, second = {"s": [{"c": 1, "d": 2}], "e": [1]}, {"s": [{"c": "x", "d": 3}], "e": ["?"]}
    two_files(tmp_path / "in", first, second)
    build(tmp_path / "in", out, format="parquet", types="s/c=text", columns="s/c", no_shuffle=True)
    assert read_rows(out) == [{"s": {"c": "1"}}, {"s": {"c": "x"}}]


def test_a_null_that_pyarrow_could_not_read_back_is_refused_and_the_advice_works(tmp_path, out):
    vectors = pa.array([[0.5, 1.0]], pa.list_(pa.float32(), 2))
    two_files(tmp_path / "in", {"n": [1], "v": vectors}, {"n": [2]})
    with pytest.raises(
        DataError, match=r"b\.parquet, row 1: the column 'v' has a null.*\n.*--types"
    ):
        build(tmp_path / "in", out, format="parquet")
    build(tmp_path / "in", out, format="parquet", types="v=float", no_shuffle=True)
    assert read_rows(out) == [{"n": 1, "v": [0.5, 1.0]}, {"n": 2, "v": None}]


def test_labels_with_other_names_are_refused(tmp_path, out):
    def labelled(*names):
        features = {"label": {"_type": "ClassLabel", "names": names}}
        return pa.table(
            {"label": [0]}, metadata={"huggingface": json.dumps({"info": {"features": features}})}
        )

    with pytest.raises(DataError, match="'label' has other names"):
        build(
            two_files(tmp_path, labelled("cat", "dog"), labelled("dog", "cat")),
            out,
            format="parquet",
        )


def test_partitions_become_columns(tmp_path, out):
    for year, land in ((2023, "no"), (2024, "7")):
        write_parquet(tmp_path / f"in/year={year}/land={land}/0.parquet", {"x": [0.1]})
    build(
        tmp_path / "in",
        out,
        format="parquet",
        class_by="year",
        no_shuffle=True,
        order="round-robin",
    )
    assert read_rows(out) == [
        {"x": 0.1, "year": 2023, "land": "no"},
        {"x": 0.1, "year": 2024, "land": "7"},
    ]


@pytest.mark.slow
def test_json_keeps_its_nesting_and_its_digits(tmp_path, out):
    rows = [{"n": 1, "chat": [{"role": "user", "ids": [[1], []]}]}, {"n": 0.1 + 0.2, "chat": None}]
    build(
        write_json(tmp_path / "in.jsonl", rows * 30), out, TINY, format="parquet", no_shuffle=True
    )
    assert read_rows(out) == rows * 30


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, TINY])
def test_a_key_of_two_types_is_refused_and_the_advice_works(tmp_path, out, budget):
    rows = [{"id": 1}] * 30 + [{"id": "x"}]
    source = write_json(tmp_path / "in.jsonl", rows)
    with pytest.raises(
        DataError,
        match=r"'id' has int64 in .*, but string in .*line 31.\n.*--types.*--format jsonl",
    ):
        build(source, out, budget, format="parquet")
    build(source, out, budget, format="parquet", types="id=text", no_shuffle=True)
    assert [row["id"] for row in read_rows(out)] == ["1"] * 30 + ["x"]


def test_csv_has_float64_in_its_own_column_order(tmp_path, out):
    (tmp_path / "in.csv").write_text("z,a,m\n1,0.123456789012,x\nNA,2,\n")
    manifest = build(tmp_path / "in.csv", out, format="parquet", no_shuffle=True)
    wanted = pa.table({"z": [1, None], "a": [0.123456789012, 2.0], "m": ["x", None]})
    assert (read_table(out), manifest["warnings"]) == (wanted, [])


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, TINY])
def test_bad_rows_are_named_and_can_be_set_aside(tmp_path, out, budget):
    source = write_parquet(tmp_path / "in.parquet", {"c": ["a", None, "b"], "n": ["1", "2", "x"]})
    options = {"format": "parquet", "class_by": "c", "types": "n=int"}
    with pytest.raises(DataError, match=r"in\.parquet, row 2: the feature 'c' is empty"):
        build(source, out, budget, **options)
    assert build(source, out, budget, max_bad_records=2, **options)["inputs"]["rejected"] == 2
    assert read_rows(out) == [{"c": "a", "n": 1}]
    assert "row 3" in (out / "_rejects.jsonl").read_text()


def test_a_feature_becomes_a_column(tmp_path, out):
    records = [example(n=1, xs=[0.5, 2.0], raw=b"\xff", word="é"), example(n=2, xs=[1.0], raw=b"")]
    build(write_records(tmp_path / "in", records), out, format="parquet", no_shuffle=True)
    assert read_rows(out) == [
        {"n": 1, "raw": b"\xff", "word": "é", "xs": [0.5, 2.0]},
        {"n": 2, "raw": b"", "word": None, "xs": [1.0]},
    ]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (lambda: [b"\xff"], "no tf.train.Example"),
        (lambda: [example(n=1), example(n="a")], "'n' is bytes and int64"),
    ],
)
def test_records_that_would_lose_something_are_refused(tmp_path, out, records, message):
    with pytest.raises(DataError, match=message):
        build(write_records(tmp_path / "in", records()), out, format="parquet")


@pytest.mark.slow
@pytest.mark.parametrize("through_tfds", [False, True])
def test_datasets_shows_images_and_label_names(tmp_path, out, through_tfds):
    import datasets

    source = write_files(
        tmp_path / "in", {f"{x}/{n}.png": picture() for x in ("cat", "dog") for n in range(3)}
    )
    if through_tfds:
        build(source, tmp_path / "tfds", format="tfds")
        source = tmp_path / "tfds/dataset/1.0.0"
    build(source, out, format="parquet", batch_size=2)
    loaded = datasets.load_dataset(str(out), split="train", cache_dir=str(tmp_path / "cache"))
    for row in loaded:
        assert row["image"].format == "PNG"
        assert row["path"].startswith(loaded.features["label"].int2str(row["label"]))
    assert next(iter(preshuffle.load(out))).features["image"].tolist() == [picture()] * 2
    with pytest.raises(DataError, match="'image/bytes' has the type binary, which JSON cannot"):
        build(source, tmp_path / "json", format="jsonl")
