"""The build, as one Beam graph."""

import apache_beam as beam

from preshuffle.options import Options
from preshuffle.transforms import (
    OrderBatches,
    PackBatches,
    PartitionByClass,
    ReadExamples,
    ShuffleExamples,
    WriteDataset,
)


def add_build(pipeline: beam.Pipeline, options: Options) -> beam.PCollection:
    """Computes where each example goes, then moves it once. Gives the manifest."""
    return (
        pipeline
        | ReadExamples(options)  # Blocks of records, each with its class.
        | PartitionByClass(options)  # Each example's ordinal in its class; the plan.
        | ShuffleExamples()  # Its place in the class's shuffled stream.
        | PackBatches()  # Its batch, and its seat there.
        | OrderBatches()  # Its position in the epoch.
        | WriteDataset(options)  # Shards, then the manifest.
    )
