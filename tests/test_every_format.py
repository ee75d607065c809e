"""A build from each input format and into each output format. `make test-lowest` runs these."""

import json

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import preshuffle
from preshuffle.inputs.registry import INPUT_FORMATS
from preshuffle.transforms import BuildDataset
from preshuffle.verify.dataset_checks import verify
from tests.media_files import photo, put, recording, tar_of
from tests.output_formats import EXAMPLE_FORMATS
from tests.rows import read_rows
from tests.support import example, read_records, values, write_records
from tests.tfds_support import examples_of, picture, write_files
from tests.token_files import END, PACK, TOKENS, mapped_rows, padded_rows, write_documents

pytestmark = pytest.mark.slow

ROWS = [{"id": n, "label": "ab"[n % 2]} for n in range(24)]
OPTIONS = {"class_by": "label", "batching": "pure", "batch_size": 4}


def tfrecord(folder):
    return write_records(folder / "in.tfrecord", [example(**row) for row in ROWS])


def text(name, lines):
    def write(folder):
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
        return folder / name

    return write


def parquet(folder):
    pq.write_table(pa.Table.from_pylist(ROWS), folder / "in.parquet")
    return folder / "in.parquet"


def images(folder):
    return write_files(folder / "in", {f"{r['label']}/{r['id']}.png": picture() for r in ROWS})


def audio(folder):
    clips = {f"{row['label']}/{row['id']}.flac": recording(0.1, "FLAC") for row in ROWS}
    return put(folder / "in", clips)


def webdataset(folder):
    members = []
    for row in ROWS:
        members += [(f"{row['id']}.jpg", photo()), (f"{row['id']}.label", row["label"].encode())]
    return put(folder / "in", {"0.tar": tar_of(members)})


def tfds(folder):
    preshuffle.build(input=tfrecord(folder), output=folder / "in", format="tfds")
    return folder / "in/dataset/1.0.0"


WRITERS = {
    "tfrecord": tfrecord,
    "csv": text("in.csv", ["id,label", *(f"{row['id']},{row['label']}" for row in ROWS)]),
    "tsv": text("in.tsv", ["id\tlabel", *(f"{row['id']}\t{row['label']}" for row in ROWS)]),
    "json": text("in.json", [json.dumps(ROWS)]),
    "jsonl": text("in.jsonl", [json.dumps(row) for row in ROWS]),
    "parquet": parquet,
    "images": images,
    "audio": audio,
    "webdataset": webdataset,
    "tfds": tfds,
}


def parse(table):
    return pa.Table.from_pylist(list(map(json.loads, table["text"].to_pylist())))


def check(out):
    assert verify(str(out)).faults == []
    batches = list(preshuffle.load(out))
    assert [len(batch.table["label"].unique()) for batch in batches] == [1] * 6
    assert len({record for batch in batches for record in batch.records}) == len(ROWS)


@pytest.mark.parametrize("name", sorted(INPUT_FORMATS.keys() - {"text", "files"}))
def test_each_input_format(name, tmp_path, out):
    preshuffle.build(input=WRITERS[name](tmp_path), output=out, **OPTIONS)
    check(out)


@pytest.mark.parametrize("name", EXAMPLE_FORMATS)
def test_each_output_format(name, tmp_path, out):
    preshuffle.build(input=tfrecord(tmp_path), output=out, format=name, **OPTIONS)
    check(out)
    if name == "tfrecord":
        found = values(read_records(out), "id")
    elif name in ("parquet", "jsonl"):
        found = [row["id"] for row in read_rows(out)]
    else:
        found = [one["id"] for one in examples_of(out)]
    assert sorted(found) == list(range(len(ROWS)))


def test_token_files(tmp_path, out):
    source = write_documents(tmp_path / "in", 20)
    preshuffle.build(source, out, **TOKENS)
    preshuffle.build(source, tmp_path / "parquet", format="parquet", **PACK)
    assert verify(str(out)).faults == []
    loaded = [x.features["input_ids"] for x in preshuffle.load(out, pad={"input_ids": END})]
    assert np.concatenate(loaded).tolist() == mapped_rows(out) == padded_rows(tmp_path / "parquet")


@pytest.mark.parametrize("name", ["parquet", "jsonl"])
def test_text_through_a_function(name, tmp_path, out):
    source = WRITERS["jsonl"](tmp_path)
    preshuffle.build(source, out, input_format="text", map=parse, format=name, **OPTIONS)
    check(out)


def test_whole_files_through_a_function(tmp_path, out):
    source = put(tmp_path / "in", {f"{row['id']}.md": json.dumps(row) for row in ROWS})
    preshuffle.build(source, out, input_format="files", map=parse, **OPTIONS)
    check(out)


def test_a_pipeline_of_ones_own(out):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | beam.Create(ROWS) | BuildDataset(preshuffle.Options(output=out, **OPTIONS))
    check(out)
