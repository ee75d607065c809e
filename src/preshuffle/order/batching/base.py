"""What every batching mode provides."""

from abc import ABC, abstractmethod

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.options import OrderOptions
from preshuffle.order.cycle import CycleTurns
from preshuffle.order.even import EvenTurns
from preshuffle.order.riffle import RiffleTurns
from preshuffle.order.rounding import Rounder
from preshuffle.order.turns import RandomTurns, Turns


class Batching(ABC):
    """The layout of one epoch, in which class c has a stream of `slots[c]` places.

    `pack` and then `order` take a place to a *position*: a distinct integer below `span` by which
    the epoch is sorted. Positions may leave gaps.
    """

    steps: int
    span: int

    def __init__(self, options: OrderOptions, slots: Ints, cycle: Ints | None, key: int) -> None:
        self.batch_size = options.batch_size
        self.slots = slots

    @staticmethod
    def unit(options: OrderOptions) -> int:
        """How many examples of a class go into a batch together."""
        return 1

    @classmethod
    @abstractmethod
    def natural_slots(cls, options: OrderOptions, sizes: Ints, rounder: Rounder) -> Ints:
        """The lengths of the streams without weights: the sizes, after `--remainder`."""

    @classmethod
    def share(cls, options: OrderOptions, units: int, weights: Ints, rounder: Rounder) -> Ints:
        """Divides an epoch's units among the classes."""
        return rounder.share(units, weights)

    @abstractmethod
    def pack(self, classes: Ints, places: Ints) -> tuple[Ints, Ints]:
        """The batch of each place, and its seat there."""

    @abstractmethod
    def order(self, classes: Ints, batches: Ints, seats: Ints) -> Ints:
        """The position of each seat."""

    def appearances(self, positions: Ints) -> Ints | None:
        """How often each position is written, `span` apart, or None for once each."""
        return None

    def written(self) -> Ints:
        """How many examples of each class the epoch holds."""
        return self.slots

    def cuts(self, steps: Ints) -> Ints:
        """For each step, a position that parts it from the steps before."""
        return steps * self.batch_size

    def batch_sizes(self, positions: Ints) -> Ints:
        """The sizes of the batches that these sorted positions form."""
        firsts = np.flatnonzero(np.diff(positions // self.batch_size, prepend=-1))
        return np.diff(firsts, append=len(positions))


def units_in(sizes: Ints, unit: int, remainder: str) -> Ints:
    """How many units each size makes, counting an incomplete one unless it is dropped."""
    return sizes // unit if remainder == "drop" else -(-sizes // unit)


def turns_for(options: OrderOptions, counts: Ints, cycle: Ints | None, key: int) -> Turns:
    if cycle is not None:
        return CycleTurns(counts, cycle)
    if options.order == "even":
        return EvenTurns(counts, key)
    return RiffleTurns(counts, key) if options.no_shuffle else RandomTurns(counts, key)


def misaligned(epochs: list[tuple[int, int]], options: OrderOptions) -> bool:
    """Whether a short batch may have others after it, given each epoch's (steps, examples)."""
    short = [steps * options.batch_size > examples for steps, examples in epochs]
    anywhere = options.batching in ("pure", "pk") and epochs[-1][0] > 1
    return any(short if anywhere else short[:-1])
