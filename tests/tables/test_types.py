import numpy as np
import pytest

from preshuffle import DataError
from tests.layouts import found_in
from tests.quick_read import read, save


@pytest.fixture
def column(tmp_path):
    def read_column(cells, **options):
        text = "n;x\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))
        return read(save(tmp_path / "in.csv", text), **options)

    return read_column


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "", "-3", "+4", " 5 "], "int64", [1, None, -3, 4, 5]),
        (["1", "NA", "null", "?", " "], "int64", [1, None, None, None, None]),
        (["1"] * 20 + ["0.5"], "float", [1] * 20 + [0.5]),
        (["1"] * 20 + ["x"] * 4, "bytes", ["1"] * 20 + ["x"] * 4),
        (["1e3", ".5", "2.", "-inf", "NaN"], "float", [1000, 0.5, 2, -np.inf, None]),
        (["12", "007", "NA"], "bytes", ["12", "007", "NA"]),
        (["003.1", "4.2"], "bytes", ["003.1", "4.2"]),
        (["NA", "US", "", " x "], "bytes", ["NA", "US", None, " x "]),
        (["0x1F", "1"], "bytes", ["0x1F", "1"]),
        ([2**63 - 1, -(2**63)], "int64", [2**63 - 1, -(2**63)]),
        ([2**63, 1], "bytes", [str(2**63), "1"]),
        (["true", "FALSE", "NA"], "int64", [1, 0, None]),
        (["true", "2"], "bytes", ["true", "2"]),
        (["1,5", "1,250", "1.234,5"], "float", [1.5, 1.25, 1234.5]),
        (["1,234.5", "1,234"], "float", [1234.5, 1234]),
        (["1,234,567", "1,234"], "int64", [1234567, 1234]),
        (["1.250"], "float", [1.25]),
        (["2024-01-31", "10.0.0.1"], "bytes", ["2024-01-31", "10.0.0.1"]),
        (["", ""], "none", [None, None]),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_type_follows_from_every_row(column, either_path, cells, kind, values):
    result = column(cells)
    assert (result.kinds["x"], result.column("x")) == (kind, values)
    assert result.inputs.schema["x"].min_count == (None not in values)


def test_a_type_follows_from_every_file(tmp_path):
    save(tmp_path / "in/1.csv", "a,b,c\n1,1,\n")
    save(tmp_path / "in/2.csv", "a,b,c\n1.5,01,2\n")
    assert read(tmp_path / "in").kinds == {"a": "float", "b": "bytes", "c": "int64"}


def test_other_columns_tell_the_decimal_mark(tmp_path):
    assert read(save(tmp_path / "a.csv", "a;b\n1,250;0,5\n")).rows == [{"a": 1.25, "b": 0.5}]
    assert read(save(tmp_path / "b.csv", "a;b\n1.250;0,5\n")).rows == [{"a": 1250, "b": 0.5}]


def test_without_semicolons_a_decimal_comma_is_doubtful(tmp_path):
    with pytest.raises(DataError, match=r"'3,7' in .* may be a fraction or a list"):
        read(save(tmp_path / "a.tsv", "a\tb\n1\t3,7\n"))
    assert read(save(tmp_path / "c.tsv", "a\tb\n1\t1.234,5\n")).column("b") == [1234.5]
    with pytest.raises(DataError, match="--decimal"):
        read(save(tmp_path / "b.tsv", "a\tb\n1.250\t3,7\n"))


def test_na_values_replace_the_usual_words_in_every_column(column):
    assert column(["x", "NA", "-"], na_values="NA").column("x") == ["x", None, "-"]
    assert column(["1", "-999"], na_values="-999").column("x") == [1, None]
    assert column(["1", "NA"], na_values="").column("x") == ["1", "NA"]


@pytest.mark.parametrize(
    ("cells", "type_", "values"),
    [
        (["007", "12.0", "1e3", "NA", "true"], "int", [7, 12, 1000, None, 1]),
        (["007", "1"], "float", [7.0, 1.0]),
        (["1.50", "NA"], "text", ["1.50", "NA"]),
    ],
)
def test_types_override(column, cells, type_, values):
    found = column(cells, types=f"x={type_}").column("x")
    assert [(x, type(x)) for x in found] == [(x, type(x)) for x in values]


@pytest.mark.parametrize("cell", ["1.5", "abc", "0x1F", str(2**63)])
def test_a_cell_that_does_not_fit_its_given_type_is_a_bad_record(column, cell):
    with pytest.raises(DataError, match=f"line 3: '{cell}' in the column 'x' is not a 64-bit"):
        column(["1", cell, "3"], types="x=int")
    assert column(["1", cell, "3"], types="x=int", max_bad_records=1).column("x") == [1, 3]


