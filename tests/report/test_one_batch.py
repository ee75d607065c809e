"""`preshuffle inspect --step`."""

import base64
import json
import re
from pathlib import Path

import pyarrow as pa
import pytest

import preshuffle
from tests.output_formats import EXAMPLE_FORMATS
from tests.rows import write_json, write_parquet
from tests.samples import row, write_rows
from tests.support import build, write_records

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("step")
    options = {"class_by": "label", "batch_size": 4, "shards": 3, "steps": "9,11"}
    path = write_rows(folder / "in.jsonl", map(row, range(60)))
    build(path, folder / "out", format="jsonl", split_from="fold", origins=True, **options)
    return folder / "out"


def step_of(cli, *arguments):
    result = cli("inspect", *arguments, "--json")
    return json.loads(result.stdout, parse_constant=pytest.fail)


@pytest.mark.parametrize(("split", "epoch"), [("train", 0), ("train", 1), ("train", 5), ("dev", 0)])
def test_a_step_is_the_readers_and_leads_back_to_the_input(cli, built, split, epoch):
    for batch in list(preshuffle.load(built, split).batches(epoch))[::-4]:
        found = step_of(cli, built, "--step", batch.step, "--epoch", epoch, "--split", split)
        assert [x["values"] for x in found["examples"]] == list(map(json.loads, batch.records))
        assert batch.records[0] in (built / found["shard"]).read_bytes()
        for each in found["examples"]:
            lines = Path(each["origin"]["path"]).read_text().splitlines()
            assert json.loads(lines[each["origin"]["number"] - 1]) == each["values"]
            assert each["class"] == each["values"]["label"]


def test_the_text(cli, built):
    lines = cli("inspect", built, "--step=4").stdout.splitlines()
    one = json.loads(next(preshuffle.load(built).batches(0, 4)).records[0])
    assert lines[0] == "Step 4 of 'train', epoch 0: 4 examples in train-e0000-00001-of-00003.jsonl"
    assert lines[2] == f" 0  {one['label']}  from {built.parent}/in.jsonl, line {one['id'] + 1}"
    assert lines[3].startswith(f'    id: {one["id"]}, label: "{one["label"]}", fold: "train"')


def test_a_step_past_the_end_is_counted_on(cli, built):
    error = step_of(cli, built, "--step=53")
    assert "its last is 8" in error["error"]
    found = step_of(cli, built, *re.findall(r"--\w+|\d+", error["cure"]))
    batch = list(preshuffle.load(built).batches(epochs=6))[53]
    assert (found["epoch"], found["step"]) == (batch.epoch, batch.step) == (5, 4)


@pytest.mark.parametrize(
    "flags", ["--step=-1", "--step=x", "--epoch=1", "--step=1 --html=a", "--step=0 --split=val"]
)
def test_wrong_usage(cli, built, flags):
    assert cli("inspect", built, *flags.split()).returncode == 2


@slow
@pytest.mark.parametrize("output", EXAMPLE_FORMATS)
def test_every_format(cli, output, tmp_path, out):
    rows = [{"id": n, "text": f"\x1b[2J\n{n}", "tokens": [n] * (n + 1)} for n in range(12)]
    build(write_json(tmp_path / "in.jsonl", rows), out, format=output, batch_size=12)
    examples = step_of(cli, out, "--step=0")["examples"]
    assert sorted((x["values"] for x in examples), key=lambda x: x["id"]) == rows
    assert {x["origin"] for x in examples} == {None}
    text = cli("inspect", out, "--step=0").stdout
    assert text.replace("\n", "").isprintable()
    assert r'id: 11, text: "\x1b[2J\n11", tokens: [11, 11, ' in text
    assert "... (12 in all)]" in text
    assert "--origins" in text


@slow
def test_values_that_json_or_python_lack(cli, tmp_path, out):
    columns = {
        "blob": [b"\xff\x00"],
        "loss": [float("nan")],
        "day": pa.array([1], pa.date32()),
        "far": pa.array([1 << 38], pa.timestamp("s")),
    }
    build(write_parquet(tmp_path / "in.parquet", columns), out, format="parquet")
    (found,) = (x["values"] for x in step_of(cli, out, "--step=0")["examples"])
    assert found.pop("far").startswith("10680-")
    assert found == {"blob": {"base64": "/wA="}, "loss": "nan", "day": "1970-01-02"}
    assert "blob: (binary, 2 B), loss: nan" in cli("inspect", out, "--step=0").stdout

    build(write_records(tmp_path / "in.tfrecord", [b"\xff raw"]), out, overwrite=True)
    (found,) = (x["values"] for x in step_of(cli, out, "--step=0")["examples"])
    assert base64.b64decode(found["record"][0]["base64"]) == b"\xff raw"
