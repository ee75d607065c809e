"""Applies the transforms one by one: `python beam_steps.py OUTPUT`.

Two PCollections of tf.train.Examples are mixed three to one in every batch.
"""

import sys

import apache_beam as beam
import tensorflow as tf
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import preshuffle
from preshuffle.transforms import (
    CollectExamples,
    OrderBatches,
    PackBatches,
    PartitionByClass,
    ShuffleExamples,
    WriteDataset,
)


def document(number: int, kind: str) -> tf.train.Example:
    example = tf.train.Example()
    example.features.feature["text"].bytes_list.value.append(f"{kind} {number}".encode())
    return example


def announce(manifest: preshuffle.Manifest) -> None:
    epoch = manifest.splits["train"].epochs[0]
    print(f"{epoch.steps} steps: {epoch.read} examples read, {epoch.repeated} repeated")


def main(output: str) -> None:
    options = preshuffle.Options(
        output=output, batching="stratified", batch_size=8, weights={"web": 3, "books": 1}
    )
    with beam.Pipeline(FnApiRunner()) as pipeline:  # Or any other runner.
        web = pipeline | "Web" >> beam.Create(range(300)) | "Page" >> beam.Map(document, "page")
        books = pipeline | "Books" >> beam.Create(range(40)) | "Book" >> beam.Map(document, "book")
        (
            {"web": web, "books": books}
            | CollectExamples(options)  # For files: pipeline | ReadExamples(options)
            | PartitionByClass(options)
            | ShuffleExamples()
            | PackBatches()
            | OrderBatches()
            | WriteDataset(options)
            | beam.Map(announce)  # Runs once the dataset is whole.
        )


if __name__ == "__main__":
    main(sys.argv[1])
