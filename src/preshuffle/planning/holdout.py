"""`--split` without `--split-by`: holds out an exact share of each class from `train`."""

import numpy as np

from preshuffle.dataset.manifest import Inputs
from preshuffle.kernel.arrays import ints
from preshuffle.options import SplitOptions
from preshuffle.order.splits import ExactSplits
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.records.block import Block, with_columns, without
from preshuffle.records.example_splits import check_split_names
from preshuffle.records.marks import SEEN, codes_of, splits_named
from preshuffle.records.pictures import DealtPictures


class Holdout:
    """In a continuation it draws only from the examples without a mark, to fill up the shares."""

    def __init__(self, counted: ClassCounts, options: SplitOptions, inputs: Inputs) -> None:
        self.counted = counted = counted.unmarked() if inputs.continued else counted
        check_split_names(counted.splits, options.split_from)
        self._pictures = DealtPictures(inputs.picture_splits) if inputs.picture_splits else None
        shares = options.split or {}
        if inputs.continued:  # What is left over stays in `train`, even if that has no share.
            shares = shares | {"train": shares.get("train", 0)}
        marks = [SEEN] if inputs.continued else []  # Each name takes room in the next counting.
        self._names = list(dict.fromkeys([*shares, *counted.splits, "train", *marks]))
        sizes, none = dict(zip(counted.splits, counted.sizes, strict=True)), 0 * counted.sizes[0]
        free = sizes.get("train", none) if counted.unseen is None else counted.unseen
        if not inputs.continued:
            self._splits = ExactSplits(free, list(shares.values()), options.seed)
            return
        settled = np.stack([sizes.get(split, none) for split in shares], axis=1)
        self._splits = ExactSplits(settled.sum(axis=1), list(shares.values()), options.seed)
        settled[:, self._names.index("train")] -= free
        self._splits.leave_out(settled, rest=self._names.index("train"))

    def divide(self, block: Block) -> Block:
        """Gives each example its final split.

        The ordinals that were counted within `train` no longer apply, so their columns are removed.
        """
        examples, train = block.examples, self._names.index("train")
        splits = codes_of(examples["split"], self._names)
        rows = np.flatnonzero(splits == train)
        splits[splits < 0] = train  # Only the mark `KEPT` is not among the names.
        splits[rows] = self._splits.of(
            ints(examples["class_index"])[rows], ints(examples["ordinal"])[rows]
        )
        if self._pictures and "picture" in examples.column_names:
            pictures = np.asarray(examples["picture"])[rows]
            splits[rows[pictures > 0]] = self._pictures.splits_of(pictures[pictures > 0])
        kept = without(examples, "class_index", "ordinal", "origin", "picture")
        return Block(block.key, with_columns(kept, split=splits_named(splits, self._names)))
