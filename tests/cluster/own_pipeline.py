"""A user's pipeline: `own_pipeline.py [Beam's flags] --output DIR`.

It builds a dataset of sentences, each with the step and the seat that `PlanBatches` gave it.
"""

import argparse

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import preshuffle
from preshuffle.transforms import BuildDataset, PlanBatches


def sentences(chapter):
    for number in range(500 * chapter, 500 * (chapter + 1)):
        yield {"id": number, "tokens": [number % 97] * (1 + number % 30)}


def seated(batch):
    for seat, sentence in enumerate(batch.elements):
        yield sentence | {"planned": [batch.epoch, batch.step, seat], "kind": batch.class_name}


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--output")
    given, flags = parser.parse_known_args()
    options = preshuffle.Options(output=given.output, batching="pure", batch_size=16, shards=2)
    with beam.Pipeline(None if flags else FnApiRunner(), PipelineOptions(flags)) as pipeline:
        (
            pipeline
            | beam.Create(range(8))
            | beam.FlatMap(sentences)
            | PlanBatches(batching="pure", batch_size=32, class_by=lambda x: x["id"] % 3, epochs=2)
            | beam.FlatMap(seated)
            | BuildDataset(options, class_by=lambda example: len(example["tokens"]) // 8)
        )


if __name__ == "__main__":
    main()
