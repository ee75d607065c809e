import gzip
import json
import math

import pytest

from preshuffle import DataError
from tests.quick_read import ROOMY, read, read_within, save

OBJECTS = [
    {"id": 1, "ok": True, "text": 'é "],{\\', "v": [1, 2.5], "at": {"x": 1, "to": {"y": "2"}}},
    {"id": 2, "ok": False, "text": "", "v": [], "at": None, "boxes": [{"w": 1}, {"w": 2}]},
    {"id": None, "text": "2024-01-31"},
]
NOTHING = dict.fromkeys(["id", "ok", "text", "v", "at/x", "at/to/y", "boxes/w"])
ROWS = [
    NOTHING | {"id": 1, "ok": 1, "text": 'é "],{\\', "v": [1, 2.5], "at/x": 1, "at/to/y": "2"},
    NOTHING | {"id": 2, "ok": 0, "text": "", "boxes/w": [1, 2]},
    NOTHING | {"text": "2024-01-31"},
]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in OBJECTS)
SAVED = {
    "lines": LINES,
    "crlf and blanks": "\n" + LINES.replace("\n", "\r\n \r\n"),
    "byte-order mark": LINES.encode("utf-8-sig"),
    "gzip": gzip.compress(LINES.encode()),
    "array": json.dumps(OBJECTS),
    "indented array": "\r\n" + json.dumps(OBJECTS, indent=2).replace("\n", "\r\n") + "\r\n\r\n",
    "array with a last comma": json.dumps(OBJECTS)[:-1] + ",]",
}


@pytest.fixture
def load(tmp_path):
    return lambda content, **options: read(save(tmp_path / "in.json", content), **options)


@pytest.mark.parametrize("how", SAVED)
def test_objects_become_features(tmp_path, how, either_path):
    assert read(save(tmp_path / "data", SAVED[how])).rows == ROWS


@pytest.mark.parametrize("how", ["lines", "array", "indented array"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_must_be_named(load, how, encoding):
    with pytest.raises(DataError, match="--encoding"):
        load(SAVED[how].encode(encoding))
    assert load(SAVED[how].encode(encoding), encoding=encoding).rows == ROWS


def test_the_schema_covers_all_the_rows(load):
    schema = load(LINES).inputs.schema
    assert (schema["v"].kind, schema["v"].min_count, schema["v"].max_count) == ("float", 0, 2)
    assert (schema["text"].role, schema["text"].min_count, schema["ok"].min_count) == ("text", 1, 0)


def test_numbers(load):
    assert load('{"a":9007199254740993}\n{"a":"n/a"}').column("a") == [2**53 + 1, None]
    nan, infinity, one = load('{"a":NaN}\n{"a":-Infinity}\n{"a":1}').column("a")
    assert math.isnan(nan) and (infinity, one) == (-math.inf, 1)
    assert load(f'{{"a":{2**70}}}\n{{"a":1}}', types="a=text").column("a") == [str(2**70), "1"]
    assert load('{"a":"12"}\n{"a":3.0}', types="a=int").column("a") == [12, 3]
    assert load('{"a":"x"}\n{"a":3}\n{"a":true}', types="a=text").column("a") == ["x", "3", "true"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"id":1,"a":[[1]]}', "'a' of .* has lists within lists"),
        ('{"id":1,"a":[{"b":[1]}]}', "'a/b' of .* has lists within lists"),
        ('{"id":1,"a":[1,null]}', "line 1: the column 'a' has a missing value within a list"),
        ('{"id":1,"a":1}\n{"id":1,"a":"x"}', "'a' has int64 in .*line 1, but string in .*line 2"),
        (f'{{"id":1,"a":{2**64}}}', "'a' has an integer beyond 64 bits"),
        ('{"id":1,"a":' + "[" * 63 + "]" * 63 + "}", "more than 60 levels"),
        ('{"id":1,"a/b":1,"a":{"b":2}}', "two keys give the column 'a/b'"),
    ],
    ids=lambda value: value[:30],
)
def test_what_an_example_cannot_hold_is_refused_by_name(load, text, message):
    with pytest.raises(DataError, match=message):
        load(text)
    assert load(text, columns="id").rows[0] == {"id": 1}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"a":', "not valid JSON"),
        ("17", "'17' is not an object"),
        ('{"a":"\\ud800"}', "surrogate"),
        ('{"a":' + "[" * 100_000, "levels of nesting"),
        ('{"a":' + "1" * 5000 + "}", "thousands of digits"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_a_bad_record(load, line, reason):
    text = f'{{"a":1}}\n\n{line}\n{{"a":2}}\n'
    with pytest.raises(DataError, match=f"line 3: .*{reason}"):
        load(text)
    assert load(text, max_bad_records=1).column("a") == [1, 2]


@pytest.mark.parametrize(
    ("item", "reason"), [("17", "'17' is not an object"), ('{"a":"\\ud800"}', "surrogate")]
)
def test_a_bad_item_of_an_array_is_a_bad_record(load, item, reason):
    text = f'[\n{{"a":1}},\n{item},\n{{"a":2}}]'
    with pytest.raises(DataError, match=f"item 2: .*{reason}"):
        load(text)
    assert load(text, max_bad_records=1).column("a") == [1, 2]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (b'{"a":oops}', r"not valid JSON \(Expecting value at character 17 .*\nCorrect it"),
        (b'{"a":1} {"a":1}', "not valid JSON .Expecting ',' or ']'"),
        (b'{"a":"\xe9"}', "not valid in the file's encoding.\n.*--encoding"),
        (b"[" * 100_000, "levels of nesting"),
        (b"1" * 5000, "thousands of digits"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_item_that_cannot_be_parsed_is_fatal(load, item, message):
    with pytest.raises(DataError, match=f"line 3: .*{message}"):
        load(b'[\n{"a":1},\n%b,\n{"a":2}]' % item, max_bad_records=5)


def test_an_array_in_another_encoding(load):
    assert load('[{"a":"é"}]'.encode("cp1252"), encoding="cp1252").column("a") == ["é"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a":1},{"a"', "cut off"),
        ('[{"a":1},', "cut off"),
        ('[{"a":"x', "cut off"),
        ('[{"a":1}][{"a":2}]', "follows the end"),
        ("[]", "is empty"),
        ("{}", "no columns"),
    ],
)
def test_a_file_of_another_shape_is_refused(load, text, message):
    with pytest.raises(DataError, match=message):
        load(text, max_bad_records=5)


def test_values_used_as_keys_are_refused(tmp_path):
    path = save(tmp_path / "in.jsonl", "".join(f'{{"user{i}":1}}\n' for i in range(10_001)))
    with pytest.raises(DataError, match="more than 10,000 columns"):
        read_within(ROOMY, path)
