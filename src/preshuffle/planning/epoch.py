"""The plan of one epoch of one split."""

from dataclasses import dataclass

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.options import OrderOptions
from preshuffle.order.batching.base import Batching
from preshuffle.order.ring import Rings


@dataclass(frozen=True)
class EpochPlan:
    index: int  # Among the epochs of all the splits.
    split: str
    number: int  # Among the epochs of its split.
    options: OrderOptions  # Those of its split.
    rings: Rings
    batching: Batching
    written: Ints  # Examples of each class. `found`, `repeated` and `dropped` are by class too.
    payload_bytes: int  # Exact unless examples are repeated or dropped.
    shard_steps: Ints  # The first step of each shard, and then the number of steps.
    range_steps: Ints  # The same for ranges, the pieces of a shard that a worker sorts in memory.
    cuts: Ints  # The position at which each range starts.

    @property
    def shards(self) -> int:
        return len(self.shard_steps) - 1

    @property
    def found(self) -> Ints:
        return self.rings.sizes

    @property
    def repeated(self) -> Ints:
        return (self.written - self.found).clip(min=0)

    @property
    def dropped(self) -> Ints:
        return (self.found - self.written).clip(min=0)

    def ranges_of(self, shard: int) -> range:
        first, stop = np.searchsorted(self.range_steps, self.shard_steps[shard : shard + 2])
        return range(first, stop)

    def shard_of(self, range_: int) -> int:
        return int(np.searchsorted(self.shard_steps, self.range_steps[range_], side="right")) - 1
