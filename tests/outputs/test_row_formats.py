"""What Parquet and JSON Lines share with every other output: order, bytes and checks."""

import dataclasses
import datetime
import decimal
import itertools
import json
import shutil

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import preshuffle
from preshuffle import DataError, Options, UsageError
from preshuffle.dataset.checksum import measure
from preshuffle.options.memory import LARGE_RECORD
from preshuffle.outputs.parquet import writer
from preshuffle.pipelines.build import add_build
from preshuffle.transforms import BuildDataset
from preshuffle.verify.dataset_checks import verify
from tests.graphs import finish, new_pipeline
from tests.rows import read_rows, read_table, shards, write_json, write_parquet
from tests.support import TINY, build, example, read_records, shard_bytes, values, write_records

ROWS = [{"id": i, "label": "abc"[i % 7 % 3], "text": "é" * (1 + i % 23)} for i in range(400)]
ORDER = {"class_by": "label", "batching": "stratified", "batch_size": 6, "shards": 2, "epochs": 2}
ORDER |= {"weights": "uniform", "split": "train=0.8,test=0.2"}

formats = pytest.mark.parametrize("format", ["parquet", "jsonl"])


@pytest.fixture(scope="module", autouse=True)
def small_row_groups():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "ROW_GROUP_BYTES", 1500)
        yield


@pytest.fixture(scope="module")
def built(tmp_path_factory, small_row_groups):
    root = tmp_path_factory.mktemp("formats")
    write_parquet(root / "in", pa.Table.from_pylist(ROWS), row_group_size=90)
    for format in ("tfrecord", "parquet", "jsonl"):
        build(root / "in", root / format, format=format, **ORDER)
    return root


def ids_of(folder, split="train"):
    return values(read_records(folder, f"{split}-*"), "id")


@formats
@pytest.mark.parametrize("split", ["train", "test"])
def test_the_order_is_that_of_tfrecord_output(built, format, split):
    assert read_rows(built / format, split) == [ROWS[i] for i in ids_of(built / "tfrecord", split)]


@formats
def test_the_manifest_has_the_newest_version_and_every_option(built, format):
    manifest = json.loads((built / format / "manifest.json").read_text())
    assert manifest["format_version"] == 3
    assert manifest["options"]["map"] is None


@pytest.mark.slow
@formats
@pytest.mark.parametrize(
    "order",
    [
        {"batching": "pure", "remainder": "keep", "order": "round-robin"},
        {"batching": "pk", "classes_per_batch": 2, "temperature": 2},
        {"order": "even", "no_shuffle": True, "remainder": "drop"},
        {"split": "train=0.7,test=0.3", "split_by": "text", "steps": "9,20"},
    ],
)
def test_every_mode_has_that_order_too(built, tmp_path, format, order):
    for name in ("tfrecord", format):
        build(
            built / "in",
            tmp_path / name,
            TINY,
            format=name,
            class_by="label",
            batch_size=6,
            **order,
        )
    assert [row["id"] for row in read_rows(tmp_path / format)] == ids_of(tmp_path / "tfrecord")


@pytest.mark.slow
@formats
@pytest.mark.parametrize("key", ["score", "flag", "day", "at", "price", "tags", "meta/n"])
def test_a_class_of_any_type_has_that_order_too(tmp_path, format, key):
    def row(i, n):
        day = datetime.datetime(2024, 1, 1 + n, 8, 30, tzinfo=datetime.UTC)
        found = {"id": i, "score": n / 10, "flag": n > 1, "day": day.date(), "at": day}
        return found | {"price": decimal.Decimal(n) / 4, "tags": [f"t{n}"], "meta": {"n": -n}}

    source = write_parquet(
        tmp_path / "in", pa.Table.from_pylist([row(i, i % 11) for i in range(60)])
    )
    order = {"class_by": key, "batching": "pure", "split": "train=0.8,test=0.2", "split_by": key}
    for name in ("tfrecord", format):
        build(source, tmp_path / name, format=name, batch_size=2, **order)
    assert [row["id"] for row in read_rows(tmp_path / format)] == ids_of(tmp_path / "tfrecord")


WRITERS = {
    "jsonl": lambda path: write_json(path, ROWS),
    "json": lambda path: path.write_text(json.dumps(ROWS, indent=1)),
    "csv": lambda path: csv.write_csv(pa.Table.from_pylist(ROWS), path),
    "tfrecord": lambda path: write_records(path, (example(**row) for row in ROWS)),
}


@pytest.mark.slow
@formats
@pytest.mark.parametrize("source", WRITERS)
def test_every_input_gives_the_same_rows(built, tmp_path, out, format, source):
    WRITERS[source](tmp_path / f"in.{source}")
    build(tmp_path / f"in.{source}", out, format=format, **ORDER)
    assert read_rows(out) == read_rows(built / format)


