"""How the elements of a PCollection become rows, classes and keys. No runner takes part."""

import dataclasses
import datetime as dt
import enum
import hashlib
import uuid
from collections import namedtuple
from decimal import Decimal

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.utils.timestamp import Timestamp
from hypothesis import given, settings
from hypothesis import strategies as st

from preshuffle import DataError, Options
from preshuffle.formats.defects import Defect
from preshuffle.inputs.elements import collecting
from preshuffle.inputs.elements.keys import class_name, sort_key
from preshuffle.kernel import frames
from preshuffle.options.memory import Budget
from preshuffle.options.source import Source
from preshuffle.reading.elements import ElementCounts, ElementReader
from preshuffle.records.block import Block
from preshuffle.transforms._runtime.step import setup_of
from tests.support import example

NOON = dt.datetime(2026, 3, 1, 12, 0, 0, 123456)
PARIS = dt.timezone(dt.timedelta(hours=1))
Point = namedtuple("Point", "x y")


@dataclasses.dataclass
class Tag:
    name: str


def read(elements, block_rows=1000, declared=None, ordered=False, **options):
    """The payloads in their order, and the manifest's `inputs`."""
    setup = setup_of(Options(**options), Budget(block_rows=block_rows))
    named = dataclasses.replace(setup.options, input=(Source(path="", name="examples"),))
    reader, numbers = ElementReader(dataclasses.replace(setup, options=named)), iter(range(1 << 30))
    order_by = (lambda _: next(numbers)) if ordered else None
    collector = reader.collector(0, declared or pa.null(), None, order_by)
    blocks = [block for element in elements for block in collector.add(element)]
    blocks += collector.take()
    settled = reader.settle((found for block in blocks for found in reader.survey(block)), None)
    parcels = [rows for block in blocks for rows in reader.to_sort(block, settled)]
    results = list(reader.read_bucket(0, parcels, settled))
    inputs = reader.account([x for x in results if isinstance(x, ElementCounts)], settled)
    payloads = [x.examples["payload"] for x in results if isinstance(x, Block)]
    return pa.concat_arrays(payloads), inputs


def table_of(elements, **more):
    """The same whether the elements come together, or one by one in the opposite order."""
    rows, inputs = read(elements, ordered=True, format="parquet", **more)
    alone, theirs = read(elements[::-1], 1, ordered=True, format="parquet", **more)
    assert theirs.row_schema == inputs.row_schema
    assert alone[::-1].equals(rows)
    return inputs.rows.table(rows)


def records_of(elements, **more):
    return frames.payloads(read(elements, **more)[0]).to_pylist()


