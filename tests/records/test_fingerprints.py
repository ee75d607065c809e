"""The prints of values, behind `--continue-from` and `--dedup-by`."""

import datetime
import json
from decimal import Decimal

import google_crc32c
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preshuffle import kernel
from preshuffle.kernel import frames
from preshuffle.records.fingerprints import of_payloads, of_pieces, of_values
from preshuffle.records.payloads import PayloadKind
from preshuffle.records.rows.hugging_face import FILE
from preshuffle.records.rows.row_schema import unite_types
from preshuffle.records.rows.types import JSON, conform
from preshuffle.records.schema import FeatureInfo

NAN, INF = float("nan"), float("inf")


def pairs(prints):
    assert prints.dtype == np.uint64 and len(prints) == 2
    return list(zip(*prints.tolist(), strict=True))


def as_lines(objects, **style):
    return pa.array([json.dumps(x, **style).encode() + b"\n" for x in objects], pa.large_binary())


def as_rows(**columns):
    return pa.record_batch(columns).to_struct_array()


def of_lines(objects, **style):
    return pairs(of_payloads(as_lines(objects, **style), {}, are_lines=True))


def of_rows(rows, schema=None):
    """Or of records."""
    return pairs(of_payloads(rows, schema or {}, are_lines=False))


def of_records(rows):
    return of_rows(PayloadKind().from_rows(rows))


def of_one(value, kind=None):
    return of_rows(as_rows(x=pa.array([value], kind)))[0]


def by_names(examples, *names, are_lines=False, like_records=False):
    prints, present = of_values(examples, names, {}, are_lines=are_lines, like_records=like_records)
    return pairs(prints), present.tolist()


def assert_distinct(prints):
    for lane in zip(*prints, strict=True):
        assert len(set(lane)) == len(prints)


def test_the_prints_never_change(either_path):
    one = {"id": -7, "text": "é" * 9, "score": 0.5, "tokens": [1, 2], "meta": {"ok": True}}
    rows = pa.array([one])
    rare = as_rows(
        a=pa.array([2**64 - 1], pa.uint64()),
        b=[[[NAN, None], []]],
        c=pa.array([1001], pa.timestamp("ns")),
        d=[Decimal("0.12345678901234567890")],
        e=pa.array([json.dumps([10**30, {"\ud800": ""}])]).cast(JSON),
        f=pa.array([2**62], pa.duration("s")),
    )
    assert of_lines([one]) == of_rows(rows) == of_records(rows)
    found = of_rows(rows) + of_rows(rare) + by_names(rows, "@content")[0]
    found += of_rows(frames.frame(pa.array([b"\xff no Example"], pa.large_binary())))
    assert [f"{a:016x}{b:016x}" for a, b in found] == [
        "f6e356586f2a7f1be24145f3aff9f19e",
        "1bcf1b2686d5fc620881a7d7246a053c",
        "ea6c3aeea233ade139fd1256e7ce29dd",
        "3442cb8156e8af4d6e49bdcba794c2b9",
    ]


