"""Beam's own readers, schemas and YAML in front of `BuildDataset`."""

import datetime as dt
import hashlib
import json
import sys
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple, Optional

import apache_beam as beam
import fastavro
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.utils.timestamp import Timestamp

import preshuffle
from preshuffle import DataError, Options
from preshuffle.transforms import BuildDataset
from preshuffle.verify.dataset_checks import verify
from tests.graphs import finish, new_pipeline
from tests.rows import read_rows, read_table, write_parquet
from tests.stores import contents
from tests.support import TINY, example, read_records, run_in_loopback, shard_bytes, values

slow = pytest.mark.slow

START = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
EVENTS = [
    {
        "id": n,
        "seconds": 1.7e9 + n,
        "is_new": n % 2 == 0,
        "raw": bytes([n, 255]),
        "at": START + dt.timedelta(microseconds=n),
        "day": START.date(),
        "price": Decimal(100 + n) / 100,
        "note": None if n % 3 else "NA",
        "turns": [{"role": "user", "size": n}] * (n % 3),
    }
    for n in range(40)
]
TURN = {"role": "string", "size": "long"}
AVRO = {
    "id": "int",
    "seconds": "double",
    "is_new": "boolean",
    "raw": "bytes",
    "at": {"type": "long", "logicalType": "timestamp-micros"},
    "day": {"type": "int", "logicalType": "date"},
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
    "note": ["null", "string"],
}


def avro_record(name, fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": k, "type": v} for k, v in fields.items()],
    }


def write_avro(path, fields, rows):
    with open(path, "wb") as file:
        fastavro.writer(file, avro_record("Event", fields), rows)
    return str(path)


def built(source, output, **options):
    pipeline = new_pipeline(budget=TINY)
    pipeline | source | BuildDataset(output=output, **options)
    return finish(pipeline, output)


def by_id(output):
    return sorted(read_rows(output), key=lambda row: row["id"])


def test_what_beam_reads_from_avro_reaches_parquet_unchanged(tmp_path, out):
    fields = AVRO | {"turns": {"type": "array", "items": avro_record("Turn", TURN)}}
    source = beam.io.ReadFromAvro(write_avro(tmp_path / "in.avro", fields, EVENTS))
    built(source, out, format="parquet", class_by="seconds")
    assert by_id(out) == EVENTS
    assert read_table(out).column_names == list(EVENTS[0])
    assert len(preshuffle.load(out).class_names) == len(EVENTS)


@slow
def test_avro_s_rows_have_the_types_of_its_schema(tmp_path, out):
    fields = {"id": "int", "real": "float", "counts": {"type": "map", "values": "long"}}
    rows = [{"id": n, "real": 0.5, "counts": {f"k{n}": n}} for n in range(5)]
    path = write_avro(tmp_path / "in.avro", fields, rows)
    built(beam.io.ReadFromAvro(path, as_rows=True), out, format="parquet")
    assert read_table(out).schema.types == [pa.int32(), pa.float32(), pa.map_("str", "i8")]
    assert by_id(out) == [row | {"counts": [*row["counts"].items()]} for row in rows]


@slow
@pytest.mark.parametrize("reader", [beam.io.ReadFromParquet, beam.io.ReadFromParquetBatched])
def test_what_beam_reads_from_parquet_gives_the_dataset_of_that_file(reader, tmp_path, out):
    path = write_parquet(tmp_path / "in.parquet", pa.Table.from_pylist(EVENTS), row_group_size=7)
    options = {"format": "parquet", "class_by": "is_new", "batching": "pure", "batch_size": 4}
    built(reader(str(path)), out, order_by="at", **options)
    preshuffle.build(path, tmp_path / "file", **options)
    assert read_table(out).equals(read_table(tmp_path / "file"))
    assert by_id(out) == EVENTS


class Reading(NamedTuple):
    id: np.int16
    value: float
    at: Timestamp
    tags: Optional[list[str]]  # noqa: UP045  # Beam takes `|` for any type.


@slow
def test_a_named_tuple_declares_its_types(out):
    rows = [Reading(n, n, Timestamp(n), None) for n in range(3)]
    built(beam.Create(rows).with_output_types(Reading), out, format="parquet")
    types = [pa.int16(), pa.float64(), pa.timestamp("us", "UTC"), pa.list_(pa.string())]
    assert read_table(out).schema.types == types
    assert [row["at"].timestamp() for row in by_id(out)] == [0, 1, 2]


@slow
def test_times_that_an_example_would_merge_are_refused_until_they_are_whole_numbers(out):
    rows = [{"seconds": 1.7e9 + n} for n in range(50)]
    with pytest.raises(DataError, match="--types seconds=int"):
        built(beam.Create(rows), out, class_by="seconds")
    built(beam.Create(rows), out, class_by="seconds", types={"seconds": "int"})
    assert sorted(values(read_records(out), "seconds")) == [1_700_000_000 + n for n in range(50)]


