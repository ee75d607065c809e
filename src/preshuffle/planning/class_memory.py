"""Estimates the most memory that the classes take in a local build, from counting to the commit.

The sizes were measured, with what the allocators hold back. `make stress` checks that they suffice.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from preshuffle.dataset.manifest import Inputs
from preshuffle.options import PlanOptions
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.planning.epochs import WHOLE_AT_LEAST
from preshuffle.planning.outcomes import starts_with_units
from preshuffle.planning.prefix_sums import BucketTotals
from preshuffle.records.marks import IN_TRAIN

# In bytes for each class.
_COUNTS = 24  # Of one split, each time that the classes are counted.
_RECOUNT = 96  # What --split or --pack keeps of its counting, besides.
_EPOCH = 56  # One whole plan of an epoch.
_UNSEEN = 24  # What a continuation adds to that, and to the counts.
_PLANNING, _BISECTING = 40, 128  # While a worker makes one, in the default order or another.
_DRAW = 4  # Any epoch, compressed.
_TOKENS = 128  # An epoch's sums of lengths, in all of Beam's copies.
_PASSING_NAMES = 2  # The copies of the names while they are sorted, or written.
_STRING, _LABEL_COPIES = 64, 12  # The names of a label are Python's strings, in the schema.


class ClassMemory(NamedTuple):
    options: PlanOptions
    inputs: Inputs
    classes: int
    name_bytes: int
    splits: Collection[str]

    @classmethod
    def of_totals(
        cls, options: PlanOptions, inputs: Inputs, totals: Iterable[BucketTotals]
    ) -> Self:
        """Holds one bucket at a time, since they may not fit together."""
        classes, name_bytes, splits = 0, 0, set[str]()
        for bucket in totals:
            classes += len(bucket.names)
            name_bytes += bucket.names.nbytes
            splits.update(bucket.splits)
        return cls(options, inputs, classes, name_bytes, splits)

    @classmethod
    def of_counts(cls, options: PlanOptions, inputs: Inputs, counted: ClassCounts) -> Self:
        return cls(options, inputs, len(counted.names), counted.names.nbytes, counted.splits)

    def nbytes(self, workers: int) -> int:
        """It is the same at each counting, so that the first can advise a limit for all."""
        train, shares = self.options.train, self.options.splits.split or {}
        sequences, splits = train.sequences, len({*self.splits, *shares} - {*IN_TRAIN}) + 1
        rows = splits + (len(IN_TRAIN) - 1 if self.options.continue_from else 0)  # With the marks.
        countings = 1 + bool(shares and not self.options.splits.split_by) + bool(sequences.pack)
        plans = 1 + sequences.reseats + starts_with_units(train)
        epochs = train.epochs + splits - 1
        whole = min(epochs, WHOLE_AT_LEAST)
        planners = workers if epochs > whole else 0  # Each plans the other epochs for itself.
        bisects = train.order != "random" or train.no_shuffle or self.options.continue_from
        planning = _BISECTING if bisects else _PLANNING
        each = countings * rows * _COUNTS + (countings - 1) * _RECOUNT
        each += plans * (whole * _EPOCH + epochs * _DRAW)
        each += plans * (whole + 1) * _UNSEEN if self.options.continue_from else 0
        each += planning + planners * (2 * _EPOCH + planning)
        total = self.classes * each + self.name_bytes * (countings + _PASSING_NAMES)
        if sequences.measured:
            total += _TOKENS * (train.epochs * self._in_an_epoch() + (splits - 1) * self.classes)
        for info in self.inputs.schema.values():
            strings = _STRING * len(info.names) + sum(map(len, info.names))
            total += strings * (_LABEL_COPIES + workers)
        return total

    def _in_an_epoch(self) -> int:
        """The most classes that an epoch of `train` has."""
        train = self.options.train
        steps = [stage.steps for stage in train.stage] if train.stage else train.steps
        return min(self.classes, max(steps) * train.batch_size) if steps else self.classes
