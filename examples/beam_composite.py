"""Ends a Beam pipeline of your own with a dataset: `python beam_composite.py OUTPUT`.

Sentences are bucketed by length, so that no batch needs much padding.
"""

import sys

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import preshuffle
from preshuffle.transforms import BuildDataset


def sentence(number: int) -> dict[str, object]:
    return {"id": number, "tokens": [number % 97] * (1 + number % 30)}


def length_bucket(example: dict[str, list[int]]) -> int:
    return len(example["tokens"]) // 8


def main(output: str) -> None:
    with beam.Pipeline(FnApiRunner()) as pipeline:  # Or any other runner.
        (
            pipeline
            | beam.Create(range(600))
            | beam.Map(sentence)
            | BuildDataset(output=output, batching="pure", batch_size=16, class_by=length_bucket)
        )

    for batch in preshuffle.load(output).batches():
        print(f"step {batch.step}: {len(batch.records)} sentences of bucket {batch.class_name}")


if __name__ == "__main__":
    main(sys.argv[1])