@slow
@pytest.mark.parametrize("format", ["tfrecord", "parquet", "jsonl", "tfds"])
def test_arrays_reach_the_reader_in_their_shape(format, out):
    arrays = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    source = beam.Create([{"id": n, "pixels": x} for n, x in enumerate(arrays)])
    built(source, out, format=format, batch_size=4, order_by="id", no_shuffle=True)
    (batch,) = preshuffle.load(out)
    assert np.array_equal(batch.features["pixels"], arrays)


def released_elements():
    return [
        {
            "id": n,
            "ids": list(range(n % 4)),
            "label": "abc"[n % 3],
            "score": None if n % 5 else n / 8,
            "box": {"corners": np.ones((1 + n % 2, 2), np.uint8), "is_seen": n > 9},
        }
        for n in [*range(60), 0, 0]
    ]


@slow
def test_elements_keep_the_shards_that_the_last_release_gave_them(out):
    options = Options(output=out, class_by="label", batch_size=4, split="train=0.8,test=0.2")
    pipeline = new_pipeline(budget=TINY)
    pipeline | beam.Create([*released_elements(), example(label="a")]) | BuildDataset(options)
    finish(pipeline, out)
    assert (
        hashlib.sha256(b"".join(shard_bytes(out).values())).hexdigest()[:16] == "c25a6dbe124afbd9"
    )


@slow
def test_bad_elements_are_set_aside_alike_in_any_order(tmp_path):
    good = [{"id": n, "label": "a"} for n in range(9)]
    elements = [*good, {"id": 9}, {"id": 10, "label": {"a"}}, "text"]
    options = {"class_by": "label", "format": "parquet"}
    with pytest.raises(DataError, match="more bad records than the 2"):
        built(beam.Create(elements), tmp_path / "few", max_bad_records=2, **options)
    for name, some in {"a": elements, "b": elements[::-1]}.items():
        manifest = built(beam.Create(some), tmp_path / name, max_bad_records=3, **options)
    assert manifest["inputs"]["rejected"] == 3
    assert by_id(tmp_path / "a") == good
    assert contents(str(tmp_path / "a")) == contents(str(tmp_path / "b"))
    lines = map(json.loads, (tmp_path / "a/_rejects.jsonl").read_text().splitlines())
    assert [line["content"] for line in lines] == [
        '{"id": 9, "label": null}',
        "'text'",
        "{'id': 10, 'label': {'a'}}",
    ]


@slow
@pytest.mark.parametrize(("format", "labels"), [("parquet", [1, 0]), ("tfds", ["sweet", "sour"])])
def test_class_names_name_the_labels(format, labels, out):
    source = beam.Create([{"id": n, "label": labels[n % 2]} for n in range(4)])
    built(source, out, format=format, class_by="label", class_names=["sour", "sweet"])
    found = {(x.features["id"][0] % 2, x.features["label"][0]) for x in preshuffle.load(out)}
    assert found == {(0, 1), (1, 0)}
    assert preshuffle.load(out).class_names == ["sour", "sweet"]


@slow
def test_sources_of_dicts_and_of_examples_get_one_schema(out):
    pipeline = new_pipeline(budget=TINY)
    sources = {
        "a": pipeline | "A" >> beam.Create([{"id": 0, "x": 0.1}, example(id=1, name="b")]),
        "b": pipeline | "B" >> beam.Create([{"ID": 2, "x": 3}]),
    }
    sources | BuildDataset(Options(format="parquet", seed=1), output=out, seed=2)
    assert finish(pipeline, out)["options"]["seed"] == 2
    assert by_id(out) == [
        {"id": 0, "x": 0.1, "name": None},
        {"id": 1, "x": None, "name": "b"},
        {"id": 2, "x": 3, "name": None},
    ]


@slow
@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_sources_may_have_arrays_of_different_shapes(format, out):
    pipeline = new_pipeline()
    sources = {str(n): pipeline | str(n) >> beam.Create([{"x": np.ones((n, n))}]) for n in (2, 3)}
    sources | BuildDataset(output=out, format=format)
    finish(pipeline, out)
    assert sorted(np.sum(batch.features["x"][0]) for batch in preshuffle.load(out)) == [4, 9]


@slow
def test_the_yaml_template_reads_filters_and_builds(tmp_path, out):
    rows = [{"id": n, "score": n % 10 / 10, "label": "ab"[n % 3 > 0]} for n in range(900)]
    write_parquet(tmp_path / "in #1.parquet", pa.Table.from_pylist(rows))
    template = Path(__file__).parents[2] / "templates/beam-yaml/pipeline.yaml"
    variables = json.dumps({"input": f"{tmp_path}/in #*.parquet", "output": str(out)})
    run_in_loopback(
        *(sys.executable, "-m", "apache_beam.yaml.main"),
        *("--yaml_pipeline_file", template, "--jinja_variables", variables),
    )
    assert verify(str(out)).faults == []
    stored = {row["id"]: row for split in ("train", "test") for row in read_rows(out, split)}
    assert stored == {row["id"]: row for row in rows if row["score"] > 0.5}
    assert len(read_rows(out, "test")) == 36
