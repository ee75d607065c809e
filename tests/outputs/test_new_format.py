"""A new output format is one folder and one line, even if its payloads are not bytes."""

import json

import apache_beam as beam
import pyarrow.parquet as pq
import pytest

import preshuffle
from preshuffle import DataError, Options
from preshuffle.options.choices import OUTPUT_FORMATS, FormatChoice
from preshuffle.options.memory import LARGE_RECORD
from preshuffle.pipelines.build import add_build
from preshuffle.transforms import BuildDataset
from preshuffle.verify.dataset_checks import verify
from tests.graphs import finish, new_pipeline
from tests.support import TINY, build, example, read_records, shard_bytes, values, write_records

PARQUET = FormatChoice("tests.outputs.parquet_rows.output:ParquetOutput", "Parquet files")

ROWS = [{"id": i, "label": "abc"[i % 7 % 3], "text": "é" * (i % 23)} for i in range(400)]
ORDER = {"class_by": "label", "batching": "stratified", "batch_size": 6, "shards": 2, "epochs": 2}
ORDER |= {"weights": "uniform", "split": "train=0.8,test=0.2"}


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(OUTPUT_FORMATS, "parquet", PARQUET)
        yield


@pytest.fixture(scope="module")
def built(tmp_path_factory, registered):
    root = tmp_path_factory.mktemp("formats")
    write_records(root / "in", (example(**row) for row in ROWS))
    for format in ("tfrecord", "parquet"):
        build(root / "in", root / format, format=format, **ORDER)
    return root


def rows_of(folder, split="train"):
    files = sorted(folder.glob(f"{split}-*.parquet"))
    return [row for file in files for row in pq.read_table(file).to_pylist()]


@pytest.mark.parametrize("split", ["train", "test"])
def test_pyarrow_reads_the_order_that_tfrecord_output_has(built, split):
    ids = values(read_records(built / "tfrecord", f"{split}-*"), "id")
    assert rows_of(built / "parquet", split) == [ROWS[i] for i in ids]


def test_many_parts_join_into_the_same_shards(built, out):
    build(built / "in", out, TINY, format="parquet", **ORDER)
    assert shard_bytes(out) == shard_bytes(built / "parquet")


def test_beams_own_shuffle_carries_the_rows(built, out):
    pipeline = new_pipeline(budget=TINY)
    add_build(pipeline, Options(input=built / "in", output=out, format="parquet", **ORDER))
    finish(pipeline, out)
    assert shard_bytes(out) == shard_bytes(built / "parquet")


@pytest.mark.slow
def test_a_pcollection_is_written_as_rows_too(built, out):
    pipeline, options = new_pipeline(budget=TINY), Options(output=out, format="parquet", **ORDER)
    pipeline | beam.Create(ROWS) | BuildDataset(options, order_by=lambda row: row["id"])
    finish(pipeline, out)
    assert shard_bytes(out) == shard_bytes(built / "parquet")


def test_rows_so_large_that_records_would_stay_in_their_files(tmp_path, out):
    rows = [row | {"text": "x" * 2 * LARGE_RECORD} for row in ROWS[:20]]
    source = write_records(tmp_path / "in", (example(**row) for row in rows))
    build(source, out, TINY, format="parquet")
    assert sorted(rows_of(out), key=lambda row: row["id"]) == rows


@pytest.mark.parametrize("arguments", [{}, {"epoch": 3, "start": 5, "rank": 1, "world_size": 2}])
def test_load_gives_the_batches_that_tfrecord_output_has(built, arguments):
    def batches(format):
        found = preshuffle.load(built / format).batches(**arguments)
        return [(batch.step, batch.records, batch.features["id"].tolist()) for batch in found]

    assert batches("parquet") == batches("tfrecord") != []


def test_plan_and_inspect_understand_it(built, cli, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in ORDER.items()]
    planned = cli("plan", "--input", built / "in", "--format=parquet", "--json", *flags)
    assert json.loads(planned.stdout)["splits"]["test"]["written"] == 80
    shown = cli("inspect", built / "parquet", "--html", tmp_path / "page.html").stdout
    assert "preshuffle.load(" in shown
    assert "ééé" in (tmp_path / "page.html").read_text()


def test_damage_is_found(built, out):
    build(built / "in", out, format="parquet", **ORDER)
    shard = min(out.glob("train-*"))
    content = bytearray(shard.read_bytes())
    content[100] ^= 1
    shard.write_bytes(content)
    assert f"{shard.name} is damaged" in "\n".join(verify(str(out)).faults)
    with pytest.raises(DataError, match="is damaged"):
        list(preshuffle.load(out))
