"""The advice that comes while the input is read gives the right examples."""

import json
import math
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from preshuffle import DataError
from preshuffle.options import flag
from tests.advice.cases import case
from tests.layouts import found_in
from tests.quick_read import save
from tests.support import example

PLAIN, ROWS = "a,b\n1,x\n2,y\n", [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]
ONLY_A, NUMBERED = (
    [{"a": 1}, {"a": 2}],
    [{"column_1": n, "column_2": x} for n, x in ((1, "x"), (2, "y"))],
)
PARQUET, JSONL, TWO = (
    {"format": "parquet"},
    {"format": "jsonl"},
    {"input": ["in/1.csv", "in/2.csv"]},
)
LONG = "x" * 20_000
SEQUENCE = example(a=1) + b"\x12\x07\n\x05\n\x01s\x12\x00"


def each(name, *values):
    return [{name: value} for value in values]


CSV = [
    case(
        {"t.csv": 'a,b\n1,"x\n2,y\n'},
        {},
        "add --quote none if quotes",
        ({"quote": "none"}, [{"a": 1, "b": '"x'}, ROWS[1]]),
    ),
    case(
        {"t.csv": 'a,b\n1,"x \\"y\\", z"\n'},
        {},
        "--quote backslash",
        ({"quote": "backslash"}, [{"a": 1, "b": 'x "y", z'}]),
    ),
    case(
        {"t.csv": PLAIN + "3\n"},
        {},
        "--pad fills short rows",
        ({"pad": True}, [*ROWS, {"a": 3, "b": None}]),
        ({"max_bad_records": 1}, ROWS),
    ),
    case(
        {"t.csv": PLAIN + "3\n4\n"},
        {"max_bad_records": 1},
        "more bad records than the 1",
        ({"max_bad_records": 2}, ROWS),
    ),
    case(
        {"t.csv": "a:b\n1:x\n2:y,z\n"},
        {},
        "give --delimiter",
        ({"delimiter": ":"}, [ROWS[0], {"a": 2, "b": "y,z"}]),
    ),
    case(
        {"t.csv": 'a,b\n1,"x\n2,y"\n'},
        {},
        "quotes make one row of several lines",
        ({"quote": "none"}, [{"a": 1, "b": '"x'}, {"a": 2, "b": 'y"'}]),
        ({"quote": '"'}, [{"a": 1, "b": "x\n2,y"}]),
    ),
    case(
        {"t.csv": "Sales of May\n\n" + PLAIN},
        {},
        "the header is taken to be line 3",
        ({"header": 3}, ROWS),
    ),
    case(
        {"t.csv": "Ann\nBob\n"},
        {},
        "is the header or a row of data",
        ({"column_names": "a"}, each("a", "Ann", "Bob")),
        ({"header": "none"}, each("column_1", "Ann", "Bob")),
        ({"header": 1}, each("Ann", "Bob")),
    ),
    case(
        {"t.csv": "1,x\n2,y\n"},
        {},
        "seems to have no header",
        ({"column_names": "a,b"}, ROWS),
        ({"header": "none"}, NUMBERED),
        ({"header": 1}, [{"1": 2, "x": "y"}]),
    ),
    case(
        {"t.csv": "size,,name\na,c,b\n1,3,x\n2,4,y\n"},
        {"columns": "a,b"},
        "two rows.*--header 2",
        ({"header": 2}, ROWS),
    ),
    case(
        {"t.csv": "a,a\n1,x\n2,y\n"},
        {},
        "is a duplicate.*--column-names a,b,c --header 1",
        ({"column_names": "a,b", "header": 1}, ROWS),
    ),
    case(
        {"t.csv": 'a,"b\n1,x\n'},
        {},
        "the header has a stray quote",
        ({"quote": "none"}, [{"a": 1, '"b': "x"}]),
    ),
    case(
        {"t.csv": "名,b\n1,x\n".encode("utf-16-le")},
        {},
        "is not text in UTF-8",
        ({"encoding": "utf-16-le"}, [{"名": 1, "b": "x"}]),
    ),
    case(
        {"t.csv": "a,b\n1,да\n".encode("cp1251")},
        {},
        "line 2: it has bytes that are not valid text",
        ({"encoding": "cp1251"}, [{"a": 1, "b": "да"}]),
    ),
    case(
        {"t.txt": "é\n".encode() + b"\xe9\n"},
        {"input_format": "text"},
        "name its encoding",
        ({"encoding": "latin-1"}, each("text", "Ã©", "é")),
    ),
    case(
        {"t.csv": f"a,b\n1,{LONG}\n2,y\n"},
        {"max_record_size": "1KiB"},
        "raise --max-record-size",
        ({"max_record_size": "1MiB"}, [{"a": 1, "b": LONG}, ROWS[1]]),
    ),
    case(
        {"t.csv": f'a\n"{LONG}\n{LONG}"\n'},
        {},
        "gives only one example.*--quote none",
        ({"quote": "none"}, each("a", f'"{LONG}', f'{LONG}"')),
    ),
]