@pytest.mark.parametrize(
    ("values", "kind", "wanted"),
    [
        ([1.7e9 + 0.25, None], pa.float64(), None),
        ([True, False], pa.bool_(), None),
        ([b"text", bytearray(b"\xff")], pa.binary(), None),
        (["NA", ""], pa.string(), None),
        ([1, 2.5], pa.float64(), None),
        ([1, (1 << 64) - 1], pa.uint64(), None),
        ([np.float32(0.5), None], pa.float32(), None),
        ([np.uint8(7), np.int8(-1)], pa.int16(), None),
        ([Decimal("12345.6"), Decimal("0.001")], pa.decimal128(8, 3), None),
        ([NOON, None], pa.timestamp("us"), None),
        ([NOON.replace(tzinfo=x) for x in (PARIS, dt.UTC)], pa.timestamp("us", "UTC"), None),
        ([pd.Timestamp(1), NOON, pd.NaT], pa.timestamp("ns"), [pd.Timestamp(1), NOON, None]),
        ([np.datetime64(1, "ns")], pa.timestamp("ns"), [pd.Timestamp(1)]),
        ([Timestamp(1.5)], pa.timestamp("us", "UTC"), [dt.datetime.fromtimestamp(1.5, dt.UTC)]),
        ([NOON.date()], pa.date32(), None),
        ([NOON.time()], pa.time64("us"), None),
        ([dt.timedelta(1, 2, 3)], pa.duration("us"), None),
        ([uuid.UUID(int=1)], pa.string(), [str(uuid.UUID(int=1))]),
        ([[1, None], [], None, (2,)], pa.list_(pa.int64()), [[1, None], [], None, [2]]),
        ([[[1], [2, 3]]], pa.list_(pa.list_(pa.int64())), None),
        ([[{"b": 1, "a": NOON}], []], pa.list_(pa.struct({"b": "i8", "a": "timestamp[us]"})), None),
        ([Point(1, "a"), beam.Row(x=2, y="b")], pa.struct({"x": "i8", "y": "str"}),
         [{"x": 1, "y": "a"}, {"x": 2, "y": "b"}]),
        ([Tag("a")], pa.struct({"name": "str"}), [{"name": "a"}]),
        ([{"b": 1}, {"a": 2}], pa.struct({"a": "i8", "b": "i8"}),
         [{"a": None, "b": 1}, {"a": 2, "b": None}]),
        ([np.arange(2, dtype=">i2"), np.arange(3, dtype="i2")], pa.list_(pa.int16()),
         [[0, 1], [0, 1, 2]]),
        ([np.arange(6, dtype="f4").reshape(3, 2).T] * 2, pa.list_(pa.list_(pa.float32(), 3), 2),
         [[[0, 2, 4], [1, 3, 5]]] * 2),
        ([np.eye(2, dtype=bool), None], pa.list_(pa.list_(pa.bool_())),
         [[[True, False], [False, True]], None]),
        ([np.ones((1, 2)), np.ones((2, 1)), np.ones((2, 0))], pa.list_(pa.list_(pa.float64())),
         [[[1, 1]], [[1], [1]], [[], []]]),
        ([np.array([1]), np.array([])], pa.list_(pa.int64()), [[1], []]),
        ([[np.float32(1)], pd.NA], pa.list_(pa.float32()), [[1], None]),
        ([np.array([b"a\0b", b"c"])], pa.list_(pa.binary()), [[b"a\0b", b"c"]]),
        ([np.ma.array([1, 2], mask=[0, 1])], pa.list_(pa.int64()), [[1, None]]),
    ],
    ids=lambda value: str(value) if isinstance(value, pa.DataType) else "",
)  # fmt: skip
def test_a_value_keeps_its_type(values, kind, wanted):
    column = table_of([{"x": value} for value in values])["x"]
    assert column.type == kind
    assert column.to_pylist() == (wanted or values)


def test_columns_keep_the_order_that_all_elements_agree_on():
    assert table_of([{"b": 1, "a": 2}] * 2).column_names == ["b", "a"]
    assert table_of([{"b": 1, "a": 2}, {"c": 1, "a": 2}]).column_names == ["a", "b", "c"]


def test_an_element_may_be_changed_once_it_has_been_passed_on():
    def reused():
        element = {"list": [0], "inner": {"array": np.zeros(1)}}
        for number in range(3):
            element["list"][0] = element["inner"]["array"][0] = number
            yield element

    rows, _ = read(reused(), ordered=True, format="parquet")
    assert rows.to_pylist() == [{"list": [n], "inner": {"array": [n]}} for n in range(3)]


def test_elements_that_differ_only_in_what_an_example_loses_stay_apart():
    elements = [
        {"x": 1 + n * 2**-50, "lists": lists} for n in (0, 1) for lists in ([[1], []], [[], [1]])
    ]
    rows, _ = read(elements * 2, format="parquet")
    assert sorted(map(repr, rows.to_pylist())) == sorted(map(repr, elements * 2))
    assert read(elements[::-1] * 2, 1, format="parquet")[0].equals(rows)


def test_a_declared_schema_decides_the_types():
    declared = pa.struct(
        {
            "small": pa.int16(),
            "real": pa.float32(),
            "absent": pa.list_(pa.string()),
            "counts": pa.map_(pa.int32(), pa.float64()),
            "open": pa.null(),
        }
    )
    element = {"small": 1, "real": 2, "absent": None, "counts": {3: 4}, "open": NOON}
    table = table_of(
        [element, element | {"counts": {}}, element | {"counts": [(5, 6)]}], declared=declared
    )
    assert table.schema.types == [*(x.type for x in list(declared)[:4]), pa.timestamp("us")]
    assert table["counts"].to_pylist() == [[(3, 4.0)], [], [(5, 6.0)]]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("i1", 300),
        ("i8", 0.5),
        ("bool", 2),
        ("i8", [1]),
        ("i8", "5"),
        ("str", 5),
        ("f4", 1e300),
        ("f4", 1e-60),
    ],
)
def test_a_value_that_its_declared_type_would_change_is_refused(kind, value):
    with pytest.raises(DataError, match="'x' has a value that its declared type"):
        read([{"x": value}], declared=pa.struct({"x": kind}))


