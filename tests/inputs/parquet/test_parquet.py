import contextlib
import datetime
import decimal
import re
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from preshuffle import DataError, Options
from preshuffle.inputs.base import ReadMode
from preshuffle.inputs.parquet.input import ParquetInput
from preshuffle.options import ReadOptions
from preshuffle.options.memory import Budget
from preshuffle.options.source import Source
from preshuffle.sources.files import Span, files_of
from tests.quick_read import ROOMY, read, read_within, save

NOON = datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.UTC)
MICROSECONDS = 1_706_702_400_000_000


@pytest.fixture
def load(tmp_path):
    def read_columns(columns, /, **options):
        pq.write_table(pa.table(columns), tmp_path / "in.parquet", row_group_size=7)
        return read(tmp_path / "in.parquet", **options)

    return read_columns


@pytest.mark.parametrize(
    ("value", "type_", "kind", "expected"),
    [
        (True, pa.bool_(), "int64", 1),
        (-3, pa.int8(), "int64", -3),
        (2**63 - 1, pa.uint64(), "int64", 2**63 - 1),
        (0.5, pa.float64(), "float", 0.5),
        (decimal.Decimal("1.25"), pa.decimal128(9, 2), "float", 1.25),
        (decimal.Decimal(12), pa.decimal128(38, 0), "int64", 12),
        ("007", pa.string(), "bytes", "007"),
        ("NA", pa.string(), "bytes", "NA"),
        ("", pa.large_string(), "bytes", ""),
        ("a", pa.dictionary(pa.int8(), pa.string()), "bytes", "a"),
        (b"ab", pa.binary(2), "bytes", "ab"),
        (b"0123456789abcdef", pa.uuid(), "bytes", "0123456789abcdef"),
        (NOON, pa.timestamp("ms", "Asia/Tokyo"), "int64", MICROSECONDS),
        (NOON, pa.timestamp("ns"), "int64", MICROSECONDS),
        (NOON.date(), pa.date32(), "int64", MICROSECONDS - 12 * 3600 * 10**6),
        (NOON.time(), pa.time32("ms"), "int64", 12 * 3600 * 10**6),
        (datetime.timedelta(seconds=2), pa.duration("s"), "int64", 2 * 10**6),
        ([1, 2], pa.list_(pa.int32()), "int64", [1, 2]),
        (["a", "b"], pa.large_list(pa.string()), "bytes", ["a", "b"]),
        (None, pa.float64(), "float", None),
        (None, pa.null(), "none", None),
    ],
    ids=str,
)
def test_each_type(load, value, type_, kind, expected):
    result = load({"x": pa.array([value, None, value], type_)})
    assert (result.kinds["x"], result.column("x")) == (kind, [expected, None, expected])


def test_structs_become_keys(load):
    columns = {"a": [{"b": 1, "c": {"d": "x"}}, None], "l": [[{"w": 1}, {"w": 2}], []]}
    assert load(columns).rows == [
        {"a/b": 1, "a/c/d": "x", "l/w": [1, 2]},
        {"a/b": None, "a/c/d": None, "l/w": None},
    ]
    assert load(columns, columns="a/c").column("a/c/d") == ["x", None]


def test_lists_of_one_size_give_a_fixed_length(load):
    info = load({"x": pa.array([[0.5, 1]] * 3, pa.list_(pa.float32(), 2))}).inputs.schema["x"]
    assert (info.kind, info.min_count, info.max_count) == ("float", 2, 2)


def test_types_override(load):
    whole = pa.array([decimal.Decimal(0), decimal.Decimal(5)], pa.decimal128(20, 10))
    assert load({"d": whole}, types="d=int").column("d") == [0, 5]
    columns = {"t": [NOON], "n": ["12"], "f": [3.0], "i": [7]}
    assert load(columns, types="t=text,n=int,f=int,i=text").rows == [
        {"t": "2024-01-31 12:00:00.000000", "n": 12, "f": 3, "i": "7"}
    ]


