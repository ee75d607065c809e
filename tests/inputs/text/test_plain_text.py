import numpy as np
import pytest

from preshuffle import DataError
from tests.quick_read import read, save

LINES = ["Hello, world", "", '  "NA"; 12\t', "007", "NA", "é"]


@pytest.mark.parametrize(
    ("end", "encoding"),
    [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "cp1252"), ("\r\n", "utf-16")],
)
def test_each_line_is_an_example_as_it_stands(tmp_path, end, encoding):
    source = save(tmp_path / "in.txt", end.join(LINES * 9).encode(encoding))
    named = {} if encoding.startswith("utf-8") else {"encoding": encoding}
    assert read(source, input_format="text", **named).column("text") == LINES * 9


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["one\ntwo\n", "люди\nдни\n", "one"])
def test_utf16_is_never_read_as_utf8(tmp_path, text, encoding):
    with pytest.raises(DataError, match="--encoding"):
        read(save(tmp_path / "in", text.encode(encoding)), input_format="text", max_bad_records=9)


@pytest.mark.parametrize("name", ["in.txt", "corpus"])
def test_prose_is_called_text_and_the_advice_works(tmp_path, name):
    source = save(tmp_path / name, "the first line\nthe second line\n")
    with pytest.raises(DataError, match=r"is a text file.*\nAdd --input-format text"):
        read(source)
    assert read(source, input_format="text").column("text") == ["the first line", "the second line"]


def test_a_web_page_is_text_only_under_the_name_of_one(tmp_path):
    lines = ["<!DOCTYPE html>", "<html>Sign in, please</html>"]
    source = save(tmp_path / "in/corpus.txt", "\n".join(lines))
    with pytest.raises(DataError, match=r"is an HTML page.*\n.*add \.html to its name"):
        read(source.parent, input_format="text")
    source.rename(f"{source}.html")
    assert read(source.parent, input_format="text").column("text") == lines


def test_text_that_starts_as_zlib_does_is_called_text(tmp_path):
    with pytest.raises(DataError, match="is a text file"):
        read(save(tmp_path / "in.txt", "x^2 is a square\n"))


def test_an_array_is_called_numpy_and_the_advice_works(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    np.save(tmp_path / "in.npy", array := np.arange(6).reshape(3, 2))
    with pytest.raises(DataError, match=r"is a NumPy array.*\nSave it as Parquet") as raised:
        read(tmp_path / "in.npy")
    assert "pq.write_table(pa.table({'x': list(array)}), PATH)" in str(raised.value)
    pq.write_table(pa.table({"x": list(array)}), tmp_path / "in.parquet")
    assert read(tmp_path / "in.parquet").column("x") == array.tolist()
