import gzip
import json

import pytest

from preshuffle import DataError
from tests.quick_read import read, save
from tests.rows import read_rows
from tests.support import build

PROJECT = {
    "LICENSE": "Use it, or not.\n",
    "README.md": "---\nconfigs:\n- config_name: a\n  data_files: data.csv\n---\n",
    "data.csv": "a,b\r\n1,2",
    "index.html": "<!doctype html><p>é</p>",
    "lang=c/main.c": "int a, b;\n",
    "tests/test_x.py": "import a, b\n",
    "train/x-00001-of-00009.py": " \n",
}
CODE = "def add(a, b):\n    return a + b\n\n\nprint(add(1, 2))\n"
PROSE = (
    "It was late, and the rain\nhad not stopped. Nobody\nspoke, nobody moved, and\nso it went.\n"
)


def write(folder, files):
    for name, content in files.items():
        save(folder / name, content)
    return folder


def texts(source, **options):
    return {x["path"]: x["text"] for x in read(source, input_format="files", **options).rows}


def test_every_file_is_an_example_of_train(tmp_path, out):
    source = write(tmp_path / "in", PROJECT | {".git/HEAD": "main"})
    manifest = build(source, out, input_format="files", format="parquet", origins=True)
    assert list(manifest["splits"]) == ["train"] and manifest["warnings"] == []
    assert {row["path"]: row["text"] for row in read_rows(out)} == PROJECT == texts(source)


def test_only_the_options_hold_a_source_out(tmp_path, out):
    sources = [write(tmp_path / name, {"a.py": CODE}) for name in ("src", "test", "other")]
    manifest = build(sources, out, input_format="files", input_split="other=val")
    assert {name: x["epochs"][0]["read"] for name, x in manifest["splits"].items()} == {
        "train": 2,
        "val": 1,
    }


def test_a_glob_and_columns_select(tmp_path):
    found = read(f"{write(tmp_path, PROJECT)}/**/*.c", input_format="files", columns="text")
    assert found.rows == [{"text": "int a, b;\n"}]


@pytest.mark.parametrize(
    ("encoding", "flag"), [("utf-8-sig", None), ("utf-16", "utf-16"), ("cp1252", "cp1252")]
)
def test_a_file_is_decoded_and_decompressed(tmp_path, encoding, flag):
    content = "café\r\n".encode(encoding)
    write(tmp_path, {"a.txt": content, "b.txt.gz": gzip.compress(content)})
    assert texts(tmp_path, encoding=flag) == {"a.txt": "café\r\n", "b.txt.gz": "café\r\n"}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "it is empty"),
        (b"\x7fELF\2\1\1\0", "it is binary"),
        ("café".encode("cp1252"), "not valid text"),
        ("cafe".encode("utf-16-le"), "it is binary"),
        (b"x" * 101, "over the limit of 100"),
        (gzip.compress(b"x" * 9999), "over the limit of 100"),
        (gzip.compress(b"x" * 50)[:-6], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_a_bad_record(tmp_path, out, content, reason):
    source = write(tmp_path / "in", {"a.py": CODE, "bad": content, "c.py": CODE})
    options = {"input_format": "files", "max_record_size": 100}
    with pytest.raises(DataError, match=f"in/bad: .*{reason}.*\n.+\n--max-bad-records"):
        read(source, **options)
    build(source, out, **options, max_bad_records=1, format="jsonl")
    assert sorted(row["path"] for row in read_rows(out)) == ["a.py", "c.py"]
    assert json.loads(next(out.rglob("*rejects*")).read_text())["place"] == str(source / "bad")


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": CODE, "b.py": "import a, b\nimport c, d\n"},
        {"a.py": "x = 1\n", "b.py": "y = 2\n"},
        {"a.c": "int a, b;\nint c, d;\n", "README.md": PROSE},
        {"a.js": "f(a, b);\n", "package.json": json.dumps({"name": "a" * 99})},
        {"a.md": "| a | b |\n|---|---|\n| 1 | 2 |\n", "b.md": PROSE},
        {"a.txt": PROSE, "b.txt": PROSE},
        {"a.txt": "Well, no.\nYes, why?\n", "b.txt": "Oh, I see.\nFine, thanks.\n"},
        {"a.txt": "No mark here\nor here\n"},
        {"book": PROSE * 999},
    ],
    ids=range(9),
)
def test_code_and_prose_are_never_taken_for_a_table(tmp_path, files):
    with pytest.raises(DataError, match="--input-format files"):
        read(write(tmp_path, files))
    assert texts(tmp_path) == files


@pytest.mark.parametrize(
    "table",
    [
        "id,text\n1,It rained.\n2,It stopped.\n",
        "Notes of 2024.\n\nid\ttext\n1\tIt rained.\n2\tIt stopped.\n",
        'id,text\n1,"It rained.\n\nThen, at last,\nit\nall\nended."\n2,No.\n',
    ],
)
def test_a_table_of_sentences_in_a_txt_file_is_still_one(tmp_path, table):
    assert read(write(tmp_path, {"a.txt": table, "load.py": CODE})).column("id") == [1, 2]


def test_a_table_with_the_name_of_code_is_read_once_its_format_is_given(tmp_path):
    source = write(tmp_path, {"series.ts": "id,x\n1,2\n"})
    with pytest.raises(DataError, match="--input-format csv"):
        read(source)
    assert read(source, input_format="csv").rows == [{"id": 1, "x": 2}]
