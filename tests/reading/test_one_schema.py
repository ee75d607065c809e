"""Values of different types meet by one rule: in a block, a file, a source or a build."""

import decimal

import pyarrow as pa
import pytest

from preshuffle import DataError
from tests.layouts import found_in, write_table
from tests.quick_read import ROOMY, blocks_in, read, save
from tests.rows import write_json, write_parquet
from tests.support import example, write_records

# The values that are read, those in Parquet, and those in an Example.
UNITED = [
    ([1, 0.5], [1.0, 0.5], [1.0, 0.5]),
    ([True, 2], [1, 2], [1, 2]),
    (["a", ["b", "c"]], [["a"], ["b", "c"]], ["a", ["b", "c"]]),
    ([[], 1, [2.5, 3.5]], [[], [1.0], [2.5, 3.5]], [None, 1.0, [2.5, 3.5]]),
    ([None, "a"], [None, "a"], [None, "a"]),
]
FROM_JSON = [
    (["NA", 1, "", 2], [None, 1, None, 2], [None, 1, None, 2]),
    (["NA", "US", ""], ["NA", "US", ""], ["NA", "US", ""]),
    (["NA", "-"], ["NA", "-"], ["NA", "-"]),
    (["NA", ["a", "b"]], [["NA"], ["a", "b"]], ["NA", ["a", "b"]]),
]
FROM_PARQUET = [
    (["a", b"b"], [b"a", b"b"], ["a", "b"]),
    ([1, decimal.Decimal("0.5")], [1, decimal.Decimal("0.5")], [1.0, 0.5]),
]


def write(how, folder, values):
    rows = [{"id": number, "v": value} for number, value in enumerate(values)]
    if how == "lines":
        return write_json(folder / "in.jsonl", rows)
    if how == "json files":
        for row in rows:
            write_json(folder / f"{row['id']}.jsonl", [row])
        return folder
    paths = [write_parquet(folder / f"{x['id']}.parquet", pa.Table.from_pylist([x])) for x in rows]
    return paths if how == "sources" else folder


@pytest.mark.parametrize(
    ("how", "values", "in_parquet", "in_examples"),
    [(how, *case) for how in ("lines", "json files") for case in UNITED + FROM_JSON]
    + [(how, *case) for how in ("parquet files", "sources") for case in UNITED + FROM_PARQUET],
    ids=str,
)
def test_what_loses_nothing_is_united(tmp_path, how, values, in_parquet, in_examples):
    source = write(how, tmp_path, values)
    blocks, _ = blocks_in(ROOMY, source, format="parquet")
    in_one_block = [row["v"] for block in blocks for row in block["payload"].to_pylist()]
    assert found_in(source, format="parquet").column("v")["train"] == in_one_block == in_parquet
    assert read(source).column("v") == in_examples


@pytest.mark.parametrize("format_", ["tfrecord", "parquet"])
@pytest.mark.parametrize("how", ["lines", "json files", "parquet files", "sources"])
@pytest.mark.parametrize(
    ("values", "type_", "cured"),
    [
        ([1, "one"], "text", ["1", "one"]),
        ([0.5, 2**53 + 1], "float", [0.5, 2.0**53]),
        ([{"a": 1}, 2, "x"], "json", ['{"a":1}', "2", '"x"']),
    ],
    ids=str,
)
def test_what_would_change_is_refused_until_it_has_a_type(
    tmp_path, format_, how, values, type_, cured
):
    source = write(how, tmp_path, values)
    with pytest.raises(DataError, match=r"(?s)The column 'v' has .*--types"):
        found_in(source, format=format_)
    assert found_in(source, format=format_, types=f"v={type_}").column("v")["train"] == cured


def test_a_key_with_a_slash_and_a_key_within_an_object_are_one_feature(tmp_path):
    path = write_json(tmp_path / "in.jsonl", [{"a/b": 1}, {"a": {"b": 2}}, {"c": 0}, {"a/b": 4}])
    assert read(path).column("a/b") == [1, 2, None, 4]


def test_an_empty_file_has_no_say(tmp_path):
    write_parquet(
        tmp_path / "a.parquet", {"x": pa.array([], "double"), "y": pa.array([], "double")}
    )
    write_parquet(tmp_path / "b.parquet", {"x": ["one"]})
    found = found_in(tmp_path, format="parquet")
    assert (found.rows, found.warnings) == ({"train": [{"x": "one"}]}, "")


@pytest.mark.parametrize("format_", ["tfrecord", "parquet", "jsonl"])
def test_unique_by_finds_a_field_within_a_list(tmp_path, format_):
    rows = [{"pos": [{"text": "a"}, {"text": "b"}]}, {"pos": [{"text": "c"}]}]
    path = write_json(tmp_path / "in.jsonl", rows)
    (block,), _ = blocks_in(ROOMY, path, format=format_, unique_by="pos/text", batch_size=2)
    excerpts = [[x["excerpt"] for x in values] for values in block["values"].to_pylist()]
    assert excerpts == [[b"a", b"b"], [b"c"]]


