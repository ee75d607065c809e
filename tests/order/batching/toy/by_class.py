"""A whole batching mode, for test_new_mode.py: one class after the other, cut into batches."""

import numpy as np

from preshuffle.kernel.arrays import starts_of
from preshuffle.order.batching.base import Batching
from preshuffle.order.rounding import ceil_div


class ByClass(Batching):
    def __init__(self, options, lengths, cycle, key):
        super().__init__(options, lengths, cycle, key)
        self.span = int(lengths.sum())
        self.steps = ceil_div(self.span, self.batch_size)

    @classmethod
    def natural_lengths(cls, options, sizes, rounder):
        return sizes

    def pack(self, classes, places):
        return np.divmod(starts_of(self.lengths)[classes] + places, self.batch_size)

    def order(self, classes, batches, seats):
        return batches * self.batch_size + seats
