"""The build, as one Beam graph."""

import apache_beam as beam

from preshuffle.options import Options
from preshuffle.reading.inheritance import inherit
from preshuffle.transforms import (
    MapExamples,
    OrderBatches,
    PackBatches,
    PackSequences,
    PartitionByClass,
    ReadExamples,
    ShuffleExamples,
    SplitExamples,
    WriteDataset,
)
from preshuffle.transforms._runtime.step import for_steps


def add_build(pipeline: beam.Pipeline, options: Options) -> beam.PCollection:
    """Computes where each example goes, and only then moves it. Gives the manifest."""
    options = for_steps(inherit(options))
    return (
        pipeline
        | ReadExamples(options)  # Blocks of examples, each with its class.
        | MapExamples(options)  # The same after --map, if that is given.
        | SplitExamples(options)  # Each in its split, under --split.
        | PackSequences(options)  # Rows of several examples in their stead, under --pack.
        | PartitionByClass(options)  # Each example's ordinal in its class; the plan.
        | ShuffleExamples()  # Its place in the class's shuffled stream.
        | PackBatches()  # Its batch, and its seat there.
        | OrderBatches()  # Its position in the epoch.
        | WriteDataset(options)  # Shards, then the manifest.
    )