@formats
def test_many_parts_join_into_the_same_shards(built, out, format):
    budget = dataclasses.replace(TINY, held_bytes=10_000)  # Some rows stay in memory.
    build(built / "in", out, budget, format=format, **ORDER)
    assert shard_bytes(out) == shard_bytes(built / format)
    assert (out / "manifest.json").read_text() == (built / format / "manifest.json").read_text()


@pytest.mark.slow
@formats
def test_beams_own_shuffle_gives_them_too(built, out, format, either_path):
    pipeline = new_pipeline(budget=TINY)
    add_build(pipeline, Options(input=built / "in", output=out, format=format, **ORDER))
    finish(pipeline, out)
    assert shard_bytes(out) == shard_bytes(built / format)


@pytest.mark.slow
@formats
def test_a_pcollection_is_written_as_rows_too(built, out, format):
    pipeline, options = new_pipeline(budget=TINY), Options(output=out, format=format, **ORDER)
    pipeline | beam.Create(ROWS) | BuildDataset(options, order_by=lambda row: row["id"])
    finish(pipeline, out)
    assert read_rows(out) == read_rows(built / format)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "compression", "suffix"),
    [
        ("jsonl", "gzip", ".jsonl.gz"),
        ("jsonl", "zstd", ".jsonl.zst"),
        ("parquet", "zstd", ".parquet"),
        ("parquet", "gzip", ".parquet"),
        ("parquet", "none", ".parquet"),
    ],
)
def test_compression(built, tmp_path, out, format, compression, suffix):
    for folder, budget in ((out, None), (tmp_path / "tiny", TINY)):
        build(built / "in", folder, budget, format=format, compression=compression, **ORDER)
    assert shard_bytes(out) == shard_bytes(tmp_path / "tiny")
    assert shards(out)[0].name == f"train-e0000-00000-of-00002{suffix}"
    assert read_rows(out) == read_rows(built / format)
    data = preshuffle.load(out)
    assert [r for b in data.batches(epochs=2) for r in b.table.to_pylist()] == read_rows(out)
    if format == "parquet":
        codec = pq.read_metadata(shards(out)[0]).row_group(0).column(0).compression
        assert codec == compression.replace("none", "uncompressed").upper()


def test_snappy_is_the_default_of_parquet_alone(built):
    assert (
        pq.read_metadata(shards(built / "parquet")[0]).row_group(0).column(0).compression
        == "SNAPPY"
    )
    assert Options().compression == Options(format="jsonl").compression == "none"
    with pytest.raises(UsageError, match="use --format parquet"):
        Options(format="jsonl", compression="snappy")


@pytest.mark.slow
def test_a_row_group_holds_whole_batches(built, out):
    order = {"class_by": "label", "batching": "pure", "batch_size": 7, "remainder": "keep"}
    build(built / "in", out, TINY, format="parquet", **order)
    file, batches = pq.ParquetFile(*shards(out)), iter(preshuffle.load(out))
    assert file.num_row_groups > 5
    for group in range(file.num_row_groups):
        rows = file.metadata.row_group(group).num_rows
        while rows > 0:
            rows -= len(next(batches))
        assert rows == 0


@pytest.mark.slow
@formats
def test_rows_so_large_that_records_would_stay_in_their_files(tmp_path, out, format):
    rows = [row | {"text": "x" * 2 * LARGE_RECORD} for row in ROWS[:20]]
    build(write_json(tmp_path / "in.jsonl", rows), out, format=format)
    assert sorted(read_rows(out), key=lambda row: row["id"]) == rows


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "jsonl"])
@pytest.mark.parametrize("arguments", [{}, {"epoch": 1, "start": 5, "rank": 1, "world_size": 2}])
def test_load_gives_tables_and_features(built, format, arguments):
    found = list(preshuffle.load(built / format).batches(**arguments))
    wanted = list(preshuffle.load(built / "tfrecord").batches(**arguments))
    assert [batch.step for batch in found] == [batch.step for batch in wanted] != []
    for batch, other in zip(found, wanted, strict=True):
        assert batch.table.to_pylist() == [ROWS[i] for i in values(other.records, "id")]
        assert {k: v.tolist() for k, v in batch.features.items()} == {
            k: v.tolist() for k, v in other.features.items()
        }


@formats
def test_a_later_epoch_has_the_same_batches_in_a_new_order(built, format):
    data = preshuffle.load(built / format)
    stored, again = ([b.table["id"].to_pylist() for b in data.batches(e)] for e in (0, 2))
    assert sorted(stored) == sorted(again)
    moves = sorted(abs(stored.index(batch) - step) for step, batch in enumerate(again))
    assert moves[len(moves) // 2] > 6  # Further than a row group reaches.
    assert [b.table["id"].to_pylist() for b in data.batches(2, 9, 1, 2)] == again[10::2][
        : (len(again) - 9) // 2
    ]


@pytest.mark.slow
@formats
def test_frameworks_get_the_same_features(built, format):
    data, ids = preshuffle.load(built / format), ids_of(built / "tfrecord")
    for batches in (data.as_torch(epochs=2), data.as_tf_dataset(epochs=2)):
        assert [i for batch in batches for i in batch["id"].numpy().tolist()] == ids


@formats
def test_plan_and_inspect_understand_it(built, cli, tmp_path, format):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in ORDER.items()]
    planned = cli("plan", "--input", built / "in", f"--format={format}", "--json", *flags)
    assert json.loads(planned.stdout)["splits"]["test"]["written"] == 80
    shown = cli("inspect", built / format, "--html", tmp_path / "page.html").stdout
    assert "preshuffle.load(" in shown
    assert "ééé" in (tmp_path / "page.html").read_text()


