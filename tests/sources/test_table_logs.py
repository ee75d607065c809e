"""Folders in which only a log says which files are live."""

import datetime
import json
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from preshuffle.errors import DataError, PreshuffleError, UsageError
from preshuffle.storage import storage_of
from preshuffle.storage.base import Denied
from preshuffle.storage.local import LocalStorage
from tests.layouts import found_in, lay_out
from tests.quick_read import save
from tests.rows import read_rows

DAY = datetime.date(2024, 2, 29)
ROWS = [
    {"id": n, "zip": ["1", "2", None][n % 3], "day": DAY, "tag": "a b/c%", "ok": n % 2 == 0}
    for n in range(10)
]


def write_delta(path, **settings):
    """A table from which the rows 0 to 3 were deleted."""
    write_deltalake(path, pa.Table.from_pylist(ROWS), **settings)
    DeltaTable(path).delete("id < 4")
    return path


def rows_in(source, **options):
    rows = found_in(source, format="parquet", **options).rows["train"]
    return sorted(rows, key=lambda row: row["id"])


def change_last_commit(table, change):
    """For what only other writers of Delta put in a log."""
    path = max((table / "_delta_log").glob("*.json"))
    actions = [json.loads(line) for line in path.read_text().splitlines()]
    for action in actions:
        action.get("add", {}).update(change)
    path.write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"partition_by": ["zip", "day", "tag", "ok"]},
        {"configuration": {"delta.enableChangeDataFeed": "true"}},
        {"configuration": {"delta.enableDeletionVectors": "true"}},
    ],
    ids=["plain", "partitioned", "with change data", "with unused deletion vectors"],
)
def test_a_delta_table_gives_its_live_rows_with_their_types(tmp_path, settings):
    table = write_delta(tmp_path / "table", **settings)
    for source in (table, tmp_path, f"{table}/**/*.parquet"):
        assert rows_in(source) == ROWS[4:]
    for output in ("tfrecord", "jsonl"):
        found = found_in(table, format=output)
        assert (sorted(found.column("id")["train"]), found.warnings) == ([*range(4, 10)], "")


def test_the_flags_apply_to_the_partitions_of_a_delta_table(tmp_path):
    table = write_delta(tmp_path, partition_by=["zip", "tag"])
    assert rows_in(table / "zip=1") == [ROWS[6], ROWS[9]]  # The log lies above this folder.
    assert [row["zip"] for row in rows_in(table, types="zip=int")] == [2, None, 1, 2, None, 1]
    assert rows_in(table, columns="id")[0] == {"id": 4}
    assert found_in(table, columns="tag").rows["train"] == [{"tag": "a b/c%"}] * 6
    labelled = found_in(table, class_by="tag", format="tfds")
    assert (labelled.inputs.schema["tag"].names, labelled.column("tag")) == (
        ("a b/c%",),
        {"train": [0] * 6},
    )


def test_a_link_to_a_partition_hides_no_log(tmp_path):
    table = write_delta(tmp_path / "table", partition_by=["zip"])
    (tmp_path / "link").symlink_to(table / "zip=1")
    assert rows_in(tmp_path / "link") == [ROWS[6], ROWS[9]]


def test_each_table_in_a_folder_has_its_own_log(tmp_path):
    write_delta(tmp_path / "train")
    write_deltalake(
        write_delta(tmp_path / "test"),
        pa.table({"id": [7]}),
        mode="overwrite",
        schema_mode="overwrite",
    )
    ids = found_in(tmp_path).column("id")
    assert (sorted(ids["train"]), ids["test"]) == ([*range(4, 10)], [7])


@pytest.mark.slow
def test_a_delta_table_with_a_checkpoint_is_read_from_any_store(tmp_path, root):
    table = write_delta(tmp_path, partition_by=["ok"])
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).delete("id = 9")
    for path in filter(Path.is_file, table.rglob("*")):
        storage_of(root).write(f"{root}/table/{path.relative_to(table)}", path.read_bytes())
    assert rows_in(f"{root}/table") == ROWS[4:9]


@pytest.mark.slow
def test_reuse_notices_a_delete_that_changes_only_the_log(tmp_path, out, cli):
    table = write_delta(tmp_path / "table", partition_by=["ok"])
    flags = "build", "--input", table, "--output", out, "--format=parquet", "--reuse"
    assert cli(*flags).returncode == 0
    DeltaTable(table).delete("ok = true")
    assert "built from other files" in cli(*flags).stderr
    assert cli(*flags, "--overwrite").returncode == 0
    assert sorted(read_rows(out), key=lambda row: row["id"]) == ROWS[5::2]


def test_dead_and_missing_files_of_a_delta_table_are_refused(tmp_path):
    table = write_delta(tmp_path / "table", partition_by=["ok"])
    live = sorted(map(Path, DeltaTable(table).file_uris()))
    dead = min(set(table.rglob("*.parquet")) - set(live))
    with pytest.raises(DataError, match="none of the given files as live"):
        found_in(dead)
    assert [row["id"] for row in rows_in(shutil.copy(dead, tmp_path))] == [1, 3, 5, 7, 9]
    live[0].unlink()
    with pytest.raises(DataError, match="names files that are missing: 'ok=false/part-"):
        found_in(table)
    assert rows_in(f"{table}/*") == ROWS[4::2]


@pytest.fixture(scope="module")
def by_spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    shutil.unpack_archive(Path(__file__).with_name("spark_tables") / "tables.zip", folder)
    return folder


