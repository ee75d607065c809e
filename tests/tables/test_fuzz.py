"""Random input for the parsers that are our own. PRESHUFFLE_FUZZ=N makes N times as much of it."""

import csv
import io
import json
import os
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from preshuffle import DataError, kernel
from preshuffle.kernel.arrays import bounds_of
from preshuffle.kernel.encode import FeatureValues, encode
from preshuffle.kernel.example import KINDS, features_of, values_of
from preshuffle.kernel.text import RowSyntax, count_lines
from preshuffle.tables import cells
from tests.quick_read import CRAMPED, ROOMY, read, read_within, save


def tries(count):
    return settings(max_examples=count * int(os.environ.get("PRESHUFFLE_FUZZ", 1)))


def soup(*pieces, size=30):
    return st.lists(st.sampled_from(pieces), max_size=size).map(b"".join)


def on_both_paths(work):
    with mock.patch.object(kernel, "compiled", None):
        twin = work()
    assert work() == twin
    return twin


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@tries(200)
@given(
    soup(
        b",",
        b'"',
        b'""',
        b"\n",
        b"\r",
        b" ",
        b"\t",
        b"a",
        b"\0",
        b"ab,c,,d-efghijk",
        b"\xac\xa2\x8a",
        b'1,"a,""b",' * 3,
        b"x" * 29,
    ),
    st.builds(
        RowSyntax, st.sampled_from([",", " ", "\t"]), st.sampled_from(['"', ""]), st.booleans()
    )
    | st.just(RowSyntax()),
    st.integers(1, 9),
    st.booleans(),
)
@example(b'"a\n' + b"b\n" * 3000, RowSyntax(",", '"'), 9, True)
def test_the_kernel_splits_rows_like_its_twin(text, syntax, limit, final):
    data = np.frombuffer(text, np.uint8)
    on_both_paths(lambda: [found.tolist() for found in syntax(data, limit, final=final)])


@tries(100)
@given(soup(b"\n", b"\r", b"\r\n", b"a", b"a" * 63, b"\n" * 130))
def test_lines_are_counted_as_python_counts_them(text):
    data = np.frombuffer(text + b"\r", np.uint8)
    count = on_both_paths(lambda: count_lines(data))
    assert count == len((text + b"\r").splitlines())


NUMBERISH = soup(
    *b"0 1 12 234 000 ,234 .234 . , e E + - x 9223372036854775807 9223372036854775808".split(),
    *(b" ", b"\n", b"inf", b"NA"),
    size=7,
)


@tries(40)
@given(st.lists(NUMBERISH, min_size=30, max_size=30), st.sampled_from(["point", "comma"]))
def test_cells_that_are_taken_for_numbers_read_as_python_reads_them(texts, decimal):
    array = pa.array(texts, pa.large_string())
    kinds = np.array(on_both_paths(lambda: cells.classify(array).tolist()), np.uint8)
    marks = (b",", b".") if decimal == "point" else (b".", b",")
    plain = [text.replace(marks[0], b"").replace(marks[1], b".") for text in texts]
    for sorts, to, number in ((cells.INTEGERS, "int64", int), (cells.NUMBERS, "double", float)):
        chosen = cells.among(kinds, sorts[decimal])
        expected = [number(x) if taken else None for x, taken in zip(plain, chosen, strict=True)]
        assert cells.parse(array, chosen, decimal, pa.type_for_alias(to)).to_pylist() == expected


VALUES = {
    "int64": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    "float": (pa.float32(), st.floats(width=32, allow_nan=False)),
    "bytes": (pa.large_binary(), st.binary(max_size=3) | st.just(b"x" * 17_000)),
    "none": (pa.large_binary(), st.binary(max_size=1)),
}


