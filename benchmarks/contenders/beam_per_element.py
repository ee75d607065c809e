"""Beam with one example an element: group by class to batch, then by a random key to shuffle."""

import random
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from benchmarks.contenders.lean_script import example_class

RANDOM_KEYS = 1024

# Importing TensorFlow for its Example class would cost seconds.
parse = example_class().FromString


def key_by_class(record: bytes) -> tuple[int, bytes]:
    return parse(record).features.feature["label"].int64_list.value[0], record


def pack_under_random_keys(
    group: tuple[int, Iterable[bytes]], batch_size: int
) -> Iterator[tuple[int, list[bytes]]]:
    records = list(group[1])
    random.shuffle(records)
    for end in range(batch_size, len(records) + 1, batch_size):
        yield random.randrange(RANDOM_KEYS), records[end - batch_size : end]


def unpack_in_random_order(group: tuple[int, Iterable[list[bytes]]]) -> Iterator[bytes]:
    # A group keeps the order of arrival, which is class by class.
    batches = list(group[1])
    random.shuffle(batches)
    for batch in batches:
        yield from batch


def main(source: Path, output: Path, batch_size: int, flags: list[str]) -> None:
    # On two cores, worker processes measured no faster for small records and far slower for large
    # ones, since every element then travels over gRPC.
    options = PipelineOptions(flags, direct_running_mode="in_memory")
    output.mkdir()
    with beam.Pipeline(None if flags else FnApiRunner(), options) as pipeline:
        (
            pipeline
            | beam.Create([str(source / "*.tfrecord")])
            # On Flink, `ReadFromTFRecord` would leave all the files to one task.
            | beam.io.ReadAllFromTFRecord()
            | beam.Map(key_by_class)
            | "GroupByClass" >> beam.GroupByKey()
            | beam.FlatMap(pack_under_random_keys, batch_size)
            | "GroupByRandomKey" >> beam.GroupByKey()
            | beam.FlatMap(unpack_in_random_order)
            | beam.io.WriteToTFRecord(str(output / "train"), file_name_suffix=".tfrecord")
        )


if __name__ == "__main__":
    # Beam pickles the functions of `__main__` with their globals, and the parser cannot be pickled.
    from benchmarks.contenders import beam_per_element

    beam_per_element.main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