TYPES = [
    case(
        {"t.csv": 'a\n"1,250"\n'},
        {},
        "Name the decimal mark",
        ({"decimal": "comma"}, each("a", 1.25)),
        ({"decimal": "point"}, each("a", 1250)),
    ),
    case(
        {"t.csv": 'a\n"1,5"\n"2,25"\n'},
        {},
        "may be a fraction or a list",
        ({"decimal": "comma"}, each("a", 1.5, 2.25)),
        ({"types": "a=text"}, each("a", "1,5", "2,25")),
    ),
    case(
        {"t.jsonl": f'{{"a": {2**70}}}\n'},
        {},
        "beyond 64 bits",
        ({"types": "a=text"}, each("a", str(2**70))),
        ({"types": "a=float"}, each("a", 2.0**70)),
    ),
    case(
        {"t.csv": "a\n16777216.0\n16777217.0\n"},
        {"class_by": "a"},
        "float32 would make one",
        ({"types": "a=int"}, each("a", 16777216, 16777217)),
        ({"types": "a=float"}, each("a", 16777216, 16777216)),
    ),
    case(
        {"t.csv": "a\n0.123456789012\n"},
        {},
        "loses digits",
        ({"types": "a=text"}, each("a", "0.123456789012")),
        ({"types": "a=float"}, each("a", pytest.approx(0.123456789))),
    ),
    case(
        {"t.parquet": {"a": [1700000001.0, None]}},
        {},
        "may hold ids or times",
        ({"types": "a=int"}, each("a", 1700000001, None)),
        ({"types": "a=float"}, each("a", 1700000000, None)),
    ),
    case(
        {"t.jsonl": '{"a": []}\n{"a": [0.5, 1e300]}\n'},
        {},
        r"'1e\+300' in .*line 2, .*infinite or 0",
        (PARQUET, each("a", [], [0.5, 1e300])),
    ),
    case(
        {"t.csv": "a\n" + "1\n" * 20 + "tbd\n"},
        {},
        "is mostly numbers",
        ({"na_values": "tbd"}, each("a", *[1] * 20, None)),
        ({"types": "a=text"}, each("a", *"1" * 20, "tbd")),
    ),
    case(
        {"t.csv": "a\n1\ntbd\n"},
        {"types": "a=int"},
        "list it in --na-values",
        ({"na_values": "tbd"}, each("a", 1, None)),
        ({"types": "a=text"}, each("a", "1", "tbd")),
    ),
    case(
        {"t.jsonl": '{"a": 1}\n{"a": "x"}\n'},
        {},
        "int64 in .*line 1, but string in .*line 2",
        ({"types": "a=text"}, each("a", "1", "x")),
    ),
    case(
        {"t.jsonl": '{"a": 1}\n{"a": "x"}\n'},
        PARQUET,
        "Give it one type with --types",
        ({"types": "a=text"}, each("a", "1", "x")),
        (JSONL, each("a", 1, "x")),
    ),
    case(
        {"t.jsonl": '{"a": 1, "m": [[{"t": "hi"}]]}\n'},
        {},
        "so does --format jsonl",
        (JSONL, [{"a": 1, "m": [[{"t": "hi"}]]}]),
        ({"types": "m=json"}, [{"a": 1, "m": '[[{"t":"hi"}]]'}]),
        ({"types": "m=skip"}, ONLY_A[:1]),
    ),
    case(
        {"t.parquet": {"a": [1], "m": [[[1], [2]]]}},
        {},
        "--format parquet keeps the rows",
        (PARQUET, [{"a": 1, "m": [[1], [2]]}]),
        ({"types": "m=json"}, [{"a": 1, "m": "[[1],[2]]"}]),
    ),
    case(
        {"t.jsonl": '{"a": [1, null]}\n'},
        {},
        "list has no gaps",
        (PARQUET, each("a", [1, None])),
        (JSONL, each("a", [1, None])),
        ({"types": "a=json"}, each("a", "[1,null]")),
    ),
    case(
        {"t.parquet": {"a": [[b"\xff"]]}},
        {"types": "a=json"},
        "use --format parquet, which keeps",
        ({"types": None, **PARQUET}, each("a", [b"\xff"])),
    ),
    case(
        {"t.parquet": {"a": [b"\xff"]}},
        {"types": "a=text", **PARQUET},
        "are not UTF-8",
        ({"types": None}, each("a", b"\xff")),
    ),
    case(
        {"t.parquet": {"a": [1], "b": [b"\xff"]}},
        JSONL,
        "leave the column out with --columns",
        (PARQUET, [{"a": 1, "b": b"\xff"}]),
        ({"columns": "a"}, ONLY_A[:1]),
    ),
    case(
        {"t.parquet": {"a": [1.5, math.inf]}},
        JSONL,
        "--na-values nan,inf,-inf",
        ({"na_values": "nan,inf,-inf"}, each("a", 1.5, None)),
        (PARQUET, each("a", 1.5, math.inf)),
    ),
    case(
        {"t.jsonl": '{"a": 1, "b": {"c": 2}}\n'},
        PARQUET | {"types": "b/c=skip"},
        "which Parquet cannot hold",
        ({"types": "b=skip"}, ONLY_A[:1]),
        (JSONL, [{"a": 1, "b": {}}]),
    ),
    case(
        {"t.csv": PLAIN},
        {"types": "bb=skip"},
        "no such column.\nDid you mean 'b'",
        ({"types": "b=skip"}, ONLY_A),
    ),
    case(
        {"t.csv": PLAIN},
        {"class_by": "b", "columns": "a"},
        "left out of the examples",
        ({"columns": "a,b"}, ROWS),
    ),
    case(
        {"t.csv": PLAIN},
        {"types": "a=skip,b=skip"},
        "no columns to keep",
        ({"types": "b=skip"}, ONLY_A),
    ),
    case(
        {"t.parquet": {"a": [1, 2]}},
        {"types": "a=skip", **PARQUET},
        "keep.\nCheck the file, --columns",
        ({"types": None}, ONLY_A),
    ),
]

