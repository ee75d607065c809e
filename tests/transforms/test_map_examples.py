import json
import os
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import preshuffle
from preshuffle import DataError, Options, UsageError
from preshuffle.pipelines.build import add_build
from preshuffle.transforms import MapExamples, PartitionByClass, ReadExamples
from tests.graphs import finish, new_pipeline
from tests.rows import read_rows, write_json
from tests.support import TINY, build, shard_bytes
from tests.tfds_support import picture, write_files

ROWS = [{"id": n, "text": "word " * (n % 9)} for n in range(120)]
SCRIPT = """
import pyarrow.compute as pc

def keep(table):
    return table.filter(pc.less(table["id"], 5))

def fail(table):
    return 1 / 0

def leave(table):
    raise SystemExit("no model")
"""


@pytest.fixture
def source(tmp_path):
    return write_json(tmp_path / "in.jsonl", ROWS)


@pytest.fixture
def script(tmp_path):
    (tmp_path / "clean.py").write_text(SCRIPT)
    return tmp_path / "clean.py"


def describe(table):
    """Filters, drops a column, and adds three. A small block leaves two of them without a type."""
    table = table.filter(pc.not_equal(table["text"], ""))
    ids = table["id"].to_pylist()
    return pa.table(
        {
            "id": table["id"],
            "size": pc.if_else(pc.greater(pc.utf8_length(table["text"]), 20), "long", "short"),
            "late": [0.5 if n > 100 else None for n in ids],
            "tokens": [[n, n] * (n > 100) for n in ids],
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("format", ["parquet", "jsonl", "tfrecord", "tfds"])
def test_it_runs_before_classes_and_gives_the_same_bytes_at_any_budget(
    source, tmp_path, out, format
):
    options = {"map": describe, "class_by": "size", "batching": "pure", "batch_size": 4}
    options |= {"remainder": "keep", "format": format}
    manifest = build(source, out, **options)
    assert build(source, tmp_path / "tiny", TINY, **options) == manifest
    assert (manifest["inputs"]["map"]["rows_in"], manifest["inputs"]["map"]["rows_out"]) == (
        120,
        106,
    )
    found = [(b.class_name, row) for b in preshuffle.load(out) for row in b.table.to_pylist()]
    for _, row in found if format == "tfds" else ():
        row["size"] = manifest["inputs"]["schema"]["size"]["names"][row["size"]]
    assert all(name == row["size"] for name, row in found)
    wanted = describe(pa.Table.from_pylist(ROWS)).to_pylist()
    assert sorted((row for _, row in found), key=lambda row: row["id"]) == wanted


@pytest.mark.slow
def test_it_sees_each_row_once_on_beams_own_shuffle(source, tmp_path, out):
    def note(table):
        with open(tmp_path / "seen", "a") as file:
            file.write("".join(f"{n}\n" for n in table["id"].to_pylist()))
        return table

    pipeline, options = new_pipeline(budget=TINY), {"format": "parquet", "epochs": 2}
    add_build(pipeline, Options(input=source, output=out, map=note, **options))
    finish(pipeline, out)
    assert sorted(map(int, (tmp_path / "seen").read_text().split())) == list(range(120))
    build(source, tmp_path / "unmapped", **options)
    assert shard_bytes(out) == shard_bytes(tmp_path / "unmapped")


def test_images_keep_their_labels(tmp_path, out):
    def first_of_each(table):
        assert table["image"][0]["bytes"].as_py() == picture()
        return table.filter(pc.ends_with(table["path"], "0.png"))

    write_files(tmp_path / "in", {f"{x}/{n}.png": picture() for x in "ab" for n in range(2)})
    schema = build(tmp_path / "in", out, map=first_of_each, batching="pure")["inputs"]["schema"]
    assert (schema["image"]["role"], schema["label"]["names"]) == ("image", ["a", "b"])
    found = {b.class_name: b.features["image"].tolist() for b in preshuffle.load(out)}
    assert found == {"a": [picture()], "b": [picture()]}


def test_a_function_that_does_nothing_changes_no_class(tmp_path, out):
    (tmp_path / "in.csv").write_text("id,pet\n1, cat\n2,cat\n3,dog \n")
    build(tmp_path / "in.csv", out, map=lambda table: table, class_by="pet")
    assert preshuffle.load(out).class_names == ["cat", "dog"]


def test_a_file_may_import_the_one_beside_it(source, script, out, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    script.with_name("uses_clean.py").write_text("from clean import keep")
    build(source, out, map=f"{script.with_name('uses_clean.py')}:keep", format="jsonl")
    assert len(read_rows(out)) == 5


@pytest.mark.slow
def test_reuse_notices_a_changed_source_file(source, script, out, cli):
    flags = "build", "--input", source, "--output", out, "--format=jsonl", "--reuse"
    assert cli(*flags, f"--map={script}:keep").returncode == 0
    assert sorted(row["id"] for row in read_rows(out)) == [0, 1, 2, 3, 4]
    written = os.stat(out / "manifest.json").st_mtime_ns
    assert cli(*flags, f"--map={script}:keep").returncode == 0
    assert os.stat(out / "manifest.json").st_mtime_ns == written
    assert "its --map is" in cli(*flags).stderr
    script.write_text(SCRIPT.replace("5", "2"))
    assert "--map has changed" in cli(*flags, f"--map={script}:keep").stderr
    assert cli(*flags, f"--map={script}:keep", "--overwrite").returncode == 0
    assert len(read_rows(out)) == 2


def test_plan_counts_what_the_function_leaves(source, script, cli):
    planned = cli("plan", "--input", source, f"--map={script}:keep", "--json")
    assert json.loads(planned.stdout)["written"] == 5


def test_an_exception_is_shown_with_the_file_and_the_rows(source, script, out, cli):
    result = cli("build", "--input", source, "--output", out, f"--map={script}:fail")
    assert result.returncode == 1
    assert f"{script}, line 8, on {source}, line 1 to line 120: ZeroDivisionError" in result.stderr
    assert not list(out.glob("*"))


@pytest.mark.parametrize(
    ("ending", "cause"), [("", "line 11, on"), ("raise SystemExit('no model')", "cannot load")]
)
def test_an_exit_within_the_function_or_its_file_is_an_error(
    source, script, out, cli, ending, cause
):
    script.write_text(SCRIPT + ending)
    result = cli("build", "--input", source, "--output", out, f"--map={script}:leave", "--quiet")
    error, _cure = result.stderr.splitlines()
    assert result.returncode and cause in error and "SystemExit: no model" in error


@pytest.mark.parametrize(
    ("name", "message"),
    [("{}:kept", "Did you mean 'keep'"), ("{}x.py:keep", "cannot load"), ("{}", "MODULE:FUNCTION")],
)
def test_a_wrong_name_is_refused_before_any_work(script, out, name, message):
    with pytest.raises(UsageError, match=message):
        build("missing", out, map=name.format(script))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda table: table.to_pydict(), "gave a dict"),
        (lambda table: table[:0], "has left no rows"),
        (lambda table: pa.table({"x": [[[1]]]}), "'x' has lists within lists"),
        (lambda table: table.append_column("id", table["id"]), "'id' is a duplicate"),
        (
            lambda t: pa.table({"x": [1 if t["id"][0].as_py() else 0.5]}),
            "'x' as double for .* as int64",
        ),
        (lambda t: pa.table({f"x{t['id'][0].as_py() > 0}": [1]}), "no such column"),
    ],
)
def test_a_result_that_cannot_be_stored_is_explained(source, out, function, message):
    with pytest.raises(DataError, match=message):
        build(source, out, TINY, map=function)


