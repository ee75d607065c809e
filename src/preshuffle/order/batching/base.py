"""The interface of a batching mode."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pyarrow as pa

from preshuffle.errors import listing
from preshuffle.kernel.arrays import Bools, Ints
from preshuffle.options import OrderOptions
from preshuffle.order.ring import Rings
from preshuffle.order.rounding import Rounder


class Batching(ABC):
    """Puts the examples of one epoch into batches, and the batches in order.

    Class c has a stream of `lengths[c]` examples, already shuffled, whose places count from 0.
    `pack` and then `order` turn a place into a position: a distinct integer below `span`, by which
    the epoch is sorted. Positions may leave gaps.

    The class methods help to decide the lengths. An instance is then made for each epoch, and sent
    to the workers. `cycle` lists the classes of `--order round-robin` or of a pattern, and `key`
    seeds every random choice.

    Under `options.laps_in_order`, no place may get an earlier step than a place of an earlier lap.
    """

    short_batch_is_last: ClassVar[bool] = True  # False if `--remainder keep` leaves them anywhere.
    steps: int  # The number of batches. The constructor of a mode sets it, and `span`.
    span: int
    rings: Rings  # Where the streams come from. The plan sets it after the constructor.
    # Under --length-by: the sum of all lengths, and that of each batch's size times its longest.
    unpadded: float = 0
    padded: float = 0
    displaced: Ints | int = 0  # Under --unique-by: each class's examples that repeats replace.

    def __init__(self, options: OrderOptions, lengths: Ints, cycle: Ints | None, key: int) -> None:
        self.batch_size = options.batch_size
        self.lengths = lengths

    @staticmethod
    def unit(options: OrderOptions) -> int:
        """How many examples of one class enter a batch together. Weights are counted in units."""
        return 1

    @classmethod
    def epoch_multiple(cls, options: OrderOptions) -> int:
        """The number of units in an epoch with weights is rounded to a multiple of this."""
        return options.batch_size // cls.unit(options)

    @classmethod  # noqa: B027 (most modes accept any classes)
    def check(cls, options: OrderOptions, names: pa.Array, weights: Ints) -> None:
        """Raises a UsageError if the mode cannot make batches of classes with these weights."""

    @classmethod
    @abstractmethod
    def natural_lengths(cls, options: OrderOptions, sizes: Ints, rounder: Rounder) -> Ints:
        """The streams' lengths without weights or steps: class sizes, adjusted by `--remainder`."""

    @classmethod
    def share(cls, options: OrderOptions, units: int, weights: Ints, rounder: Rounder) -> Ints:
        """Divides the units of an epoch among the classes, by their weights."""
        return rounder.share(units, weights)

    @abstractmethod
    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        """The number of each example's batch, and its seat within that batch."""

    @abstractmethod
    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        """The position of each example, from what `pack` gave it."""

    def appearances(self, positions: Ints) -> Ints | None:
        """How often each example is written, or None for once. Its copies lie `span` apart."""
        return None

    def written(self) -> Ints:
        """How many examples of each class the epoch holds."""
        return self.lengths

    def cuts(self, steps: Ints) -> Ints:
        """For each step, a position above all the earlier steps' and at or below all of its own."""
        return steps * self.batch_size

    def steps_at(self, positions: Ints) -> Ints:
        """The step of each position: exact, unless there are many classes and many positions."""
        return positions // self.batch_size

    def batch_sizes(self, positions: Ints) -> Ints:
        """The sizes of the batches that these sorted positions form."""
        firsts = np.flatnonzero(np.diff(positions // self.batch_size, prepend=-1))
        return np.diff(firsts, append=len(positions))

    def warnings(self, options: OrderOptions, names: pa.Array, sizes: Ints) -> Iterator[str]:
        """What this mode costs for classes of these sizes, where a user may not expect it."""
        yield from ()


def units_in(sizes: Ints, unit: int, remainder: str) -> Ints:
    """How many units each size makes. An incomplete unit counts unless `remainder` is "drop"."""
    return sizes // unit if remainder == "drop" else -(-sizes // unit)


def list_classes(names: pa.Array, chosen: Bools, limit: int = 20) -> str:
    """Quotes the names of the first few chosen classes for a message, and counts the rest."""
    first = names.take(np.flatnonzero(chosen)[:limit]).to_pylist()
    return listing(first, limit, total=int(chosen.sum()))