_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NOON = datetime.datetime(1969, 7, 20, 12)
# The values of a group are equal, and differ from those of any other.
_GROUPS = [
    [(7, x) for x in [*_INTEGERS, "float32", "float64", pa.decimal128(5, 2), pa.decimal256(50, 20)]]
    + [(np.float16(7), "float16"), ([7], None), ("7.0", JSON)],
    [(-7, "int8"), (-7.0, None), (-7, pa.decimal128(30))],
    [(0, None), (-0.0, None), (False, None), (0, pa.decimal128(30, 10))],
    [(NAN, "float32"), (-NAN, None), (np.uint64(2**64 - 1).view("f8"), None), ("NaN", JSON)],
    [(0.1, "float32"), (float(np.float32(0.1)), None)],
    [(0.1, None), (Decimal("0.1"), None), (Decimal("0.1"), pa.decimal128(38, 30))],
    [(Decimal("0.10000000000000000001"), x) for x in (None, pa.decimal128(38, 30))],
    [(2**63, "uint64"), (2.0**63, "float32"), (2**63, pa.decimal128(25, 2)), (str(2**63), JSON)],
    [(-(2**63), None), (-(2.0**63), None)],
    [(2.0**64, None), (str(2**64), JSON)],
    [(2**53, None), (2.0**53, None)],
    [(2**53 + 1, None), (2**53 + 1, pa.decimal128(20))],
    [("7", x) for x in ("string", "large_string", "string_view", "binary", pa.binary(1))]
    + [("7", pa.dictionary(pa.int8(), pa.string())), (' "\\u0037"', JSON)],
    [
        ([1, 2], x)
        for x in (pa.list_(pa.int8()), pa.large_list(pa.float32()), pa.list_(pa.int64(), 2))
    ]
    + [("[1, 2.0]", JSON)],
    [(_NOON, pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")],
    [(datetime.date(2000, 1, 1), x) for x in ("date32", "date64")],
    [(datetime.timedelta(seconds=3), pa.duration(unit)) for unit in ("s", "ms", "us", "ns")],
    [(None, None), (None, "string"), ([], None), ({"a": None}, None), ("null", JSON)],
    [
        ({"a": 1, "b": "c"}, None),
        ({"b": "c", "z": None, "a": [1]}, None),
        ('{"b":"c","a":1}', JSON),
    ],
    [({"a": 1, "b": 2}, None), ([("b", 2), ("a", 1)], pa.map_(pa.string(), pa.int8()))],
    [([{"a": 1}, {"a": 2}], None), ([{"a": 1, "b": None}, {"a": 2}], None), ({"a": [1, 2]}, None)],
    *(
        [(x, None)]
        for x in ["", "NA", "007", "7\0", "7" + "\0" * 7, "7" + "\0" * 8, "\0", INF, -INF]
    ),
    *([(x, None)] for x in [np.nextafter(0.1, 1), 5e-324, 1, -1, -(2.0**64), 1.5, 0.5, -0.5]),
    *([(x, None)] for x in [[2, 1], [[1], [2, 3]], [[1, 2], [3]], [[1, 2]], [None, 1], [1, None]]),
    *(
        [(x, None)]
        for x in [[None, None], [[], [1]], [None, [1]], [[1], []], [1, 2, 0], [[1], [2]]]
    ),
    *(
        [(x, None)]
        for x in [["ab", "c"], ["a", "bc"], {"a": "ab", "b": "c"}, {"a": "a", "b": "bc"}]
    ),
    *([(x, None)] for x in [{"a": 2, "b": 1}, [{"a": 1}, {"b": 2}], [{"b": 2}, {"a": 1}]]),
    *([(x, pa.timestamp("ns"))] for x in (5001, 5002, -5001)),
    *([(x, pa.timestamp("s"))] for x in (2**62, 2**62 + 1)),
    *([(x, JSON)] for x in (str(2**64 + 1), str(2**64 + 2), str(-(2**63) - 1), '"\\ud800"')),
    [(2**64 - 1, "uint64"), (str(2**64 - 1), JSON)],
    [([(1, 2)], pa.map_(pa.int8(), pa.int8()))],
]


def test_equal_values_are_equal_in_any_type_and_all_others_differ(either_path):
    def array(value, kind):
        return pa.array([value]).cast(JSON) if kind is JSON else pa.array([value], kind)

    found = [{of_rows(as_rows(x=array(*each)))[0] for each in group} for group in _GROUPS]
    assert [group for group, prints in zip(_GROUPS, found, strict=True) if len(prints) > 1] == []
    assert_distinct([prints.pop() for prints in found])


def test_texts_with_one_crc_differ():
    texts = [x + google_crc32c.value(x).to_bytes(4, "little") for x in (b"same", b"size")]
    assert len(set(map(google_crc32c.value, texts))) == 1
    assert_distinct(of_rows(as_rows(x=texts)))


def test_the_lanes_are_well_mixed_and_independent():
    numbers = np.arange(1 << 14)
    small = pa.FixedSizeListArray.from_arrays((numbers[:, None] >> np.arange(14) & 1).ravel(), 14)
    for column in (numbers, numbers << 49, numbers / 7, pa.array(numbers).cast("string"), small):
        prints = of_payloads(as_rows(x=column), {}, are_lines=False)
        assert_distinct(pairs(prints))
        for lane in (*prints, prints[0] ^ prints[1], prints[0] - prints[1]):
            counts = np.bincount((lane >> 60).astype(int))
            assert 880 < counts.min() <= counts.max() < 1170


@pytest.mark.skipif(kernel.compiled is None, reason="the kernel was not compiled")
def test_the_kernel_agrees_with_its_twin(monkeypatch):
    random = np.random.default_rng(0)
    bits = random.integers(0, 2**64, 4000, np.uint64)
    near = np.ldexp(random.integers(-9, 9, 4000), random.integers(-3, 66, 4000))
    arrays = [
        bits.view(x)[:4000]
        for x in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
    ]
    texts = [random.bytes(n % 150) for n in range(4000)]
    bounds = np.sort(random.integers(0, 4000, 90))
    columns = list(map(pa.array, [*arrays, near, near.astype("f4"), texts]))
    columns += [pa.LargeListArray.from_arrays(bounds, x) for x in columns]
    compiled = [of_rows(as_rows(x=x[3:])) for x in columns]
    monkeypatch.setattr(kernel, "compiled", None)
    assert [of_rows(as_rows(x=x[3:])) for x in columns] == compiled


_TEXTS = st.text(max_size=20) | st.sampled_from(["7", "NA", "null"])
_OBJECTS = st.fixed_dictionaries(
    {
        "id": st.integers(-(2**63), 2**63 - 1),
        "text": st.none() | _TEXTS,
        "score": st.none() | st.floats(allow_nan=False, allow_infinity=False, width=32),
        "tokens": st.none() | st.lists(st.integers(0, 9), max_size=3),
        "turns": st.lists(st.fixed_dictionaries({"ok": st.booleans(), "say": _TEXTS}), max_size=2),
        "meta": st.none() | st.fixed_dictionaries({"tags": st.lists(_TEXTS, max_size=2)}),
    }
)


@settings(max_examples=25)
@given(st.lists(_OBJECTS, min_size=1, max_size=5))
def test_a_print_is_the_same_in_every_form_and_among_any_neighbours(objects):
    rows, alone = pa.array(objects), [of_rows(pa.array([one]))[0] for one in objects]
    assert of_lines(objects) == of_rows(rows) == of_records(rows) == alone
    assert of_lines(objects, sort_keys=True, ensure_ascii=False, separators=",:") == alone
    assert of_rows(rows[1:]) == of_rows(PayloadKind().from_rows(rows)[1:]) == alone[1:]
    for names in (["@content"], ["turns/say", "meta"], ["tokens"]):
        assert by_names(rows, *names) == by_names(as_lines(objects), *names, are_lines=True)
        assert (
            by_names(rows, *names, like_records=True)
            == by_names(as_lines(objects), *names, are_lines=True, like_records=True)
            == by_names(PayloadKind().from_rows(rows), *names, like_records=True)
        )


def test_values_that_differ_in_anything_are_kept_apart():
    random = np.random.default_rng(0)

    def value(depth):
        sort, size = random.integers(3 if depth else 1), random.integers(3)
        if sort == 1:
            return [value(depth - 1) for _ in range(size)]
        if sort == 2:
            items = (
                (["a", "b", "a/b", ""][random.integers(4)], value(depth - 1)) for _ in range(size)
            )
            return {key: x for key, x in items if x is not None}
        return [None, 0, 1, True, False, 0.5, "", "1"][random.integers(8)]

    texts = sorted({json.dumps(value(4), sort_keys=True) for _ in range(4000)})
    objects = [{"x": json.loads(text)} for text in texts]
    prints, _ = by_names(as_lines(objects), "x", are_lines=True)
    assert len(prints) > 1000
    assert_distinct(prints)
    assert by_names(as_rows(x=pa.array(texts).cast(JSON)), "@content")[0] == prints


@pytest.mark.parametrize(
    ("old", "added"),
    [
        ([True, None], [2.5]),
        ([1, None], [[2, 3]]),
        ([1, None], [Decimal("0.25")]),
        (["a"], [b"\xff"]),
        ([{"a": 1}, {"a": None}], [[{"a": [2, 3], "b": "c"}]]),
        ([[{"a": 1}, {"a": None}, None], []], [[{"a": [2.5], "b": [{"c": 1}]}]]),
        ([[[1], [], None]], [[[0.5]]]),
    ],
)
def test_added_data_changes_no_print(old, added):
    old, added = as_rows(x=old), as_rows(x=added, new=[1])
    assert of_rows(conform(old, unite_types(old.type, added.type))) == of_rows(old)


def test_records_of_any_content():
    sequences = [b"\n\0\x12\2\n\0", b"\n\0\x12\4\n\2\n\0"]
    others = frames.frame(pa.array([b"\xff", b"\xff\0", *sequences], pa.large_binary()))
    examples = [PayloadKind().from_rows(as_rows(x=[x])) for x in (1, 0.5, "1", -1)]
    records = pa.concat_arrays([*examples[:2], others, *examples[2:]])
    assert_distinct(prints := of_rows(records))
    assert prints == [of_rows(records[n : n + 1])[0] for n in range(len(records))]
    assert by_names(records, "x", like_records=True)[1] == [[True] * 2 + [False] * 4 + [True] * 2]
    unsigned = {"x": FeatureInfo("int64", 1, 1, role="unsigned")}
    assert of_rows(examples[3], unsigned) == [of_one(2**64 - 1, pa.uint64())]


def test_the_path_of_an_image_counts_only_where_nothing_else_tells_which_it_is():
    def images(data):
        files = [{"bytes": data, "path": path} for path in "ab"]
        return as_rows(image=pa.array(files, FILE), path=["a", "b"])

    rows = images(b"\x89PNG and so on")
    assert len({*of_rows(rows), *of_records(rows)}) == 1
    assert len(set(pairs(of_pieces(rows, {}, PayloadKind())))) == 1
    assert len(set(by_names(rows, "@content")[0])) == len(set(by_names(rows, "image")[0])) == 1
    assert_distinct(by_names(rows, "path")[0] + by_names(rows, "image/path")[0])
    assert_distinct(by_names(images(None), "image")[0])
    assert_distinct(of_rows(as_rows(image=["BMW", "BMW"], path=["a", "b"])))


def test_only_the_named_features_count():
    objects = [{"a": {"b": 1, "c": 2}, "d": 3}, {"a/b": 1, "d": 4}, {"a": {"c": 2}}, {"ab": 1}]
    for examples in (as_lines(objects), pa.array(objects)):
        are_lines = examples.type == pa.large_binary()
        (first, second, *_), present = by_names(examples, "a/b", are_lines=are_lines)
        assert first == second and present == [[True, True, False, False]]
        prints, present = by_names(examples, "a", "d", are_lines=are_lines)
        assert_distinct(prints)
        assert present == [[True, True, True, False], [True, True, False, False]]
    elements = pa.array([{"@element": e, "x": x} for e, x in [(b"a", 1), (b"b", 1), (b"a", 2)]])
    first, second, third = by_names(elements, "@content")[0]
    assert first == second != third


def test_lists_that_are_walked_in_parts():
    lengths = np.array([100_000, 0, 1, 200_000, 3, 50_000])
    items = np.arange(lengths.sum()) % 3 == 0
    for values in (pa.array(items), pa.array(items, mask=np.arange(len(items)) == 9)):
        rows = as_rows(x=pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), values))
        assert of_rows(rows) == [of_rows(rows[n : n + 1])[0] for n in range(len(rows))]


def test_no_examples_and_very_deep_ones():
    assert of_lines([]) == of_rows(as_rows(x=[1])[:0]) == of_rows(as_lines([])) == []
    deep = [b'{"a":%b%d%b}\n' % (b"[" * 400, n, b"]" * 400) for n in (1, 2)]
    assert_distinct(pairs(of_payloads(pa.array(deep, pa.large_binary()), {}, are_lines=True)))