@pytest.mark.parametrize(
    ("cells", "odd"),
    [
        (["1", "2", "12kg"], "12kg"),
        (["1"] * 50 + ["tbd"] * 4, "tbd"),
        (["0.5"] * 5 + ["#DIV/0!"] * 4, "#DIV/0!"),
        (["1,5", "2.5"], "1,5"),
    ],
)
def test_a_few_cells_do_not_make_text_of_numbers_unasked(column, cells, odd):
    with pytest.raises(DataError, match=f"mostly numbers, but has '{odd}' in"):
        column(cells)
    numbers = [None if cell == odd else float(cell) for cell in cells]
    assert column(cells, na_values=[odd]).column("x") == numbers
    assert column(cells, types="x=float", max_bad_records=9).column("x") == [*filter(None, numbers)]
    assert column(cells, types="x=text").column("x") == cells


def test_codes_that_are_often_numbers_stay_text(column):
    tickets = ["113803", "373450", "A/5 21171"] * 4
    result = column(tickets)
    assert result.column("x") == tickets
    assert "is kept as text because of 'A/5 21171' in" in result.warnings
    assert column(["1", "2", "007"]).warnings == column(["1", "a", "b"]).warnings == ""


@pytest.mark.parametrize(
    ("cells", "cause", "rounded"),
    [
        (["0.123456789", "1e39"], "infinite or 0", [np.float32(0.123456789), np.inf]),
        (["0.5", "-1e-50"], "infinite or 0", [0.5, 0]),
        (["7.0", "16777217.0"], "ids or times", [7, 16777216]),
        (["1700000000.25", "1700000001.5"], "ids or times", [1700000000, 1700000000]),
    ],
)
def test_float32_does_no_worse_than_round_a_measurement(column, tmp_path, cells, cause, rounded):
    with pytest.raises(DataError, match=f"(?s){cause}.*--types x=text.*--types x=float"):
        column(cells)
    assert found_in(tmp_path / "in.csv", format="parquet").column("x") == {
        "train": [*map(float, cells)]
    }
    assert column(cells, types="x=text").column("x") == cells
    assert column(cells, types="x=float").column("x") == rounded


def test_one_fraction_anywhere_shows_that_large_numbers_are_measurements(column):
    assert "loses digits" in column(["16777217"] * 30 + ["0.5"]).warnings
    assert "loses digits" in column(["5.97216812345e24"]).warnings


@pytest.mark.parametrize("cell", ["41.8809944", "16777217", "0,123456789"])
def test_lost_digits_are_warned_of(column, cell):
    half = "0,5" if "," in cell else "0.5"
    shown = str(float(cell.replace(",", "."))).removesuffix(".0")
    assert f"loses digits of 'x', such as '{shown}'" in column([half, cell]).warnings
    assert column([half, cell], types="x=float").warnings == ""


def test_digits_that_float32_keeps_are_not(column):
    kept = ["0.1", "123456.0", "0.000123456", "1234567.5", "0.100000001", "0.10000000149011612"]
    assert column(kept).warnings == column(["16777217"]).warnings == ""


def test_columns_select_and_wrong_names_get_a_suggestion(tmp_path):
    path = save(tmp_path / "in.csv", "Size,colour,id\n1,red,2\n")
    assert read(path, columns="size,id").rows == [{"size": 1, "id": 2}]
    assert read(path, types="id=skip").rows == [{"Size": 1, "colour": "red"}]
    for options in ({"columns": "color"}, {"types": "color=text"}, {"class_by": "color"}):
        with pytest.raises(DataError, match="Did you mean 'colour'"):
            read(path, **options)
    with pytest.raises(DataError, match="Add it to --columns"):
        read(path, columns="id", class_by="colour")


def test_classes_that_look_alike_are_pointed_out(column):
    assert "both 'Cat' and 'cat'" in column(["cat", "dog", "Cat"], class_by="x").warnings
    assert r"'e\u0301t' and '\xe9t'" in column(["ét", "e\u0301t"], class_by="x").warnings
    assert column(["a", "A"], class_by="x").warnings == column(["cat", "Cat"]).warnings == ""


def test_for_tfds_a_text_class_is_a_label_and_a_missing_value_is_absent(tmp_path):
    paths = [
        save(tmp_path / "a.csv", "c,x\nfig,\nplum,1\n"),
        save(tmp_path / "b.csv", "c,x\nash,2\n"),
    ]
    result = read(paths, class_by="c", format="tfds")
    assert result.inputs.schema["c"].names == ("ash", "fig", "plum")
    assert result.rows == [{"c": 1}, {"c": 2, "x": 1}, {"c": 0, "x": 2}]
    assert read(paths, class_by="c", format="tfds", types="c=text").column("c")[0] == "fig"
