"""The Beam transforms of a build.

`PlanBatches` gives the batches of any PCollection, and `BuildDataset` stores them. Their steps
can also be applied one by one:

    ReadExamples | MapExamples (files), or CollectExamples (a PCollection)
    | SplitExamples | PackSequences
    | PartitionByClass | ShuffleExamples | PackBatches | OrderBatches | WriteDataset

Each step gives an ordinary PCollection: of `Block`s, then `NumberedBlock`s, then `Placement`s.
"""

from preshuffle.planning.positions import NumberedBlock, Placement
from preshuffle.records.block import Block, PlannedBatch, TableBlock
from preshuffle.transforms.build_dataset import BuildDataset
from preshuffle.transforms.collect_examples import CollectExamples
from preshuffle.transforms.map_examples import MapExamples
from preshuffle.transforms.order_batches import OrderBatches
from preshuffle.transforms.pack_batches import PackBatches
from preshuffle.transforms.pack_sequences import PackSequences
from preshuffle.transforms.partition_by_class import PartitionByClass
from preshuffle.transforms.plan_batches import PlanBatches
from preshuffle.transforms.read_examples import ReadExamples
from preshuffle.transforms.shuffle_examples import ShuffleExamples
from preshuffle.transforms.split_examples import SplitExamples
from preshuffle.transforms.write_dataset import WriteDataset

__all__ = [
    "Block",
    "BuildDataset",
    "CollectExamples",
    "MapExamples",
    "NumberedBlock",
    "OrderBatches",
    "PackBatches",
    "PackSequences",
    "PartitionByClass",
    "Placement",
    "PlanBatches",
    "PlannedBatch",
    "ReadExamples",
    "ShuffleExamples",
    "SplitExamples",
    "TableBlock",
    "WriteDataset",
]