def test_what_an_example_cannot_hold_is_refused_by_name(load):
    columns = {
        "id": [1],
        "m": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "g": [[[1]]],
    }
    with pytest.raises(DataError, match=r"'m' of .* has maps, .* nor can it hold 'g'"):
        load(columns)
    assert load(columns, types="m=skip,g=skip").rows == [{"id": 1}]
    with pytest.raises(DataError, match="'u' has an integer beyond int64"):
        load({"u": pa.array([2**63], pa.uint64())})


def test_the_flag_that_a_refusal_offers_can_be_pasted_and_is_enough(load):
    columns = {"id": [1], "the grid": [[[1]]], "$(cost)'s": [[[2]]]}
    with pytest.raises(DataError) as refusal:
        load(columns)
    flag, types = shlex.split(
        re.search(r"JSON text, and (.*) leaves them out", str(refusal.value))[1]
    )
    assert (flag, types) == ("--types", "the grid=skip,$(cost)'s=skip")
    assert load(columns, types=types).rows == [{"id": 1}]


def test_row_groups_are_shared_out_and_rows_keep_their_numbers(tmp_path):
    table = pa.table({"id": range(3000), "c": [None if i == 2900 else "a" for i in range(3000)]})
    pq.write_table(table, tmp_path / "data", row_group_size=100)
    budget = Budget(workers=8, block_bytes=4096)
    with pytest.raises(DataError, match="row 2,901: the feature 'c' is empty"):
        read_within(budget, tmp_path / "data", class_by="c")
    assert read_within(budget, tmp_path / "data").column("id") == list(range(3000))


@pytest.mark.parametrize("nest", [lambda x: x, lambda x: [x], lambda x: {"a": x}])
def test_a_long_text_that_a_dictionary_repeats_does_not_fill_memory(tmp_path, nest):
    path, budget = tmp_path / "in.parquet", Budget(block_bytes=1 << 20)
    pq.write_table(pa.table({"x": [nest(x) for x in ["a"] * 100 + ["x" * 50_000] * 300]}), path)
    (file,) = files_of(Source(path=str(path)))
    blocks = ParquetInput(ReadOptions.of(Options()), budget, ReadMode()).parse(
        Span(file, 0, file.size)
    )
    sizes = [parsed.block.examples.nbytes for parsed in blocks]
    assert sum(sizes) > 15_000_000 and max(sizes) < 2.1 * budget.block_bytes


def test_hive_folders_give_columns(tmp_path):
    table = pa.table({"x": [1, 2, 3], "year": [2023, 2024, None], "city": ["a/b", "007", "é"]})
    pq.write_to_dataset(table, tmp_path / "in", partition_cols=["year", "city"])
    save(tmp_path / "in/_SUCCESS", "")
    assert read(tmp_path / "in").rows == table.to_pylist()


def test_pandas_index_is_no_feature(tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(pa.table({"x": [1], "__index_level_0__": [5]}), tmp_path / "in/0.parquet")
    result = read(tmp_path / "in")
    assert result.rows == [{"x": 1}]


def test_files_that_disagree_are_both_named(tmp_path):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": ["one"]}), tmp_path / "b.parquet")
    with pytest.raises(DataError, match=r"'x' has int64 in .*a.parquet, but string in .*b.parquet"):
        read(tmp_path)


@pytest.mark.parametrize("damage", [lambda x: x[:-20], lambda x: x[:8] + bytes(60) + x[68:]])
def test_a_damaged_file_is_refused(tmp_path, damage):
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"x": range(100)}), path)
    with pytest.raises(DataError, match=r"in\.parquet is not a Parquet file, or is damaged"):
        read(save(path, damage(path.read_bytes())))


def test_a_damaged_byte_neither_crashes_nor_loses_a_row(tmp_path):
    """Some damage to the footer makes Arrow's accessors abort the process."""
    path, random = tmp_path / "in.parquet", np.random.default_rng(0)
    table = pa.table({"x": range(6), "s": list("aabbcc"), "l": [[1.5]] * 6})
    pq.write_table(table, path, row_group_size=3, store_schema=False)
    sound = path.read_bytes()
    for place in range(len(sound) - 1, 0, -5):
        save(path, sound[:place] + bytes([random.integers(8)]) + sound[place + 1 :])
        with contextlib.suppress(DataError):
            assert len(read_within(ROOMY, path).payloads) == 6
