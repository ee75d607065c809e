"""Tiny files that are read together give what they give one by one."""

import gzip
import re
import shutil

import pytest

from preshuffle.errors import DataError
from preshuffle.inputs.tfrecord import tiny_files
from preshuffle.inputs.tfrecord.input import TFRecordInput
from tests.support import build, example, write_classes, write_records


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


def counting(monkeypatch, kind, name):
    calls, method = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *a, **k: calls.append(1) or method(*a, **k))
    return calls


def test_a_row_that_is_bad_after_map_is_traced_to_its_own_file(tmp_path, outcomes):
    write_records(tmp_path / "in" / "a", [example(id=1, label="a")])
    write_records(tmp_path / "in" / "b", [example(id=2)])
    for message in outcomes(map="copy:copy", class_by="label", format="parquet"):
        assert "/b, after --map" in message


@pytest.mark.parametrize("option", ["length_by", "unique_by"])
def test_a_feature_of_two_kinds_is_refused_with_both_records(tmp_path, outcomes, option):
    write_records(tmp_path / "in" / "a", [example(t=[1, 2]), example(t=[3, 4])])
    write_records(tmp_path / "in" / "b", [example(t=[1.5, 2.5])])
    for message in outcomes(**{option: "t"}, batch_size=2):
        assert re.search(r"/b, record 1 .* floats here, and integers .*/a, record 1 ", message)
    write_records(tmp_path / "in" / "b", [example(t=[5, 6])])
    together, apart = outcomes(**{option: "t"}, batch_size=2)
    assert together == apart and "manifest.json" in apart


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
    runs = counting(monkeypatch, TFRecordInput, "_blocks")
    together, apart = outcomes(class_by="label", max_bad_records=9)
    assert together == apart and isinstance(apart, str) == (damage == "cut")
    if damage in (None, "unlabelled"):
        assert len(runs) == 2 * 4 + 4  # Both surveys sample each file.


def without_label(folder):
    return write_records(folder / "one", [example(id=1)]).read_bytes()
