"""Plans batches for a sink of your own, with no dataset: `python beam_batches.py OUTPUT`.

Each batch has three texts from the web and one from a book, and becomes one JSON file.
"""

import json
import sys
from pathlib import Path

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from preshuffle.transforms import PlanBatches, PlannedBatch


def save(batch: PlannedBatch, folder: str) -> None:
    path = Path(folder, f"epoch-{batch.epoch}", f"step-{batch.step:04}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(batch.elements))


def main(output: str) -> None:
    with beam.Pipeline(FnApiRunner()) as pipeline:  # Or any other runner.
        sources = {
            "web": pipeline | "Web" >> beam.Create(f"page {n}" for n in range(90)),
            "books": pipeline | "Books" >> beam.Create(f"chapter {n}" for n in range(10)),
        }
        (
            sources
            | PlanBatches(batch_size=4, batching="stratified", weights="web=3,books=1", epochs=2)
            | beam.Map(save, output)
        )


if __name__ == "__main__":
    main(sys.argv[1])