def test_an_arrow_table_is_many_rows():
    table = pa.table(
        {
            "id": pa.array(range(6), pa.int8()),
            "kind": pa.array(list("abcabc")).dictionary_encode(),
            "time": pa.array(range(6), pa.timestamp("ms", "Europe/Paris")),
        }
    )
    rows, inputs = read([table[:2], table[2:].to_batches()[0], table[:0]], 3, format="parquet")
    assert inputs.rows.arrow == table.schema
    assert sorted(rows.to_pylist(), key=lambda row: row["id"]) == table.to_pylist()
    assert read([table], format="parquet")[0].equals(rows)


@pytest.mark.parametrize(
    ("element", "features"),
    [
        ({"b": "é", "a": b"\xff", "c": None}, {"a": b"\xff", "b": "é"}),
        ({"a": True, "b": np.uint8(7), "c": -(1 << 63)}, {"a": 1, "b": 7, "c": -(1 << 63)}),
        ({"a": [1, 2.5], "b": (np.float32(1), np.inf)}, {"a": [1.0, 2.5], "b": [1.0, np.inf]}),
        ({"a": np.eye(2, dtype=int), "b": np.array([["x"]])}, {"a": [1, 0, 0, 1], "b": "x"}),
        ({"image": {"size": {"w": 3}}, "tags": []}, {"image/size/w": 3, "tags": []}),
        ({"ids": np.array([]), "id": 1}, {"ids": [], "id": 1}),
        ({"turns": [{"n": 1}, {"n": 2}], "at": NOON}, {"turns/n": [1, 2], "at": 1772366400123456}),
    ],
)
def test_a_dict_becomes_the_example_that_tensorflow_would_write(element, features, either_path):
    assert records_of([element]) == [example(**features)]


def test_tables_with_other_categories_may_share_a_block():
    frames_ = [
        pd.DataFrame({"x": [f"{n}-{i}" for i in range(100)]}, dtype="category") for n in "ab"
    ]
    rows, _ = read(map(pa.Table.from_pandas, frames_), format="parquet")
    assert sorted(rows.field("x").to_pylist()) == sorted(pd.concat(frames_)["x"])


def test_too_many_different_keys_are_refused(monkeypatch):
    monkeypatch.setattr(collecting, "MAX_KEYS", 5)
    elements = [{"words": {str(n): 1}} for n in range(9)]
    with pytest.raises(DataError, match=r"(?s)more than 5 columns.*NAME=json"):
        read(elements)
    assert len(records_of(elements, types="words=json")) == 9


def test_a_declared_map_is_still_a_feature_for_each_key():
    declared = pa.struct({"m": pa.map_(pa.string(), pa.int64())})
    assert records_of([{"m": {"a": 1}}], declared=declared) == [example(**{"m/a": 1})]


def _some(values):
    arrays = st.lists(values, max_size=2).map(lambda items: np.array([items, items], object))
    return st.none() | values | st.lists(values, max_size=3) | arrays


_INT64 = st.integers(-(1 << 63), (1 << 63) - 1)
_FIELDS = {
    "id": _some(_INT64),
    "ids": _some(st.floats(0, 9, width=32).map(lambda x: x + 0.5)),
    "I": _some(st.text(max_size=2) | st.binary(max_size=2)),
    "é": st.fixed_dictionaries({}, optional={"a": _some(_INT64)}),
}


@settings(max_examples=40)
@given(
    st.lists(st.fixed_dictionaries({"i": _INT64}, optional=_FIELDS), min_size=1, max_size=6),
    st.integers(1, 3),
)
def test_dicts_have_the_bytes_of_protobuf_in_the_order_of_their_hashes(elements, block_rows):
    def serialized(element):
        flat = {**element, "é/a": element.get("é", {}).get("a"), "é": None}
        flat = {k: v.ravel().tolist() if isinstance(v, np.ndarray) else v for k, v in flat.items()}
        return example(**{name: value for name, value in flat.items() if value is not None})

    payloads = list(map(serialized, elements))
    wanted = sorted(payloads, key=lambda payload: hashlib.sha256(b"s\0\0" + payload).digest())
    assert records_of(elements, block_rows=block_rows) == wanted
    assert records_of([*elements[1:], payloads[0]], block_rows=block_rows) == wanted


