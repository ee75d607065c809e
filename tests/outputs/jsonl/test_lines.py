"""JSON Lines output keeps lines as they are, and writes other rows without loss."""

import codecs
import datetime
import decimal
import gzip
import json

import pyarrow as pa
import pytest

import preshuffle
from preshuffle import DataError
from preshuffle.options.memory import Budget
from preshuffle.reader import batch_reader
from tests.layouts import found_in
from tests.quick_read import save
from tests.rows import read_lines, read_rows, write_json, write_parquet
from tests.sampled import as_released
from tests.support import TINY, build, shard_bytes

LINES = [
    b'{"k": "a",   "n": 1.10, "big": 123456789012345678901234567890}',
    b' {"n":"text","k":"b","k2":{"x":[1,"two",null,{}]}}\t',
    b'{"k":"a","n":NaN,"n":-Infinity,"s":"\\u00e9\\ud83d\\ude00\\/"}',
    '{"k": 7, "é": "\u2028"}'.encode(),
]
SAVED = {
    "plain": lambda lines: b"\n".join(lines) + b"\n",
    "without a last line end": b"\n".join,
    "by Windows": lambda lines: codecs.BOM_UTF8 + b"\r\n\r\n".join(lines) + b"\r\n",
    "joined": lambda lines: b"".join(codecs.BOM_UTF8 + x + b"\n" for x in lines),
    "as UTF-16": lambda lines: b"\n".join(lines).decode().encode("utf-16"),
    "with gzip": lambda lines: gzip.compress(b"\n".join(lines), mtime=0),
}


@pytest.mark.parametrize("saved", SAVED)
def test_no_byte_of_a_line_changes(tmp_path, out, saved):
    (tmp_path / "in.jsonl").write_bytes(SAVED[saved](LINES))
    encoding = "utf-16" if saved == "as UTF-16" else None
    build(tmp_path / "in.jsonl", out, format="jsonl", class_by="k", encoding=encoding)
    assert sorted(read_lines(out)) == sorted(LINES)
    data = preshuffle.load(out)
    assert data.class_names == ["7", "a", "b"]
    assert [line for batch in data for line in batch.records] == read_lines(out)


@pytest.mark.parametrize("key", ["class", "类别", 'a "b"', "é/x"])
def test_a_class_is_found_under_any_key_however_it_is_spelled(tmp_path, out, key):
    lines = [json.dumps({key: n, "other": 0}, ensure_ascii=bool(n)) for n in (0, 1)]
    (tmp_path / "in.jsonl").write_text("\n".join(lines), "utf-8")
    build(tmp_path / "in.jsonl", out, format="jsonl", class_by=[key])
    assert preshuffle.load(out).class_names == ["0", "1"]


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, TINY])
def test_bad_lines_are_named_and_can_be_set_aside(tmp_path, out, budget):
    bad = [b'{"k": "a",}', b"[1]", b'{"k": "\xe9"}', b'{"j": 1}', b'{"k": "a']
    (source := tmp_path / "in.jsonl").write_bytes(b"\n".join([*LINES * 20, *bad]))
    with pytest.raises(DataError, match=r"in\.jsonl, line 81: it is not valid JSON"):
        build(source, out, budget, format="jsonl", class_by="k")
    assert not list(out.glob("*"))
    build(source, out, budget, format="jsonl", class_by="k", max_bad_records=5)
    assert sorted(read_lines(out)) == sorted(LINES * 20)
    rejects = map(json.loads, (out / "_rejects.jsonl").read_text().splitlines())
    assert [int(each["place"].split()[-1]) for each in rejects] == [81, 82, 83, 84, 85]


@pytest.mark.slow
def test_long_lines_give_the_same_shards_from_the_page_cache(tmp_path, out, either_path):
    for file in range(3):
        write_json(
            tmp_path / f"in/{file}.jsonl", [{"n": n, "s": str(file) * 2000} for n in range(9)]
        )
    build(tmp_path / "in", out, Budget(workers=2, in_place=True), format="jsonl")
    build(tmp_path / "in", tmp_path / "spilled", Budget(workers=2), format="jsonl")
    assert shard_bytes(out) == shard_bytes(tmp_path / "spilled")