@pytest.mark.parametrize("format_", ["tfrecord", "parquet"])
@pytest.mark.parametrize("whole", ["9007199254740993", "-123456789012345678901"])
def test_a_whole_cell_among_floats_is_not_rounded_until_it_has_a_type(tmp_path, format_, whole):
    path = save(tmp_path / "in.csv", f"id,v\n1,0.5\n2,{whole}\n")
    with pytest.raises(DataError, match=r"(?s)line 3: .* whole number among floats.*v=text"):
        found_in(path, format=format_)
    assert found_in(path, format=format_, types="v=text").column("v")["train"] == ["0.5", whole]
    rounded = found_in(path, format=format_, types="v=float").column("v")["train"]
    assert rounded == pytest.approx([0.5, float(whole)])


def test_large_cells_that_a_float_holds_are_floats(tmp_path):
    path = save(tmp_path / "in.csv", f"id,v\n1,0.5\n2,{10**20}\n3,{-(2**60)}\n4,1.1e30\n5,\n")
    values = found_in(path, format="parquet").column("v")["train"]
    assert values == [0.5, 1e20, -(2.0**60), 1.1e30, None]


@pytest.mark.parametrize(
    ("type_", "word", "missing", "kept"),
    [
        ("int64", "9007199254740993", 2**53 + 1, 2**53),
        ("uint64", str(2**64 - 1), 2**64 - 1, 2**64 - 2),
        ("int8", "-9.0", -9, 9),
        ("float32", "-999.9", -999.9, 0.5),
        ("float64", "-999.9", -999.9, -999.9000001),
    ],
)
def test_na_values_are_compared_in_the_type_of_the_column(tmp_path, type_, word, missing, kept):
    path = write_parquet(tmp_path / "in.parquet", {"v": pa.array([missing, kept], type_)})
    found = found_in(path, format="parquet", na_values=f"NA,nan,9.5,1e400,{word}")
    assert found.column("v")["train"] == [None, kept]


@pytest.mark.parametrize("how", ["lines", "json files"])
def test_a_word_like_none_beside_objects_is_not_taken_for_a_null(tmp_path, how):
    source = write(how, tmp_path, [{"name": "search"}, "none"])
    found = found_in(source, format="parquet").column("v")["train"]
    assert found == ['{"name":"search"}', '"none"']


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_hive_folder_gives_its_value_to_the_files_without_that_column(tmp_path, suffix):
    write_table(tmp_path / "year=2023" / f"a.{suffix}", [{"id": 1, "year": 1999}])
    write_table(tmp_path / "year=2024" / f"a.{suffix}", [{"id": 2}])
    assert read(tmp_path).column("year") == [1999, 2024]


def test_a_hive_folder_gives_its_value_to_the_lines_without_that_key(tmp_path):
    rows = [{"id": n, "year": 1999} if n % 3 else {"id": n} for n in range(30)]
    write_json(tmp_path / "year=2024" / "a.jsonl", rows)
    assert read(tmp_path).column("year") == [2024, 1999, 1999] * 10


def test_a_selected_column_may_be_in_only_one_source(tmp_path):
    sources = [save(tmp_path / "a.csv", "id,x,y\n1,2,3\n"), save(tmp_path / "b.csv", "id,y\n4,5\n")]
    found = found_in(sources, format="parquet", columns="id,x")
    assert found.rows == {"train": [{"id": 1, "x": 2}, {"id": 4, "x": None}]}
    assert "The column 'x' is in" in found.warnings
    with pytest.raises(DataError, match="--columns names 'z'"):
        found_in(sources, format="parquet", columns="id,z")


def test_copied_lines_that_spell_the_class_in_two_ways_are_told_how_to_agree(tmp_path):
    write_json(tmp_path / "a.jsonl", [{"id": 1, "label": "x"}])
    write_json(tmp_path / "b.jsonl", [{"id": 2, "Label": "y"}])
    with pytest.raises(DataError, match=r"(?s)has the key 'Label', and not 'label'.*--columns"):
        found_in(tmp_path, format="jsonl", class_by="label")
    found = found_in(tmp_path, format="jsonl", class_by="label", columns="id,label")
    assert found.rows == {"train": [{"id": 1, "label": "x"}, {"id": 2, "label": "y"}]}


def test_a_small_table_beside_records_is_named_as_another_format(tmp_path):
    write_records(tmp_path / "a.tfrecord", [example(id=n) for n in range(9)])
    save(tmp_path / "b.csv", "id\n1\n")
    with pytest.raises(DataError, match=r"(?s)are in different formats.*glob"):
        found_in(tmp_path)
    assert read(tmp_path / "*.tfrecord").column("id") == list(range(9))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_null_in_a_files_own_column_is_not_filled_from_its_hive_folder(tmp_path, suffix):
    rows = [{"id": 1, "year": 1999}, {"id": 2, "year": None}]
    if suffix == "csv":
        save(tmp_path / "year=2023" / "a.csv", "id,year\n1,1999\n2,\n")
    else:
        write_table(tmp_path / "year=2023" / "a.parquet", rows)
    write_table(tmp_path / "year=2024" / f"a.{suffix}", [{"id": 3}])
    assert read(tmp_path).column("year") == [1999, None, 2024]