@pytest.mark.slow
def test_a_row_that_is_left_without_a_class_is_a_bad_record(source, out):
    source.write_text(source.read_text() + "{broken\n")
    options = {"map": describe, "class_by": "late", "format": "jsonl"}
    assert build(source, out, max_bad_records=90, **options)["inputs"]["rejected"] == 90
    first, second, *_ = map(json.loads, (out / "_rejects.jsonl").read_text().splitlines())
    assert (first["place"], second["place"]) == (f"{source}, line 121", f"{source}, after --map")
    with pytest.raises(DataError, match="more bad records than the 89"):
        build(source, out, max_bad_records=89, overwrite=True, **options)


def test_the_step_cannot_be_left_out_or_come_too_late(source):
    options = Options(input=source, map=describe)
    with pytest.raises(UsageError, match="ReadExamples with a function to map"):
        new_pipeline() | ReadExamples(options) | PartitionByClass(options)
    with pytest.raises(UsageError, match="ReadExamples has already acted on map=None"):
        new_pipeline() | ReadExamples(Options(input=source)) | MapExamples(options)


def with_shares(table):
    return table.append_column("share", pc.divide(pc.cast(table["id"], "double"), 7.0))


def test_digits_that_the_function_makes_are_warned_of_and_types_accepts_that(source, out):
    (warning,) = build(source, out, map=with_shares)["warnings"]
    assert "loses digits of 'share', such as '0.14285714285714285'" in warning
    assert (
        build(source, out, map=with_shares, types="share=float", overwrite=True)["warnings"] == []
    )
    with pytest.raises(DataError, match=r"(?s)--types names 'shar'.*Did you mean 'share'"):
        build(source, out, map=with_shares, types="shar=float", overwrite=True)


@pytest.mark.slow
def test_for_tfds_a_class_that_the_function_makes_is_a_label(source, out):
    options = {"map": describe, "class_by": "size", "format": "tfds", "overwrite": True}
    assert build(source, out, TINY, **options)["inputs"]["schema"]["size"]["names"] == [
        "long",
        "short",
    ]
    size = build(source, out, types="size=text", **options)["inputs"]["schema"]["size"]
    assert (size["role"], "names" in size) == ("text", False)
