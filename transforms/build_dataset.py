"""BuildDataset: the whole build as one transform."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam

from preshuffle.options import Options
from preshuffle.transforms._runtime.primitives import UnhintedTransform
from preshuffle.transforms.collect_examples import CollectExamples, Elements
from preshuffle.transforms.order_batches import OrderBatches
from preshuffle.transforms.pack_batches import PackBatches
from preshuffle.transforms.pack_sequences import PackSequences
from preshuffle.transforms.partition_by_class import PartitionByClass
from preshuffle.transforms.shuffle_examples import ShuffleExamples
from preshuffle.transforms.split_examples import SplitExamples
from preshuffle.transforms.write_dataset import WriteDataset


class BuildDataset(UnhintedTransform):
    """Writes a PCollection of `tf.train.Example`s, bytes or dicts to `options.output` as a dataset.

    It takes what `CollectExamples` takes, and gives a PCollection of the one `Manifest`, which
    appears once the dataset is whole.
    """

    def __init__(
        self,
        options: Options,
        *,
        class_by: Callable[[Any], str | int | bytes] | None = None,
        order_by: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__()
        self._options = options
        self._collect = CollectExamples(options, class_by=class_by, order_by=order_by)
        self._write = WriteDataset(options)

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
