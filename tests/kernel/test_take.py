import decimal

import numpy as np
import pyarrow as pa
import pytest

from preshuffle.kernel.take import Joined

VALUES = {
    pa.null(): lambda n: None,
    pa.bool_(): lambda n: n % 3 == 0,
    pa.int8(): lambda n: n % 100,
    pa.uint16(): lambda n: n,
    pa.float32(): lambda n: n / 4,
    pa.timestamp("ns", "UTC"): lambda n: n * 10**9,
    pa.decimal128(9, 2): lambda n: decimal.Decimal(n) / 100,
    pa.string(): lambda n: str(n) * (n % 20),
    pa.large_binary(): lambda n: bytes([n % 256]) * (n % 70),
    pa.binary(2): lambda n: n.to_bytes(2),
    pa.list_(pa.int32()): lambda n: list(range(n, n + n % 12)),
    pa.large_list(pa.float64()): lambda n: [n] * (n % 6),
    pa.list_(pa.int16()): lambda n: [n, None][: n % 3],
    pa.list_(pa.string()): lambda n: [str(n)] * (n % 3),
    pa.list_(pa.bool_()): lambda n: [n % 2 == 0] * (n % 3),
    pa.list_(pa.list_(pa.int8())): lambda n: [[n % 100] * (n % 4), None, []][: n % 4],
    pa.list_(pa.float32(), 3): lambda n: [n, n / 2, -n],
    pa.list_(pa.string(), 2): lambda n: [str(n), ""],
    pa.large_list(pa.struct({"role": pa.string(), "ids": pa.list_(pa.int32(), 2)})): lambda n: (
        [{"role": "user" * (n % 12), "ids": [n, n + 1]}] * (n % 3)
    ),
    pa.list_(pa.struct({"flag": pa.bool_()})): lambda n: [{"flag": n % 3 == 0}, None],
    pa.struct({"a": pa.struct({"b": pa.null(), "c": pa.list_(pa.int64(), 2)})}): lambda n: {
        "a": {"b": None, "c": [n, -n]}
    },
    pa.map_(pa.string(), pa.int32()): lambda n: [(str(n), n)],
    pa.struct({"a": pa.int32(), "b": pa.string()}): lambda n: {"a": n % 5 or None, "b": str(n)},
}


@pytest.mark.parametrize("kind", VALUES, ids=str)
def test_values_come_as_from_one_array(either_path, kind):
    full = pa.array([VALUES[kind](n) for n in range(300)], kind)
    gaps = pa.array([VALUES[kind](n) if n % 7 else None for n in range(300, 500)], kind)
    for arrays in ([full[3:]], [full[5:90], gaps[:0], gaps[13:], pa.array([], kind), full[299:]]):
        whole = pa.concat_arrays(arrays)
        for count in (0, 1, 401):
            indices = np.random.default_rng(count).integers(len(whole), size=count)
            taken = Joined(arrays).take(indices)
            taken.validate(full=True)
            assert taken.equals(whole.take(indices))


def test_offsets_add_up_at_every_level(either_path):
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(np.arange(200))[4:], 2)[3:]
    texts = pa.array(map(str, range(110)))[15:]
    structs = pa.StructArray.from_arrays([vectors, texts], ["vector", "text"])[5:]
    lists = pa.ListArray.from_arrays(np.arange(0, 91, 2), structs)[5:]
    rows = pa.StructArray.from_arrays([lists, structs[7:47]], ["list", "struct"])
    indices = np.random.default_rng(0).permutation(35)
    assert Joined([rows[2:20], rows[23:]]).take(indices).to_pylist() == [
        rows[2 + n + 3 * (n >= 18)].as_py() for n in indices.tolist()
    ]


def test_lists_without_any_item_need_no_buffers(either_path):
    lists = pa.array([[], None, []], pa.list_(pa.list_(pa.string())))
    assert Joined([lists, lists]).take(np.array([4, 0])).to_pylist() == [None, []]


def test_a_null_list_loses_its_items_since_parquet_would_refuse_them(either_path):
    lists = pa.ListArray.from_arrays([0, 2, 3], [1, 2, 3], mask=pa.array([True, False]))
    assert Joined([lists]).take(np.array([1, 0])).offsets.to_pylist() == [0, 1, 1]


def test_an_index_out_of_bounds_or_another_type_is_an_error():
    with pytest.raises(IndexError):
        Joined([pa.array([1, 2])]).take(np.array([2]))
    with pytest.raises(TypeError):
        Joined([pa.array([1]), pa.array([1], pa.int8())])
