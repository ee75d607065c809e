"""Tables through the whole build, read back with TensorFlow."""

import csv
import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import preshuffle
from preshuffle import DataError, UsageError
from tests.quick_read import ROOMY, read, read_within, save
from tests.support import TINY, build, example, read_records, shard_bytes, values, write_records

ROWS = [{"id": i, "label": "abc"[i % 3], "x": i / 4 if i % 5 else None} for i in range(120)]


def write(path, rows=ROWS):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=50)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    else:
        save(path, "\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.slow
def test_every_format_and_budget_gives_the_same_shards(tmp_path):
    options = {"class_by": "label", "batching": "pure", "batch_size": 8}
    built = []
    for suffix, budget in (("csv", TINY), ("jsonl", None), ("parquet", None)):
        out = tmp_path / f"out{len(built)}"
        build(write(tmp_path / f"in.{suffix}"), out, budget, **options)
        built.append(shard_bytes(out))
    assert all(each == built[0] for each in built)
    records = read_records(out)
    assert sorted(values(records, "id")) == list(range(120))
    assert all(len(set(values(records[at : at + 8], "label"))) == 1 for at in range(0, 120, 8))


def test_the_rejects_file_has_each_bad_row_as_it_was_in_order(tmp_path, out):
    lines = ["id,label", "1,a", "2", "3,", "x,b", '5,"b', "6,b"]
    options = {"class_by": "label", "types": "id=int", "max_bad_records": 4}
    manifest = build(save(tmp_path / "in.csv", "\r\n".join(lines)), out, **options)
    rejects = [json.loads(line) for line in (out / "_rejects.jsonl").read_text().splitlines()]
    assert [(r["place"], r["content"]) for r in rejects] == [
        (f"{tmp_path}/in.csv, line {number}", lines[number - 1]) for number in (3, 4, 5, 6)
    ]
    for reject, word in zip(rejects, ["ragged", "is empty", "integer", "stray"], strict=True):
        assert word in reject["reason"]
    assert (sorted(values(read_records(out), "id")), manifest["inputs"]["rejected"]) == ([1, 6], 4)


@pytest.mark.parametrize("options", [{}, {"format": "tfds", "name": "rows"}])
@pytest.mark.parametrize("row", ["3,", "NA,"])
def test_an_empty_class_is_called_empty_in_every_format(tmp_path, out, options, row):
    table = save(tmp_path / "in.csv", f"id,label\n1,a\n{row}\n")
    with pytest.raises(DataError, match="line 3: the feature 'label' is empty"):
        build(table, out, class_by="label", **options)


def test_tfds_loads_a_table_with_its_class_as_a_label(tmp_path, out):
    import tensorflow_datasets as tfds

    build(write(tmp_path / "in.csv"), out, class_by="label", format="tfds", name="rows")
    builder = tfds.builder_from_directory(str(out / "rows/1.0.0"))
    names = builder.info.features["label"].names
    loaded = {x["id"]: names[x["label"]] for x in builder.as_dataset("train").as_numpy_iterator()}
    assert loaded == {row["id"]: row["label"] for row in ROWS}


def test_sources_of_different_formats_mix(tmp_path):
    record = write_records(tmp_path / "in.tfrecord", [example(id=7, label="z")])
    tables = [write(tmp_path / f"in.{suffix}", ROWS[:2]) for suffix in ("csv", "json", "parquet")]
    assert read([*tables, record], class_by="label").column("id") == [0, 1, 0, 1, 0, 1, 7]


def test_a_mismatch_with_copied_records_names_the_feature_and_both_files(tmp_path):
    table, record = write(tmp_path / "in.csv"), tmp_path / "in.tfrecord"
    with pytest.raises(DataError, match=r"'id' is int64 in \S*in.csv, line 2, but float in .*d"):
        read([table, write_records(record, [example(id=0.5, label="z")])])
    warnings = read([table, write_records(record, [example(id=1, Label="z")])]).warnings
    assert f"'label' is in {table}, but not in {record}. Did you mean 'Label'?" in warnings


def test_formats_do_not_mix_within_a_source(tmp_path):
    write(tmp_path / "in.csv"), write(tmp_path / "in.parquet")
    with pytest.raises(DataError, match="different formats"):
        read(tmp_path)


def test_a_table_flag_without_a_table_is_refused(tmp_path):
    with pytest.raises(UsageError, match="--columns applies to CSV"):
        read(write_records(tmp_path / "in.tfrecord", [example(id=1)]), columns="id")


def test_input_format_overrides_the_suffix(tmp_path):
    assert read(save(tmp_path / "in.json", "a\nx\n"), input_format="csv").rows == [{"a": "x"}]


@pytest.mark.parametrize(
    ("name", "options", "label", "counts"),
    [
        ("text/winequality-red.csv", {"delimiter": ";"}, "quality", [10, 53, 681, 638, 199, 18]),
        ("text/penguins.csv", {}, "species", [152, 68, 124]),
        ("parquet/taxi.parquet", None, "payment_type", [6480, 3448, 4, 48, 1, 1, 18]),
        ("text/banking77_train.csv", {}, "category", None),
    ],
)
def test_public_tables_read_as_arrow_reads_them(shared_data, name, options, label, counts):
    from pyarrow import csv as arrow_csv

    path = shared_data / name
    types = None
    if options is None:
        with pytest.raises(DataError, match="--types dropoff_census_tract=int keeps"):
            read_within(ROOMY, path)
        table, types = pq.read_table(path), "dropoff_census_tract=int"
        tracts = table["dropoff_census_tract"].cast(pa.int64())
        table = table.drop_columns("dropoff_census_tract")
        table = table.append_column("dropoff_census_tract", tracts)
    else:
        parse = arrow_csv.ParseOptions(newlines_in_values=True, **options)
        table = arrow_csv.read_csv(path, parse_options=parse)
    result = read_within(ROOMY, path, class_by=label, types=types)
    rows = result.rows
    kinds = {"int64": "int64", "double": "float", "string": "bytes"}
    assert result.kinds == {field.name: kinds[str(field.type)] for field in table.schema}
    assert rows == [
        {k: float(np.float32(x)) if isinstance(x, float) else x for k, x in row.items()}
        for row in table.to_pylist()
    ]
    sizes = [size for _, size in sorted(Counter(row[label] for row in rows).items())]
    assert sizes == counts if counts else (len(sizes), sum(sizes)) == (77, 10_003)


def test_impalas_nested_columns_are_refused_by_name(shared_data):
    path = shared_data / "parquet/nullable.impala.parquet"
    with pytest.raises(DataError, match=r"'int_array_Array' .* lists within lists.*'int_map'"):
        read(path)
    result = read(path, columns="id,nested_struct/A")
    assert result.column("id") == list(range(1, 8))
    assert result.column("nested_struct/A") == [1, None, None, None, None, None, 7]


def test_numbers_never_take_the_names_of_another_table(tmp_path, out, cli):
    (tmp_path / "p.csv").write_text("x,label\n1,0\n2,1\n")
    (tmp_path / "q.csv").write_text("x,label\n3,cat\n4,dog\n")
    sources = ["--input", tmp_path / "p.csv", "--input", tmp_path / "q.csv"]
    result = cli("build", *sources, "--output", out, "--class-by=label", "--format=tfds")
    assert result.returncode == 1
    assert "a name in" in result.stderr and "a number in" in result.stderr


def test_resize_is_refused_for_tables(tmp_path, out, cli):
    (tmp_path / "p.csv").write_text("x,label\n1,0\n")
    result = cli("build", "--input", tmp_path / "p.csv", "--output", out, "--resize=8x8")
    assert result.returncode == 2


def test_a_column_without_any_value_is_left_out_by_the_reader(tmp_path, out, cli):
    table = pa.table({"id": [1, 2], "nothing": pa.array([None, None], pa.float64())})
    pq.write_table(table, tmp_path / "p.parquet")
    build(tmp_path / "p.parquet", out, batch_size=2)
    data = preshuffle.load(out)
    assert [list(batch.features) for batch in data] == [["id"]]
    assert [list(batch) for batch in data.as_tf_dataset()] == [["id"]]
    assert cli("inspect", out, "--html", tmp_path / "page.html").returncode == 0