def exported(table, cause, new):
    """The rows after the export that the refusal of a Delta table advises."""
    with pytest.raises(DataError, match=cause) as refusal:
        found_in(table)
    export = str(refusal.value).partition("--input: ")[2].partition(", or spark")[0]
    eval(export, {"pyarrow": pa, "deltalake": sys.modules["deltalake"], "DIR": table, "NEW": new})
    return rows_in(new)


def test_the_delta_tables_of_spark(by_spark, tmp_path):
    live = [{"id": n, "zip": str(n % 2)} for n in range(4, 10)]
    assert rows_in(by_spark / "delta") == live
    assert exported(by_spark / "deletion_vectors", "has deletion vectors", tmp_path) == live


@pytest.mark.parametrize(("name", "kind"), [("hudi", "a Hudi table"), ("stream", "a Spark stream")])
def test_the_other_tables_of_spark_are_refused_by_name(by_spark, name, kind):
    for source in (by_spark / name, f"{by_spark}/{name}/*.parquet"):
        with pytest.raises(DataError, match=rf"{kind}.*\nExport .*spark\.read"):
            found_in(source)


def test_column_mapping_is_refused_and_the_export_works(tmp_path):
    table = tmp_path / "table"
    mapped = {"delta.columnMapping.mode": "name"}
    write_deltalake(table, pa.Table.from_pylist(ROWS), configuration=mapped)
    assert exported(table, "has column mapping", tmp_path / "new") == ROWS


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"path": "file:///elsewhere/part-0.parquet"}, "files outside its folder"),
        ({"size": "large"}, "cannot be read"),
    ],
)
def test_a_delta_table_whose_files_are_not_its_rows_is_refused(tmp_path, change, cause):
    table = write_delta(tmp_path)
    change_last_commit(table, change)
    with pytest.raises(DataError, match=cause):
        found_in(table)


def test_a_delta_table_asks_for_the_extra(tmp_path, monkeypatch):
    write_delta(tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(UsageError, match=r"pip install 'preshuffle\[deltalake\]'"):
        found_in(tmp_path)


@pytest.mark.slow
def test_an_iceberg_table_is_refused_and_the_export_works(tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("lake", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}/lake")
    catalog.create_namespace("db")
    table = catalog.create_table("db.rows", (rows := pa.Table.from_pylist(ROWS)).schema)
    table.append(rows)
    table.delete("id < 4")
    folder = Path(table.location().removeprefix("file://"))
    for source in (folder, folder / "data", f"{folder}/data/*.parquet", tmp_path / "lake"):
        with pytest.raises(DataError, match=r"rows is an Iceberg table.*\n.*to_arrow_batch_reader"):
            found_in(source)
    pa.dataset.write_dataset(
        table.scan().to_arrow_batch_reader(), tmp_path / "new", format="parquet"
    )
    assert rows_in(tmp_path / "new") == ROWS[4:]


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("snapshot/snapshot-1", "a Paimon table"),
        ("_spark_metadata/0", "a Spark stream"),
        ("k=1/_started_12", "Databricks"),
    ],
)
@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_other_logs_are_refused_by_name(tmp_path, log, kind, suffix):
    save(lay_out(tmp_path, f"k=1/part-0.{suffix}") / log, "v1")
    for source in (tmp_path, tmp_path / "k=1", f"{tmp_path}/*/part-*"):
        with pytest.raises(DataError, match=rf"{kind}.*\nExport .*spark\.read"):
            found_in(source)


def test_a_folder_that_databricks_wrote_is_read_if_all_its_files_are_live(tmp_path):
    def commit(number, added, removed):
        pq.write_table(pa.table({"id": [number]}), tmp_path / added)
        save(tmp_path / f"_started_{number}", "")
        save(tmp_path / f"_committed_{number}", json.dumps({"added": [added], "removed": removed}))

    commit(1, "part-00000-tid-1.parquet", [])
    assert rows_in(tmp_path) == [{"id": 1}]
    commit(2, "part-00000-tid-2.parquet", ["part-00000-tid-1.parquet"])
    with pytest.raises(DataError, match="Databricks"):
        found_in(tmp_path)
    (tmp_path / "part-00000-tid-1.parquet").unlink()
    assert rows_in(tmp_path) == [{"id": 2}]


def test_a_ducklake_table_is_refused_by_name(tmp_path):
    lay_out(tmp_path, "main/rows/ducklake-019711dd-6f55-7f41-ab99-6ac7d9cb6c50.parquet")
    with pytest.raises(DataError, match="main/rows is a DuckLake table"):
        found_in(tmp_path)


def test_a_log_that_cannot_be_looked_for_fails_the_build_unless_rights_end_there(
    tmp_path, monkeypatch
):
    def failing(error):
        def children(_, folder):
            if folder.startswith(f"{tmp_path}/_"):
                raise error
            return listed(_, folder)

        monkeypatch.setattr(LocalStorage, "children", children)

    source, listed = lay_out(tmp_path / "k=1", "part-0.parquet"), LocalStorage.children
    failing(PreshuffleError("The store is down."))
    with pytest.raises(PreshuffleError, match="is down"):
        found_in(source)
    failing(Denied())
    assert found_in(source).column("id") == {"train": [0]}


def test_a_folder_called_metadata_is_no_log(tmp_path):
    save(lay_out(tmp_path, "data/0.parquet") / "metadata/run.metadata.json", "{}")
    assert found_in(tmp_path / "data").column("id") == {"train": [0]}
