"""Each program's metadata is kept only while it is true, and that program reads the result."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from preshuffle import DataError
from preshuffle.inputs.parquet.column_chunk import ColumnChunk
from preshuffle.outputs.parquet import writer
from preshuffle.records.rows.other_readers import lasting
from preshuffle.records.rows.row_schema import RowSchema, unite
from tests.layouts import advised
from tests.quick_read import CRAMPED, ROOMY, blocks_in
from tests.rows import read_table, shards, write_parquet
from tests.support import build

SPARK = b"org.apache.spark.sql.parquet.row.metadata"


def written(source, **options):
    """One shard as a build writes it, but with the rows in reverse order and without Beam."""
    blocks, inputs = blocks_in(ROOMY, source, format="parquet", **options)
    assert blocks_in(CRAMPED, source, format="parquet", **options)[1] == inputs
    rows = pa.concat_arrays([block["payload"] for block in blocks])[::-1]
    folder = (source[0].parent if isinstance(source, list) else source).parent
    batches = [(np.array([0]), np.array([len(rows)]))]
    writer.write_parquet([rows], batches, inputs.rows, "none", path := folder / "shard")
    return path


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def test_polars_keeps_an_enum_only_while_it_lists_every_value(source):
    import polars as pl

    size = pl.Enum([f"s{n}" for n in range(200)])
    for name, trees in (("a", ["elm", "fir"]), ("b", ["oak", "elm"])):
        tree = pl.Series(trees, dtype=pl.Enum(trees))
        columns = {"tree": tree, "size": pl.Series(["s7", "s199"], dtype=size)}
        frame = pl.DataFrame(columns).with_columns(all=pl.concat_list("tree"))
        frame.write_parquet(source / f"{name}.parquet")
    for given in (source, sorted(source.iterdir())):
        found = pl.read_parquet(written(given))
        assert sorted(found["tree"].to_list()) == ["elm", "elm", "fir", "oak"]
        assert found["all"].to_list() == [[x] for x in found["tree"]]
        assert found.schema["size"] == size
    found = pl.read_parquet(written(source, na_values="s7"))
    assert (found.schema["size"], found["size"].null_count()) == (size, 2)
    assert pl.read_parquet(written(source, types="size=text")).schema["size"] == pl.String


@pytest.mark.parametrize("ids", [range(10, 16, 2), [10, 12, 14]])
def test_each_row_keeps_its_pandas_index(source, ids):
    import pandas as pd

    frame = pd.DataFrame({"x": [10, 12, 14]}, pd.Index(ids, name="id"))
    frame.to_parquet(source / "a.parquet", row_group_size=1)
    pd.testing.assert_frame_equal(pd.read_parquet(written(source)), frame[::-1])
    assert pd.read_parquet(written(source, columns="x")).index.tolist() == [0, 1, 2]
    assert pq.read_table(written(source, columns="id")).to_pydict() == {"id": [14, 12, 10]}


def test_a_range_without_a_name_numbers_no_shuffled_rows(source):
    import pandas as pd

    pd.DataFrame({"x": range(9)})[5:].to_parquet(source / "a.parquet")
    assert pd.read_parquet(written(source)).index.tolist() == [0, 1, 2, 3]


def test_pandas_gets_the_dtypes_that_the_columns_have_now(source):
    import pandas as pd

    first = {"wide": pd.array([1], "Int8"), "n": [1], "t": pd.array([7], "Int64"), "Up": ["a"]}
    second = {"wide": [0.5], "n": pd.array([None], "Int64"), "t": [8], "up": ["b"]}
    for name, columns in (("a", first), ("b", second)):
        frame = pd.DataFrame(columns | {"c": pd.Categorical([name])})
        frame.attrs = {"file": name}
        frame.to_parquet(source / f"{name}.parquet")
    found = pd.read_parquet(written(source, types="t=text", na_values="?"))
    assert (found["wide"].tolist(), found["t"].tolist()) == ([0.5, 1.0], ["8", "7"])
    assert (found["n"].dtype, list(found["c"].cat.categories)) == ("Int64", ["a", "b"])
    assert (found["Up"].tolist(), found.attrs) == (["b", "a"], {})


def test_a_hive_column_may_join_columns_whose_names_are_numbers(source):
    import pandas as pd

    (source / "land=no").mkdir()
    pd.DataFrame([[1, 2]]).to_parquet(source / "land=no/0.parquet")
    assert pd.read_parquet(written(source)).to_dict("records") == [{"0": 1, "1": 2, "land": "no"}]


def test_na_values_leaves_columns_their_types(source):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2))
    columns = {"t": tensors, "v": pa.array([[1, 7], [2, 3]], pa.list_(pa.int8(), 2))}
    path = write_parquet(source / "a", columns | {"u": pa.array([bytes(16)] * 2, pa.uuid())})
    found = pq.read_table(written(source, na_values="7"))
    assert found.schema == pq.read_schema(path)
    assert found.select(["t", "v"]).to_pydict() == {
        "t": [[4, 5, 6, None], [0, 1, 2, 3]],
        "v": [[2, 3], [1, None]],
    }


def points(path, x, crs):
    import geopandas

    frame = geopandas.GeoDataFrame({"x": [x]}, geometry=geopandas.points_from_xy([x], [0]), crs=crs)
    frame.to_parquet(path, write_covering_bbox=True)


@pytest.mark.slow
def test_geoparquet_keeps_its_crs_and_loses_one_files_extent(source):
    import duckdb
    import geopandas

    points(source / "a.parquet", 1, 3857)
    points(source / "b.parquet", 50, 3857)
    found = geopandas.read_parquet(shard := written(source), bbox=(40, -1, 60, 1))
    assert (found.crs.to_epsg(), found["x"].tolist()) == (3857, [50])
    assert "bbox" not in json.loads(pq.read_schema(shard).metadata[b"geo"])["columns"]["geometry"]
    assert "GEOMETRY" in duckdb.sql(f"describe from read_parquet('{shard}')").fetchall()[1][1]
    found = geopandas.read_parquet(written(source, columns="geometry"), bbox=None)
    assert (found.crs.to_epsg(), found.geometry.x.tolist()) == (3857, [50, 1])
    assert b"covering" not in pq.read_schema(shard).metadata[b"geo"]
    assert b"geo" not in pq.read_schema(written(source, columns="x")).metadata

    points(source / "b.parquet", 50, 4326)
    with pytest.raises(DataError, match=r"EPSG:3857 in .*a.parquet, but .*CRS84 in .*b\.") as error:
        written(source)
    assert len(pq.read_table(written(source, types=advised(str(error.value), "--types")))) == 2
    geopandas.read_parquet(source / "b.parquet").to_crs(3857).to_parquet(source / "b.parquet")
    assert geopandas.read_parquet(written(source)).crs.to_epsg() == 3857


@pytest.mark.slow
def test_datasets_keeps_names_and_images_through_a_selection(source, tmp_path):
    import datasets

    label = datasets.ClassLabel(names=["cat", "dog"])
    inner = {"kind": datasets.List(label), "n": datasets.Value("int8")}
    features = datasets.Features(image=datasets.Image(), at=inner, n=datasets.Value("int8"))
    columns = {"image": [{"bytes": b"x"}], "at": [{"kind": [1], "n": 2}], "n": [3]}
    datasets.Dataset.from_dict(columns, features).to_parquet(source / "a.parquet")
    shard = written(source, columns="image,at/kind,n", types="n=float", na_values="?")
    assert datasets.Dataset.from_parquet(str(shard), cache_dir=tmp_path / "cache").features == {
        "image": datasets.Image(),
        "at": {"kind": datasets.List(label)},
        "n": datasets.Value("float64"),
    }
    said = json.loads(pq.read_schema(shard).metadata[b"huggingface"])
    assert list(said["info"]["features"]) == ["image", "at"]


def noted(table_notes, **columns):
    fields = [pa.field(name, kind, metadata=notes) for name, (kind, notes) in columns.items()]
    return pa.table([pa.array([1], x.type) for x in fields], pa.schema(fields, table_notes))


def test_unknown_notes_stay_while_nothing_that_they_may_tell_of_has_changed(source):
    def notes(**options):
        arrow = pq.read_schema(written(source, **options))
        return [arrow.metadata or None, *(field.metadata for field in arrow)]

    about = {"licence": "CC0", "sorted_by": "x", "numRows": "1"}
    x, y = (pa.int8(), {"unit": "m", "PARQUET:field_id": "1"}), (pa.int8(), {"unit": "s"})
    write_parquet(source / "a.parquet", noted(about | {"host": "a"}, x=x, y=y))
    write_parquet(source / "b.parquet", noted(about | {"host": "b"}, x=x, y=(y[0], {"unit": "h"})))
    assert notes() == [{b"licence": b"CC0"}, {b"unit": b"m"}, None]
    assert notes(columns="x") == [None, {b"unit": b"m"}]
    assert notes(types="x=text") == [None, None, None]


def described_for_spark(**types):
    kinds = {"integer": pa.int32(), "long": pa.int64(), "date": pa.date32()}
    fields = [{"name": x, "type": t, "nullable": True, "metadata": {}} for x, t in types.items()]
    notes = {SPARK: json.dumps({"type": "struct", "fields": fields})}
    return noted(notes, **{name: (kinds[word], None) for name, word in types.items()})


def test_sparks_schema_is_that_of_the_shard_or_is_left_out(source):
    """tests/cluster reads such shards with Spark itself."""

    def said(**options):
        text = (pq.read_schema(written(source, **options)).metadata or {}).get(SPARK)
        return text and {x["name"]: x["type"] for x in json.loads(text)["fields"]}

    write_parquet(source / "p=1/a.parquet", described_for_spark(n="integer", d="date"))
    write_parquet(source / "p=2/a.parquet", described_for_spark(n="long", d="date"))
    assert said() == {"n": "long", "d": "date", "p": "long"}
    assert said(columns="d") == {"d": "date"}
    write_parquet(source / "p=3/a.parquet", {"n": [1], "d": pa.array([1], "date32"), "l": [[1]]})
    assert said() is None


def test_the_notes_do_not_depend_on_how_the_files_are_grouped():
    import pandas as pd

    frames = [{"n": pd.array([1], "Int32")}, {"n": pd.array([1], "Int64"), "m": [1]}, {"n": [None]}]
    tables = [pa.table(pd.DataFrame(x)) for x in frames]
    tables += [described_for_spark(n="long"), described_for_spark(n="integer", m="long")]
    tables += [noted({"a": "b"}, n=(pa.int64(), {"unit": unit})) for unit in "ms"]
    schemas = [RowSchema.of(lasting(table.schema), "") for table in tables]
    for a, b, c in itertools.product(schemas, repeat=3):
        assert unite([a, unite([b, c])]).encode() == unite([a, b, c]).encode()


@pytest.mark.parametrize("key", ["pandas", "geo", "huggingface", SPARK])
@pytest.mark.parametrize("text", ["", "[]", '{"columns": [1], "fields": 1, "info": null}'])
def test_a_document_that_its_own_program_could_not_read_is_left_out(source, key, text):
    write_parquet(source / "a.parquet", pa.table({"x": [1]}, metadata={key: text}))
    assert not pq.read_schema(written(source)).metadata


def renamed_and_halved(table):
    """Keeps the notes of the table and of `tree`, as functions that copy a schema do."""
    trees = pa.array(["oak"] * len(table)).cast(table["tree"].type)
    table = table.set_column(0, table.field("tree"), trees)
    return table.set_column(1, "half", pa.array(table["half"].to_numpy() / 2))


@pytest.mark.slow
def test_map_keeps_the_notes_of_the_columns_that_it_passes_on(source, out):
    import pandas as pd
    import polars as pl

    enums = pl.DataFrame({"tree": ["elm"], "kept": ["fir"]}).cast(pl.Enum(["elm", "fir"]))
    enums.write_parquet(source / "a.parquet")
    enums = pq.read_table(source / "a.parquet")
    table = pa.table(pd.DataFrame({"half": [1], "n": [2]}, dtype="Int64"))
    table = table.add_column(0, enums.field(0), enums[0]).append_column(enums.field(1), enums[1])
    write_parquet(source / "a.parquet", table)
    build(source, out, format="parquet", map=renamed_and_halved)
    (shard,) = shards(out)
    assert pl.read_parquet(shard).rows() == [("oak", 0.5, 2, "fir")]
    assert pl.read_parquet(shard).schema["kept"] == pl.Enum(["elm", "fir"])
    assert pd.read_parquet(shard).dtypes[["half", "n"]].tolist() == ["float64", "Int64"]


def test_packed_rows_have_no_notes_on_the_rows_before(source, out):
    import pandas as pd

    pd.DataFrame({"ids": [[1], [2]], "n": pd.array([1, 2], "Int64")}).to_parquet(source / "a")
    build(source, out, format="parquet", pack="ids", pack_length=2)
    assert sorted(pd.read_parquet(shards(out)[0])["n"][0]) == [1, 2]
    assert not read_table(out).schema.metadata


def test_large_values_lie_in_small_pages_wherever_they_are_in_a_row_group(tmp_path):
    random, schema = np.random.default_rng(0), RowSchema(pa.schema({"x": pa.binary()}))
    values = [random.bytes(size) for size in [8] * 5000 + [1 << 20] * 24]
    rows = pa.array([{"x": value} for value in values], schema.row_type)
    batches = [(np.array([0]), np.array([len(rows)]))]
    writer.write_parquet([rows], batches, schema, "none", path := tmp_path / "shard")
    parquet = pq.ParquetFile(path)
    with path.open("rb") as file:
        entry, leaf = parquet.metadata.row_group(0).column(0), parquet.schema.column(0)
        chunk = ColumnChunk(file, entry, leaf, is_local=True)
        assert max(page.size for page in chunk.pages()) < 6 << 20
    assert parquet.num_row_groups == 1 and parquet.read()["x"].to_pylist() == values


def test_a_huge_batch_gets_several_row_groups_however_it_arrives(tmp_path, monkeypatch):
    """tests/stress has one of the real size."""
    monkeypatch.setattr(writer, "_MOST_GROUP_BYTES", 300)
    schema = RowSchema(pa.schema({"x": pa.binary()}))
    rows = pa.array([{"x": bytes([n]) * 96} for n in range(10)], schema.row_type)
    for name, pieces in (("a", [rows]), ("b", [rows[:1], rows[1:8], rows[8:]])):
        batches = [(np.array([0]), np.array([10]))]
        writer.write_parquet(pieces, batches, schema, "none", tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert pq.read_metadata(tmp_path / "a").num_row_groups == 4
    assert pq.read_table(tmp_path / "a").to_pylist() == rows.to_pylist()
