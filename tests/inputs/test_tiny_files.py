"""Tiny files that are read together give what they give one by one."""

import gzip
import json
import random
import re
import shutil

import pytest

from preshuffle.errors import DataError
from preshuffle.inputs.csv.input import CSVInput
from preshuffle.inputs.tfrecord import tiny_files
from preshuffle.inputs.tfrecord.input import TFRecordInput
from tests.support import build, example, write_classes, write_records

HEADER = b"id,label,note\n"
ODD_FILES = [
    b"",
    HEADER,
    HEADER + b"7,a,no line end",
    HEADER + b"7,a,x\r\n8,b,y\r",
    HEADER + b"7,a,x\n\n8,b,y\n",
    HEADER + b"7,a,x\n,,\n",
    HEADER + b'7,a,"two\nlines"\n',
    HEADER + b'7,a,"open\n',
    HEADER + b'7,a,closed"\n',
    HEADER + b"7,a\n",
    HEADER + b"7,a,x,\n",
    HEADER + b"7,a,x\n" + HEADER,
    HEADER + b"7,a,x\nTotal,b,y\n",
    HEADER + b"7.5,a,x\n",
    HEADER + b",a,x\n",
    HEADER + b"seven,label,x\n",
    HEADER + "7,a,café\n".encode(),
    HEADER + "7,a,café\n".encode("cp1252"),
    (HEADER + b"7,a,x\n").decode().encode("utf-16"),
    b"\xef\xbb\xbf" + HEADER + b"7,a,x\n",
    b"label,id,note\na,7,x\n",
    b"id;label;note\n7,5;a;x\n",
    gzip.compress(HEADER + b"7,a,x\n", mtime=0),
]


@pytest.fixture
def outcomes(tmp_path, out, monkeypatch):
    """Builds the folder `in` both ways, and gives each way's files or error."""

    def outcome(**options):
        shutil.rmtree(out, ignore_errors=True)
        try:
            build(tmp_path / "in", out, origins=True, workers=1, **options)
        except DataError as error:
            return str(error)
        return {x.name: x.read_bytes() for x in out.rglob("*") if x.is_file()}

    def both(**options):
        together = outcome(**options)
        with monkeypatch.context() as patch:
            patch.setattr(tiny_files, "TINY", -1)
            return together, outcome(**options)

    (tmp_path / "in").mkdir()
    return both


def write_tables(folder, contents):
    for number, content in enumerate(contents):
        (folder / f"{number:02}.csv").write_bytes(content)


def counting(monkeypatch, kind, name):
    calls, method = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *a, **k: calls.append(1) or method(*a, **k))
    return calls


@pytest.mark.parametrize("format_", ["tfrecord", "parquet"])
@pytest.mark.parametrize("start", [HEADER, b"\xef\xbb\xbftext,label,note\r\n"])
def test_ordinary_tables_are_parsed_together(tmp_path, outcomes, monkeypatch, start, format_):
    first = b"%d" if start == HEADER else b"word %d"
    write_tables(tmp_path / "in", (start + (first % n + b",a,x\n") * (n + 1) for n in range(12)))
    parsed = counting(monkeypatch, CSVInput, "_parse")
    together, apart = outcomes(format=format_)
    assert together == apart and json.loads(apart["manifest.json"])["warnings"] == []
    assert len(parsed) == 2 + 2 * 12


@pytest.mark.slow
@pytest.mark.parametrize("odd", range(len(ODD_FILES)))
def test_an_odd_table_among_them_changes_nothing(tmp_path, outcomes, odd):
    contents = [HEADER + b"%d,b,y\n" % number for number in range(3)]
    contents.insert(random.Random(odd).randrange(4), ODD_FILES[odd])
    write_tables(tmp_path / "in", contents)
    together, apart = outcomes(max_bad_records=odd % 2 * 9)
    assert together == apart


def test_a_blank_line_within_the_headers_end_is_counted(tmp_path, outcomes):
    write_tables(tmp_path / "in", [b"id,label\r\r\n1,x\n"] * 2)
    together, apart = outcomes()
    assert together == apart


def test_a_row_that_is_bad_after_map_is_traced_to_its_own_file(tmp_path, outcomes):
    write_tables(tmp_path / "in", [HEADER + b"1,a,x\n", HEADER + b"2,,x\n"])
    for message in outcomes(map="copy:copy", class_by="label", format="parquet"):
        assert "01.csv, after --map" in message


@pytest.mark.parametrize("option", ["length_by", "unique_by"])
def test_a_feature_of_two_kinds_is_refused_with_both_records(tmp_path, outcomes, option):
    write_records(tmp_path / "in" / "a", [example(t=[1, 2]), example(t=[3, 4])])
    write_records(tmp_path / "in" / "b", [example(t=[1.5, 2.5])])
    for message in outcomes(**{option: "t"}, batch_size=2):
        assert re.search(r"/b, record 1 .* floats here, and integers .*/a, record 1 ", message)
    write_records(tmp_path / "in" / "b", [example(t=[5, 6])])
    together, apart = outcomes(**{option: "t"}, batch_size=2)
    assert together == apart and "manifest.json" in apart


def test_tables_keep_their_own_partitions(tmp_path, outcomes):
    for year in (2023, 2024):
        (folder := tmp_path / "in" / f"year={year}").mkdir()
        write_tables(folder, [HEADER + b"1,a,x\n"] * 2)
    together, apart = outcomes(class_by="year")
    assert together == apart and json.loads(apart["manifest.json"])["classes"] == 2


@pytest.mark.parametrize("damage", [None, "cut", "flipped", "gzip", "unlabelled"])
def test_records_are_read_together_unless_one_is_odd(tmp_path, outcomes, monkeypatch, damage):
    paths = [write_classes(tmp_path / "in" / f"{n}.tfrecord", {"a": n}) for n in (2, 0, 3, 4)]
    data = paths[2].read_bytes()
    if damage == "cut":  # The two halves would be whole again if they were joined blindly.
        paths[2].write_bytes(data[:-9])
        paths[3].write_bytes(data[-9:])
    elif damage:
        other = data.replace(b"label", b"lebal")
        if damage == "unlabelled":
            other = data + without_label(tmp_path)
        paths[2].write_bytes(gzip.compress(data) if damage == "gzip" else other)
    runs = counting(monkeypatch, TFRecordInput, "_runs")
    together, apart = outcomes(class_by="label", max_bad_records=9)
    assert together == apart and isinstance(apart, str) == (damage == "cut")
    if damage in (None, "unlabelled"):
        assert len(runs) == 2 * 4 + 4  # Both surveys sample each file.


def without_label(folder):
    return write_records(folder / "one", [example(id=1)]).read_bytes()