JSON = [
    case(
        {"t.json": '[[1, "x"], [2, "y"]]'},
        {},
        "nothing names their columns",
        ({"column_names": "a,b"}, ROWS),
        ({"header": "none"}, NUMBERED),
    ),
    case(
        {"t.json": '[["a", "b"], [1, "x"], [2, "y"]]'}, {}, "add --header 1", ({"header": 1}, ROWS)
    ),
    case(
        {"t.json": '[[1, "x"], [2]]'},
        {"column_names": "a,b"},
        "add --pad to fill short",
        ({"pad": True}, [ROWS[0], {"a": 2, "b": None}]),
    ),
    case(
        {"t.json": '{"v": 1, "d": [{"a": 1}, {"a": 2}]}'},
        {},
        "--json-rows d confirms",
        ({"json_rows": "d"}, ONLY_A),
        ({"json_rows": "whole"}, [{"v": 1, "d/a": [1, 2]}]),
    ),
    case(
        {"t.json": '{"v": 1, "d": [{"a": 1}, {"a": 2}]}'},
        {"json_rows": "columns"},
        "cannot be read as columns",
        ({"json_rows": "d"}, ONLY_A),
    ),
    case(
        {"t.json": '{"data": [{"a": 1}, {"a": 2}]}'},
        {"json_rows": "dta"},
        "Did you mean 'data'",
        ({"json_rows": "data"}, ONLY_A),
    ),
    case(
        {"t.json": '{"c": [{"b": 1}], "d": [{"a": 1}, {"a": 2}]}'},
        {},
        "as in --json-rows d",
        ({"json_rows": "d"}, ONLY_A),
    ),
    case(
        {"t.json": '{"train": [{"a": 1}, {"a": 2}], "test": [{"a": 3}]}'},
        {},
        "holds the splits",
        ({"json_rows": "train"}, ONLY_A),
    ),
    case(
        {"t.json": '{"a": [1, 2], "b": [3, 4]}'},
        {},
        "--json-rows columns for a column under each",
        ({"json_rows": "columns"}, [{"a": 1, "b": 3}, {"a": 2, "b": 4}]),
        ({"json_rows": "keys"}, [{"key": "a", "value": [1, 2]}, {"key": "b", "value": [3, 4]}]),
    ),
    case(
        {"t.json": '{"a": {"p": 1, "q": 2}, "b": {"p": 3, "q": 4}}'},
        {},
        "rows or columns",
        ({"json_rows": "keys"}, [{"key": "a", "p": 1, "q": 2}, {"key": "b", "p": 3, "q": 4}]),
        ({"json_rows": "columns"}, [{"key": "p", "a": 1, "b": 3}, {"key": "q", "a": 2, "b": 4}]),
    ),
    case(
        {"t.json": '{"1": "x", "2": "y"}'},
        {},
        "Each key of .* gives a row",
        ({"json_rows": "keys"}, [{"key": "1", "value": "x"}, {"key": "2", "value": "y"}]),
        ({"json_rows": "whole"}, [{"1": "x", "2": "y"}]),
    ),
    case(
        {f"{n}.json": f'{{"d": [{{"a": {n}}}]}}' for n in (1, 2)},
        {},
        "one object among several",
        ({"json_rows": "d"}, ONLY_A),
        ({"json_rows": "whole"}, each("d/a", 1, 2)),
    ),
    case(
        {"t.json": '{"a": [1, 2], "b": ["x", "' + "y" * 2000 + '"]}'},
        {"json_rows": "columns", "max_record_size": "1KiB"},
        "is written by columns",
        ({"max_record_size": "4KiB"}, [ROWS[0], {"a": 2, "b": "y" * 2000}]),
    ),
    case(
        {"t.json": f'{{"p": "{LONG}", "q": "y"}}'},
        {},
        "gives only one example.*--json-rows",
        ({"json_rows": "keys"}, [{"key": "p", "value": LONG}, {"key": "q", "value": "y"}]),
    ),
    case(
        {"t.jsonl": '{"a": 1}\n{"a": 2}\n'},
        {"json_rows": "d"},
        "--json-rows does not apply",
        ({"json_rows": None}, ONLY_A),
    ),
]

