"""The plan of one epoch of one split."""

from dataclasses import dataclass

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.options import OrderOptions
from preshuffle.order.batching.base import Batching
from preshuffle.order.millionths import Lengths
from preshuffle.order.ring import Rings
from preshuffle.order.rounding import mul_div


@dataclass(frozen=True)
class EpochPlan:
    index: int  # Among the epochs of all the splits.
    split: str
    number: int  # Among the epochs of its split.
    options: OrderOptions  # Those of its split.
    rings: Rings
    batching: Batching
    written: Ints  # Examples of each class. `found`, `repeated` and `dropped` are by class too.
    # In a continuation: each class's unseen examples when the epoch begins. Only `train` has any.
    unseen: Ints | None
    tokens: Lengths  # Of the examples that were found.
    unseen_tokens: Lengths | None  # Of `train`, when a continuation begins.
    payload_bytes: int  # Exact unless examples are repeated or dropped.
    weight: int  # The memory that sorting it all at once would take.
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
    def distinct(self) -> Ints:
        """How many different examples of each class are written."""
        drawn = np.minimum(self.rings.drawn, self.found)
        return np.asarray(np.minimum(drawn, self.written) - self.batching.displaced)

    @property
    def repeated(self) -> Ints:
        return self.written - self.distinct

    @property
    def dropped(self) -> Ints:
        return self.found - self.distinct

    @property
    def expected_tokens(self) -> Lengths:
        """Those that are written. Exact unless examples are repeated or dropped."""
        found = np.maximum(self.found, 1)
        if self.tokens.dtype.kind == "f":
            return np.asarray(np.round(self.written / found * self.tokens, 6))
        return mul_div(self.written, self.tokens, found)[0]

    @property
    def unpadded_tokens(self) -> float:
        """All that are written. Under --length-by, the windows have counted them."""
        return self.batching.unpadded or int(self.expected_tokens.sum())

    @property
    def padded_tokens(self) -> float:
        """The tokens that are written, with their padding."""
        length = self.options.sequences.pack_length
        return length * int(self.written.sum()) if length else self.batching.padded

    def ranges_of(self, shard: int) -> range:
        first, stop = np.searchsorted(self.range_steps, self.shard_steps[shard : shard + 2])
        return range(first, stop)

    def shard_of(self, range_: int) -> int:
        return int(np.searchsorted(self.shard_steps, self.range_steps[range_], side="right")) - 1