@pytest.fixture
def copy(built, out, format):
    return shutil.copytree(built / format, out)


@formats
def test_damage_is_found(copy):
    shard = shards(copy)[0]
    content = bytearray(shard.read_bytes())
    content[content.index("éé".encode()) + 1] ^= 1
    shard.write_bytes(content)
    assert f"{shard.name} does not match" in "\n".join(verify(str(copy)).faults)
    with pytest.raises(DataError, match="is damaged"):
        list(preshuffle.load(copy))


def swapped(rows):
    other = next(n for n, row in enumerate(rows) if row["label"] != rows[0]["label"])
    rows[0], rows[other] = rows[other], rows[0]


def alike(rows):
    """Two rows that the index cannot tell apart."""
    shapes = [(row["label"], len(json.dumps(row))) for row in rows]
    pairs = itertools.combinations(range(len(rows)), 2)
    return next((a, b) for a, b in pairs if shapes[a] == shapes[b] and rows[a] != rows[b])


def doubled(rows):
    a, b = alike(rows)
    rows[a] = rows[b]


def swapped_within_a_class(rows):
    a, b = alike(rows)
    rows[a], rows[b] = rows[b], rows[a]


FAULTS = {
    "lost": (list.pop, "records, unlike its index"),
    "doubled": (doubled, "the hashes differ"),
    "altered": (lambda rows: rows[3].update(id=rows[3]["id"] ^ 1), "the hashes differ"),
    "moved within its class": (swapped_within_a_class, "altered or moved"),
    "moved": (swapped, "in a place for|do not start where"),
}


@formats
@pytest.mark.parametrize("fault", FAULTS)
def test_verify_sees_through_a_mended_checksum(copy, format, fault):
    shard, (spoil, message) = shards(copy)[0], FAULTS[fault]
    if format == "parquet":
        spoil(rows := pq.read_table(shard).to_pylist())
        pq.write_table(pa.Table.from_pylist(rows), shard)
    else:
        spoil(rows := [json.loads(line) for line in shard.read_text().splitlines()])
        lines = (json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in rows)
        shard.write_text("".join(f"{line}\n" for line in lines))
    manifest, now = json.loads((copy / "manifest.json").read_text()), measure(str(copy), shard.name)
    manifest["splits"]["train"]["epochs"][0]["shards"][0] |= {
        "size": now.size,
        "crc32c": now.crc32c,
    }
    (copy / "manifest.json").write_text(json.dumps(manifest))
    (found,) = verify(str(copy)).faults
    assert any(phrase in found for phrase in message.split("|")), found


@formats
def test_a_readme_of_ones_own_is_refused_before_any_work(out, format):
    out.mkdir()
    (out / "README.md").write_text("mine")
    with pytest.raises(UsageError, match=r"README\.md"):
        build("missing", out, format=format, overwrite=True)


@pytest.mark.slow
@formats
def test_a_built_dataset_is_input_only_by_the_epoch(built, out, format):
    with pytest.raises(UsageError, match="several epochs"):
        build(built / format, out, format="parquet")
    build(built / format / "test-*", out, format="parquet", no_shuffle=True)
    assert read_table(out).to_pylist() == read_rows(built / format, "test")


@pytest.mark.slow
@formats
def test_other_tools_read_the_planned_order(built, tmp_path, format):
    import datasets
    import duckdb
    import polars

    files, rows = str(built / format / "train-*"), read_rows(built / format)
    scan = polars.scan_parquet if format == "parquet" else polars.scan_ndjson
    assert scan(files).collect().to_dicts() == rows
    found = duckdb.sql(f"SELECT * FROM read_{format.removesuffix('l')}(?)", params=[files])
    assert found.fetchall() == [tuple(row.values()) for row in rows]
    loaded = datasets.load_dataset(str(built / format), streaming=True, cache_dir=str(tmp_path))
    assert list(loaded["train"]) == rows
    assert list(loaded["test"]) == read_rows(built / format, "test")


def test_lines_give_back_a_missing_object_that_would_have_held_a_time(tmp_path, out):
    table = pa.table({"a": [None, {"day": datetime.date(2020, 2, 29), "sum": decimal.Decimal(1)}]})
    build(write_parquet(tmp_path / "in.parquet", table), out, format="jsonl", batch_size=2)
    (batch,) = preshuffle.load(out).batches()
    assert sorted(batch.table["a"].to_pylist(), key=bool) == table["a"].to_pylist()