SOURCES = [
    case({"t.csv": PLAIN}, {"resize": "4x4"}, "has none.\nLeave it out", ({"resize": None}, ROWS)),
    case({"t": ROWS}, {"resize": "4x4"}, "--resize applies only", ({"resize": None}, ROWS)),
    case({"t": ROWS}, {"delimiter": ";"}, "is read as tfrecord", ({"delimiter": None}, ROWS)),
    case(
        {"t.txt": "Call me Ishmael.\n"},
        {},
        "is a text file",
        ({"input_format": "text"}, each("text", "Call me Ishmael.")),
    ),
    case(
        {"t": [{"a": LONG}]},
        {"max_record_size": "1KiB"},
        "If it is real",
        ({"max_record_size": "1MiB"}, each("a", LONG)),
    ),
    case(
        {"1.csv": "a,b\n1,x\n", "2.csv": "a\n2\n"},
        TWO,
        "--columns selects the shared columns",
        ({"columns": "a"}, ONLY_A),
    ),
    case(
        {"1.csv": "a\n1\n", "2.csv": "a,b\nx,1\n"},
        {"columns": "a", **TWO},
        "one type with --types",
        ({"types": "a=text"}, each("a", "1", "x")),
    ),
    case(
        {"1.csv": "a,b\n1,x\n", "2.csv": "a\n2\n"},
        {},
        "where it is left empty",
        ({"columns": "a"}, ONLY_A),
        ({"pad": True}, [ROWS[0], {"a": 2, "b": None}]),
    ),
    case(
        {"1.parquet": {"a": [1], "b": ["x"]}, "2.parquet": {"a": [2]}},
        PARQUET,
        "--pad accepts that",
        ({"columns": "a"}, ONLY_A),
        ({"pad": True}, [ROWS[0], {"a": 2, "b": None}]),
    ),
    case(
        {"1.csv": "a\n1\n", "2.jsonl": '{"a": 2}\n'},
        {},
        "in different formats",
        ({"input": ["c=in/*.csv", "j=in/*.jsonl"]}, ONLY_A),
    ),
    case(
        {"t.json": json.dumps({f"k {n}": n for n in range(1000)})},
        {"json_rows": "whole"},
        "1,000 columns, and gives only one example",
        ({"json_rows": "keys"}, [{"key": f"k {n}", "value": n} for n in range(1000)]),
    ),
    case({"t": [b"raw"]}, {"class_by": "a"}, "Leave out --class-by", ({"class_by": None}, [{}])),
    case({"t": [SEQUENCE]}, PARQUET, "They cannot be rows", ({"format": "tfrecord"}, ONLY_A[:1])),
    case(
        {"t": each("a", 1, "x")},
        PARQUET,
        "A column has one type",
        ({"format": "tfrecord"}, each("a", 1, "x")),
    ),
    case(
        {"t.csv": PLAIN},
        {"unique_by": "bb"},
        "no example has a value.\nDid you mean 'b'",
        ({"unique_by": "b"}, ROWS),
    ),
    case(
        {"t.csv": "a\n5\n6\n"},
        {"length_by": "a", "batch_tokens": 4, "too_long": "drop"},
        "leaves no example",
        ({"batch_tokens": 5}, each("a", 5)),
    ),
]


