"""The points of the scatter plots: each sampled example's input and output position."""

from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from preshuffle.kernel.arrays import Ints, ints
from preshuffle.kernel.hashing import keyed
from preshuffle.report.preview import Preview

Fractions: TypeAlias = npt.NDArray[np.float64]

BUFFER = 10_000


class Positions(NamedTuple):
    """Where examples are in the input and in the output, from 0 (first) to 1 (last)."""

    before: Fractions
    after: Fractions
    classes: Ints

    @property
    def correlation(self) -> float | None:
        if len(self.before) < 3 or not (self.before.std() and self.after.std()):
            return None
        return float(np.corrcoef(self.before, self.after)[0, 1])


def stored_positions(view: Preview) -> Positions:
    """In epoch 0, as no other has a sample with input positions."""
    # An origin counts the examples of all the splits; its rank in the sample counts this one's.
    first = view.stored.manifest.splits[view.split].epochs[0]
    known, after = ints(view.before["origin"]), view.after
    before = np.interp(ints(after["origin"]), known, _evenly(len(known)))
    steps = ints(after["step"]) + ((ints(after["seat"]) + 0.5) / view.batch_size).clip(max=1)
    return Positions(before, steps / first.steps, ints(after["class"]))


def buffered_positions(classes: Ints, examples: int, buffer: int = BUFFER) -> Positions:
    """Simulates `tf.data`'s shuffle of `examples` examples, for a sample with these classes.

    Each draw takes one of the buffer's examples and lets the next one in. So an example waits for a
    geometric number of draws, unless the input ends first and the buffer empties in random order.
    """
    before, buffer = _evenly(len(classes)), min(buffer, examples)
    waiting, emptying = (_uniform(key, len(classes)) for key in (2, 3))
    enters = (np.floor(before * examples) - buffer + 1).clip(min=0)
    leaves = enters + np.floor(np.log1p(-waiting) / np.log1p(-1 / max(buffer, 2)))
    last = examples - buffer
    leaves = np.where(leaves < last, leaves, last + np.floor(emptying * buffer))
    return Positions(before, (leaves + 0.5) / examples, classes)


def _evenly(count: int) -> Fractions:
    return (np.arange(count) + 0.5) / count


def _uniform(key: int, count: int) -> Fractions:
    return (keyed(key, np.arange(count)) >> np.uint64(11)).astype(np.float64) / (1 << 53)
