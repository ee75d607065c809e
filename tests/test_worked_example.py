"""Every number of the worked example in docs/architecture.md, against a real build."""

import re
import shlex
from pathlib import Path

import apache_beam as beam
import numpy as np
from apache_beam.testing.util import assert_that, equal_to

from preshuffle.pipelines.cli import make_parser
from preshuffle.pipelines.cli.flags import options_from
from preshuffle.transforms import (
    OrderBatches,
    PackBatches,
    PartitionByClass,
    ReadExamples,
    ShuffleExamples,
    WriteDataset,
)
from tests.graphs import finish, new_pipeline
from tests.support import example, read_batches, read_records, values, write_records

PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
SECTION = PAGE.partition("### Ten examples")[2].partition("\n### ")[0]
TABLE = [re.findall(r"\w+", line) for line in SECTION.splitlines() if re.match(r"\| \d", line)]


def numbers(placement):
    examples = placement.block.examples.take(placement.rows)
    columns = placement.places, placement.batches, placement.seats, placement.positions
    rows = np.stack([examples["origin"], examples["class"], examples["ordinal"], *columns], axis=1)
    return rows.astype(str).tolist()


def test_the_table_and_the_shards_are_as_the_page_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fruit = ["apple"] * 6 + ["orange"] * 4
    write_records("fruit.tfrecord", [example(id=i, fruit=name) for i, name in enumerate(fruit)])
    command = shlex.split(re.search(r"```sh\n(.*?)```", SECTION, re.DOTALL)[1].replace("\\\n", ""))
    options, pipeline = options_from(make_parser().parse_args(command[1:])), new_pipeline()
    blocks = pipeline | ReadExamples(options) | PartitionByClass(options)
    placed = blocks | ShuffleExamples() | PackBatches() | OrderBatches()
    assert_that(placed | beam.FlatMap(numbers), equal_to([row[:7] for row in TABLE]))
    placed | WriteDataset(options)
    finish(pipeline, "out")

    steps = [values(batch, "id") for batch in read_batches("out", 2)]
    shards = [values(read_records("out", f"train-e0000-0000{n}-*"), "id") for n in range(2)]
    assert len(TABLE) == 10
    for record, *_, step, shard in TABLE:
        assert int(record) in steps[int(step)]
        assert int(record) in shards[int(shard)]
    assert re.findall(r"`([\d ]+)`", SECTION) == [" ".join(map(str, ids)) for ids in shards]