def attempt(**options):
    found = found_in(**options)
    return found.warnings, [row for rows in found.rows.values() for row in rows]


@pytest.mark.parametrize("case", [*CSV, *TYPES, *JSON, *SOURCES])
def test_the_advice_gives_the_right_examples(case):
    case.follow(attempt)


def refusal(**options):
    with pytest.raises(DataError) as raised:
        attempt(**options)
    return str(raised.value)


def command_in(message, program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return shlex.split(message.split("`")[1])


@pytest.mark.parametrize("output", [{}, PARQUET, JSONL])
@pytest.mark.parametrize(
    ("name", "content", "confirmation"),
    [
        ("t.json", f'{{"a": "{LONG}\\nx"}}', {"json_rows": "whole"}),
        ("t.csv", f'a\n"{LONG}\nx"\n', {"quote": '"'}),
    ],
    ids=["json", "csv"],
)
def test_a_large_file_is_one_example_only_if_a_flag_says_so(name, content, confirmation, output):
    path = save(Path(name), content)
    assert f"If it is one example, add {flag(*confirmation)}" in refusal(input=path, **output)
    assert attempt(input=path, **confirmation, **output)[1] == each("a", f"{LONG}\nx")


def test_iconv_drops_only_the_damaged_characters():
    data = PLAIN.encode("utf-16")
    path = save(Path("t.csv"), data[:-2] + b"\x00\xd8" + data[-2:])
    command = command_in(refusal(input=path, encoding="utf-16"), "iconv")
    save(path, subprocess.run([*command, path], stdout=subprocess.PIPE).stdout)
    assert attempt(input=path) == ("", ROWS)


def test_a_file_that_was_left_out_is_read_as_an_input_of_its_own():
    save(Path("in/1.csv"), "a\n1\n")
    save(Path("in/sample_submission.csv"), "a\n2\n")
    warning, rows = attempt(input="in")
    assert rows == ONLY_A[:1]
    assert attempt(input=["in", warning.rpartition("such as ")[2][:-1]])[1] == ONLY_A


def test_an_archive_is_unpacked():
    archive = shutil.make_archive("t", "gztar", save(Path("packed/t.csv"), PLAIN).parent)
    assert "Unpack it, and give the folder" in refusal(input=archive)
    shutil.unpack_archive(archive, "in", filter="data")
    assert attempt(input="in") == ("", ROWS)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.jsonl", "t.tfrecord", "cat/1.jpg"])
@pytest.mark.parametrize("output", ["tfrecord", "parquet"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 9\n", "`git lfs pull`"),
        ("/annex/objects/MD5E-s9--0a.csv\n", "`git annex get`"),
        ("<!DOCTYPE html>\n<html><body>Sign in, please</body></html>\n", "an HTML page"),
    ],
)
def test_what_stands_in_for_a_file_is_named(name, output, content, cause):
    save(Path("in", name), content)
    assert cause in refusal(input="in", format=output)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "setup"),
    [
        ("git-lfs", "git lfs track '*.csv' && git add ."),
        ("git-annex", "git annex init && git annex add t.csv && git annex unlock t.csv"),
    ],
)
def test_the_command_for_a_pointer_fetches_the_data(tool, setup, monkeypatch):
    def shell(script, **more):
        subprocess.run(script, shell=True, check=True, env=os.environ | more)

    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    settings = "[user]\nname = A\nemail = a@localhost\n"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(save(Path("config").absolute(), settings)))
    save(Path("origin/t.csv"), PLAIN)
    shell("git lfs install --skip-repo" if tool == "git-lfs" else "true")
    shell(f"cd origin && git init && {setup} && git commit --message data")
    shell('git clone "file://$PWD/origin" in', GIT_LFS_SKIP_SMUDGE="1")
    subprocess.run(command_in(refusal(input="in"), "git"), cwd="in", check=True)
    assert attempt(input="in") == ("", ROWS)


def test_a_wide_table_without_a_suffix_is_not_called_plain_text():
    row = {f"column{number}": number for number in range(1000)}
    save(Path("in/table"), ",".join(row) + "\n" + ",".join(map(str, row.values())) + "\n")
    assert attempt(input="in")[1] == [row]
    save(Path("in/table"), "Prose, which has commas, may have very long lines. " * 200)
    assert "--input-format text" in refusal(input="in")


def test_a_glob_that_fails_on_its_brackets_offers_one_that_works():
    pq.write_table(pa.Table.from_pylist(ROWS), save(Path("in [1]/t.parquet"), ""))
    message = refusal(input="in [1]/*.parquet")
    assert "bracket" in message
    assert attempt(input=shlex.split(message.rpartition("itself: ")[2].removesuffix("."))[0]) == (
        "",
        ROWS,
    )