@tries(40)
@given(st.data(), st.integers(1, 4), st.sets(st.text() | st.just("é" * 70), min_size=1, max_size=3))
def test_protobuf_reads_what_the_encoder_wrote(data, count, names):
    features, expected = [], [{} for _ in range(count)]
    for name in sorted(names):
        kind, omit = data.draw(st.sampled_from(list(VALUES))), data.draw(st.booleans())
        type_, value = VALUES[kind]
        lists = [data.draw(st.lists(value, max_size=3)) for _ in range(count)]
        flat = pa.array([None, *(x for some in lists for x in some)], type_)[1:]
        features.append(
            FeatureValues(name, kind, flat, bounds_of(np.array([*map(len, lists)])), omit)
        )
        for row, some in zip(expected, lists, strict=True):
            row |= {name: (kind, [] if kind == "none" else some)} if some or not omit else {}
    payloads = on_both_paths(lambda: [x for part in encode(features, 60) for x in part.to_pylist()])
    assert expected == [
        {k: (KINDS.get(x.WhichOneof("kind"), "none"), values_of(x)) for k, x in found.items()}
        for found in map(features_of, payloads)
    ]


CELL = st.text(',;"\n\r \tx1é\0\ufeff\\', max_size=5)


@tries(40)
@given(
    st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_python_writes_as_csv_comes_back(folder, rows, delimiter, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([("a", "n", "b"), *((a, n, b) for n, (a, b) in enumerate(rows))])
    result = read(save(folder / "in.csv", text.getvalue()), types="a=text,b=text")
    assert result.rows == [
        {"a": a or None, "n": n, "b": b or None} for n, (a, b) in enumerate(rows)
    ]


SPACES = [b"\n", b"\n", b"\n", b"\n", b"\r", b" "]


def outcome(budget, path, options):
    try:
        return read_within(budget, path, max_bad_records=99, **options)
    except DataError:
        return "refused"


@tries(80)
@given(
    st.sampled_from([b"", b"a,b\n", b"a; b\n"]),
    soup(*b', , ; " " "" \\ a b 1 1,5 .5 # NA \xe9 \xc3\xa9 \xef\xbb\xbf \0'.split(), *SPACES),
    st.sampled_from([{}, {"pad": True}, {"header": 2}, {"header": "none"}, {"quote": "backslash"}]),
)  # fmt: skip
@example(b"a,b\n", b",\n\n\n,\xe9", {})
def test_any_csv_is_refused_or_read_alike_in_blocks_of_any_size(folder, header, text, options):
    path = save(folder / "in.csv", header + text)
    assert outcome(ROOMY, path, options) == outcome(CRAMPED, path, options)


KEYS = st.sampled_from(["a", "b", "a/b", "", "A"])
LEAVES = st.sampled_from([None, True, 1, 2**70, 10**400, 0.5, 1e300, "NA", "", '\\"],\n', "é"])
OBJECTS = st.lists(
    st.dictionaries(
        KEYS,
        st.recursive(
            LEAVES, lambda x: st.lists(x, max_size=2) | st.dictionaries(KEYS, x), max_leaves=3
        ),
    ),
    max_size=5,
)


@tries(40)
@given(
    OBJECTS, st.sampled_from([{}, {"types": "a=text"}, {"types": "a=float"}, {"format": "tfds"}])
)
@example([{"a": {"b": [1]}}, {"a": []}, {"c": 1}, {"c": 2}], {})
@example([{"a": {"b": 1}}, {"a": []}, {"c": 1}, {"c": 2}], {"format": "tfds"})
@example([{"a": "NA"}, {"a": [True]}], {})
def test_json_reads_alike_as_lines_or_an_array_in_blocks_of_any_size(folder, objects, options):
    lines = save(folder / "in.jsonl", "\n".join(map(json.dumps, objects)))
    array = save(folder / "in.json", json.dumps(objects, indent=1))
    found = [
        outcome(budget, path, options) for path in (lines, array) for budget in (ROOMY, CRAMPED)
    ]
    assert (found[0], found[2]) == (found[1], found[3])
    assert getattr(found[0], "payloads", None) == getattr(found[2], "payloads", None)


@tries(60)
@given(
    st.sampled_from([b"", b"["]),
    soup(
        *b'[ ] { } , , " \\ : 1 {"a":1} {"a":1} {"a": \xe9 \xc3\xa9'.split(),
        b"\n",
        b"\r",
        b" ",
        size=12,
    ),
    st.sampled_from([b"", b"]"]),
)
def test_any_json_is_refused_or_read_alike_in_blocks_of_any_size(folder, head, text, tail):
    path = save(folder / "in.json", head + text + tail)
    assert outcome(ROOMY, path, {}) == outcome(CRAMPED, path, {})
