"""The six Beam transforms of a build, in the order in which they are applied."""

from preshuffle.transforms.order_batches import OrderBatches
from preshuffle.transforms.pack_batches import PackBatches
from preshuffle.transforms.partition_by_class import PartitionByClass
from preshuffle.transforms.read_examples import ReadExamples
from preshuffle.transforms.shuffle_examples import ShuffleExamples
from preshuffle.transforms.write_dataset import WriteDataset

__all__ = [
    "OrderBatches",
    "PackBatches",
    "PartitionByClass",
    "ReadExamples",
    "ShuffleExamples",
    "WriteDataset",
]