def test_tables_of_lines_keep_the_types_of_the_sample(tmp_path, out):
    rows = [
        {"n": 0.5},
        *[{"n": 1}] * 200,
        {"n": 1, "deep": [[1]]},
        {"n": 1},
        {"n": 2, "late": [True]},
        {"n": "x"},
    ]
    with as_released(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch_reader, "LOCAL_GROUP_BYTES", 1000)  # So `load` sees no late line.
        build(write_json(tmp_path / "in.jsonl", rows), out, format="jsonl", no_shuffle=True)
        with pytest.warns(UserWarning, match="comes from a sample"):
            *_, nested, usual, late, odd = preshuffle.load(out)
    assert nested.features["deep"].tolist() == [[[1]]]
    assert usual.table == pa.table({"n": [1.0]})
    assert usual.features["n"].tolist() == [1.0]
    assert late.table.to_pylist() == [rows[-2]]
    with pytest.raises(DataError, match=r"'n' a second type.\nUse batch\.records"):
        odd.table  # noqa: B018
    with pytest.raises(DataError, match="'n' a second type"):
        odd.features  # noqa: B018
    with pytest.raises(DataError, match="'late', which the schema lacks"):
        late.features  # noqa: B018
    assert odd.records == [b'{"n": "x"}']
    *_, late, odd = preshuffle.load(out, schema="scan")
    assert odd.features["n"].tolist() == ["x"]
    assert late.table.to_pylist() == [{"n": "2", "deep": None, "late": [True]}]


def test_a_hive_folder_is_added_to_the_lines_that_lack_its_key(tmp_path, out):
    save(tmp_path / "in/lang=en/year=2024/0.jsonl", '{"n": 1.10} \n{ }\n{"lang":"fr","s":"{"}\n')
    assert not build(tmp_path / "in", out, format="jsonl", class_by="lang")["warnings"]
    assert sorted(read_lines(out)) == [
        b'{ "lang": "en", "year": 2024}',
        b'{"lang":"fr","s":"{", "year": 2024}',
        b'{"n": 1.10, "lang": "en", "year": 2024}',
    ]
    assert preshuffle.load(out).class_names == ["en", "fr"]


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (r'{"a":"\ud800"}', "surrogate"),
        (r'{"\ude00\ud83d":1}', "surrogate"),
        (r'{"a":"\ud83d \ude00"}', "surrogate"),
        ('{"a":' + "[" * 300 + "]" * 300 + "}", "256 levels"),
        ('{"a":' + "1" * 5000 + "}", "thousands of digits"),
    ],
    ids=lambda value: value[:12],
)
def test_a_line_that_would_stop_a_reader_is_bad(tmp_path, line, reason, as_array, either_path):
    good = '{"a":' + "[" * 200 + "1" * 1000 + "]" * 200 + "}"
    source = save(tmp_path / "in.json", f"[{good},{line}]" if as_array else f"{good}\n{line}")
    with pytest.raises(DataError, match=reason):
        found_in(source, format="jsonl")
    if not (as_array and "digits" in reason):  # That ends an array.
        found = found_in(source, format="jsonl", max_bad_records=1)
        assert found.rows == {"train": [json.loads(good)]}


def test_rows_become_objects_and_come_back(tmp_path, out):
    at = datetime.datetime(2024, 2, 29, 8, 30, 0, 5, tzinfo=datetime.UTC)
    table = pa.table(
        {
            'te"xt': ['a"\\\n\0é', None],
            "f": [1.0, 1e-320],
            "small": pa.array([0.1, None], pa.float32()),
            "u": pa.array([2**64 - 1, 0], pa.uint64()),
            "deep": [[{"ok": True, "xs": [1, None]}, None], []],
            "map": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
            "at": pa.array([at, None], pa.timestamp("us", "Asia/Tokyo")),
            "day": [at.date(), None],
            "time": [at.time(), None],
            "price": [decimal.Decimal("12345678901234567890.10"), None],
            "none": [None, None],
        }
    )
    build(write_parquet(tmp_path / "in", table), out, format="jsonl", no_shuffle=True, batch_size=2)
    assert read_lines(out)[0].decode() == (
        r'{"te\"xt":"a\"\\\n\u0000é","f":1.0,"small":0.1,"u":18446744073709551615,'
        '"deep":[{"ok":true,"xs":[1,null]},null],"map":{"a":1},"at":"2024-02-29T08:30:00.000005Z",'
        '"day":"2024-02-29","time":"08:30:00.000005","price":"12345678901234567890.10","none":null}'
    )
    assert next(iter(preshuffle.load(out))).table == table


def test_what_json_cannot_hold_is_refused_by_name_and_the_advice_works(tmp_path, out):
    source = write_parquet(tmp_path / "in", {"raw": [b"", b"x"], "f": [[0.5], [float("nan")]]})
    with pytest.raises(DataError, match=r"'raw' has the type binary.*\n.*--columns"):
        build(source, out, format="jsonl")
    with pytest.raises(
        DataError, match=r"row 2: the column 'f' has NaN.*\n--na-values nan,inf,-inf"
    ):
        build(source, out, format="jsonl", columns="f")
    build(source, out, format="jsonl", columns="f", na_values="nan,inf,-inf", no_shuffle=True)
    assert read_rows(out) == [{"f": [0.5]}, {"f": [None]}]
