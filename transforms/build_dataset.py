"""BuildDataset: the whole build as one transform."""

from typing import Any

import apache_beam as beam

from preshuffle.inputs.elements.collecting import Function
from preshuffle.options import Options
from preshuffle.transforms._runtime.arguments import Elements
from preshuffle.transforms._runtime.primitives import UnhintedTransform
from preshuffle.transforms.collect_examples import CollectExamples
from preshuffle.transforms.order_batches import OrderBatches
from preshuffle.transforms.pack_batches import PackBatches
from preshuffle.transforms.pack_sequences import PackSequences
from preshuffle.transforms.partition_by_class import PartitionByClass
from preshuffle.transforms.shuffle_examples import ShuffleExamples
from preshuffle.transforms.split_examples import SplitExamples
from preshuffle.transforms.write_dataset import WriteDataset


class BuildDataset(UnhintedTransform):
    """Writes a PCollection to `output` as a dataset.

    It takes what `CollectExamples` takes, and gives a PCollection of the one `Manifest`, which
    appears once the dataset is whole.
    """

    def __init__(
        self,
        options: Options | None = None,
        *,
        class_by: Function | str | None = None,
        order_by: Function | str | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__()
        self._collect = CollectExamples(options, class_by=class_by, order_by=order_by, **keywords)
        self._options = self._collect.options
        self._write = WriteDataset(self._options)

    def expand(self, elements: Elements) -> beam.PCollection:
        return (
            elements
            | self._collect
            | SplitExamples(self._options)
            | PackSequences(self._options)
            | PartitionByClass(self._options)
            | ShuffleExamples()
            | PackBatches()
            | OrderBatches()
            | self._write
        )
