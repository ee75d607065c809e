"""`--split` without `--split-by`: holds out an exact share of each class from `train`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.kernel.arrays import ints
from preshuffle.options import SplitOptions
from preshuffle.order.splits import ExactSplits
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.records.block import Block, rows_in_split, with_columns, without
from preshuffle.records.example_splits import check_split_names
from preshuffle.records.labels import TEXT
from preshuffle.records.pictures import DealtPictures


class Holdout:
    def __init__(self, counted: ClassCounts, options: SplitOptions, inputs: Inputs) -> None:
        check_split_names(counted.splits, options.split_from)
        self.counted = counted
        self._pictures = DealtPictures(inputs.picture_splits) if inputs.picture_splits else None
        shares = options.split or {}
        self._names = pa.array(list(dict.fromkeys([*shares, *counted.splits, "train"])), TEXT)
        sizes = counted.sizes[0] * (counted.splits[0] == "train")
        self._splits = ExactSplits(sizes, list(shares.values()), options.seed)

    def divide(self, block: Block) -> Block:
        """Gives each example its final split.

        The ordinals that were counted within `train` no longer apply, so their columns are removed.
        """
        examples, given = block.examples, block.examples["split"]
        splits = ints(pc.index_in(given.dictionary, self._names))[ints(given.indices)]
        rows = rows_in_split(examples, "train")
        splits[rows] = self._splits.of(
            ints(examples["class_index"])[rows], ints(examples["ordinal"])[rows]
        )
        if self._pictures and "picture" in examples.column_names:
            pictures = np.asarray(examples["picture"])[rows]
            having = np.arange(len(examples))[rows][pictures > 0]
            splits[having] = self._pictures.splits_of(pictures[pictures > 0])
        divided = pa.DictionaryArray.from_arrays(splits.astype(np.int16), self._names)
        kept = without(examples, "class_index", "ordinal", "origin", "picture")
        return Block(block.key, with_columns(kept, split=divided))