@pytest.mark.parametrize(
    ("values", "message", "cure"),
    [
        ([1.7e9 + 1, 1.7e9 + 2], "may hold ids or times", {"types": "x=int"}),
        ([1e300], "would make infinite or 0", {"types": "x=text"}),
        ([1 << 63], "an integer beyond int64", {"types": "x=text"}),
        ([1, "a"], "has (int64|string) .* but (int64|string)", {"types": "x=text"}),
        ([[1, None]], "a missing value within a list", {"format": "parquet"}),
        ([[[1], [2]]], "lists within lists", {"types": "x=json"}),
        (
            [[{"at": NOON, "ids": np.ones(1), "raw": b"a"}]],
            "lists within lists",
            {"types": "x=json"},
        ),
        ([{1, 2}], "no column can hold", {"columns": "id"}),
        ([{"a\0b": 1}], "without NUL", {"types": "x=json"}),
        ([NOON, NOON.replace(tzinfo=PARIS)], "timestamp", {"types": "x=text"}),
        ([{1: 2}], "has the key 1", {"types": "x=skip"}),
    ],
    ids=str,
)
def test_a_value_that_would_change_is_refused_with_a_cure(values, message, cure):
    elements = [{"id": number, "x": value} for number, value in enumerate(values)]
    for block_rows in 1, 9:
        with pytest.raises(DataError, match=message):
            read(elements, block_rows)
    assert len(set(map(str, read(elements, **cure)[0]))) == len(values)


@pytest.mark.parametrize(
    "value", [{1, 2}, 1j, np.ones(1, complex), "\ud800", 1 << 64, dt.time(tzinfo=PARIS)], ids=ascii
)
def test_a_value_that_no_column_holds_makes_a_bad_element(value):
    with pytest.raises(DataError, match=r"(?s)PCollection 'examples': .*--max-bad-records"):
        read([{"a": {"b": value}}], format="parquet")


@pytest.mark.parametrize("element", [{1: 2}, {"a/b": 1, "a": {"b": 2}}, ("a", 1), None])
def test_an_element_without_clear_features_is_refused(element):
    with pytest.raises(DataError):
        read([element])


def test_a_class_is_named_as_its_feature_would_be():
    fruit = enum.Enum("Fruit", {"APPLE": "apple"}, type=str)
    classes = ["é", "é".encode(), np.int64(-3), True, fruit.APPLE]
    assert [class_name(value) for value in classes] == ["é", "é", "-3", "1", "apple"]
    with pytest.raises(Defect, match="class_by gave None"):
        class_name(None)


_INTS, _BYTES = st.integers(-(1 << 63), (1 << 64) - 1), st.lists(st.sampled_from(b"\0\1\xff"))
_KINDS = [_INTS, st.floats(allow_nan=False), st.text(), _BYTES.map(bytes), st.dates()]
_KINDS += [_INTS | st.floats(allow_nan=False) | st.decimals(-(10**18), 10**18, places=9)]
_KINDS += [
    st.timedeltas(),
    _INT64.filter(lambda n: abs(n) < 1 << 62).map(lambda n: np.datetime64(n, "ns")),
]
_KINDS += [st.datetimes(), st.datetimes(timezones=st.sampled_from([dt.UTC, PARIS]))]
_KINDS += [st.tuples(_BYTES.map(bytes), _INTS), st.lists(_BYTES.map(bytes)).map(tuple)]


@given(st.sampled_from(_KINDS).flatmap(lambda kind: st.tuples(kind, kind)))
def test_keys_sort_as_their_values_do_whatever_hash_follows_them(pair):
    low, high = sorted(pair)
    assert sort_key(low) == sort_key(high) or sort_key(low) + b"\xff" * 16 < sort_key(high)
    assert (sort_key(low) == sort_key(high)) == (low == high)
