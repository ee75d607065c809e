"""What the windows of `reseating` report, and the batching that follows from it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.options import OrderOptions
from preshuffle.order.batching import batching_named
from preshuffle.order.batching.base import Batching
from preshuffle.order.batching.reseated import AfterUnits, ByTokens, Reseated, Units
from preshuffle.order.millionths import add_lengths

_NO_COUNTS = np.empty((2, 0), np.int64)


class Outcome(NamedTuple):
    """Of one window. Counts by group or class are as `tallied` gives them."""

    epoch: int = 0
    window: int = 0
    of_units: bool = False  # Whether its batches were those of `Units`.
    unpadded: float = 0  # The sum of its lengths.
    padded: float = 0  # The sum over its batches of their size times their longest.
    batches: Ints = _NO_COUNTS  # Under --batch-tokens: how many each group has.
    largest: int = 0  # The most examples in one of those.
    displaced: Ints = _NO_COUNTS  # For each class, the examples that fitted in no batch.
    frequent: Mapping[str, int] = {}  # The values that kept them out, with their counts.


def starts_with_units(options: OrderOptions) -> bool:
    """Whether values are first kept apart within each class's units, and then within batches."""
    unit = batching_named(options.batching).unit(options)
    return bool(options.sequences.unique_by) and 1 < unit < options.batch_size


def reseated(
    drafted: Batching,
    outcomes: Sequence[Outcome],
    options: OrderOptions,
    cycle: Ints | None,
    key: int,
) -> Batching:
    """The batching after these outcomes. Before the last ones, it is the draft for the next."""
    classes = len(drafted.lengths)
    if not outcomes:
        return Units(drafted, drafted.unit(options)) if starts_with_units(options) else drafted
    if all(x.of_units for x in outcomes):
        batching: Reseated = AfterUnits(drafted, drafted.unit(options))
    elif options.sequences.batch_tokens:
        by_window = np.zeros(max(x.window for x in outcomes) + 1, np.int64)
        by_window[[x.window for x in outcomes]] = [x.batches[1].sum() for x in outcomes]
        by_group = _added(
            [x.batches for x in outcomes], classes if options.batching == "pure" else 1
        )
        largest = max(x.largest for x in outcomes)
        batching = ByTokens(drafted, options, cycle, key, (by_window, by_group), largest)
    else:
        batching = Reseated(drafted)
    batching.unpadded = add_lengths([x.unpadded for x in outcomes])
    batching.padded = add_lengths([x.padded for x in outcomes])
    if any(x.displaced.size for x in outcomes):
        batching.displaced = _added([x.displaced for x in outcomes], classes)
    return batching


def frequent_in(outcomes: Sequence[Outcome]) -> Counter[str]:
    found = Counter[str]()
    for outcome in outcomes:
        found.update(outcome.frequent)
    return found


def describe_values(frequent: Counter[str]) -> str:
    """A sentence, after a space, that names the most frequent values by their first bytes."""
    top = sorted(frequent.items(), key=lambda pair: (-pair[1], pair[0]))[:5]
    named = ", ".join(f"{text!r} ({count:,} times)" for text, count in top)
    return named and f" The most frequent values start with {named}."


def tallied(classes: Ints) -> Ints:
    """Two rows: the classes that occur, and how often."""
    return np.array(np.unique(classes, return_counts=True), np.int32)


def _added(counts: Sequence[Ints], size: int) -> Ints:
    sums = np.zeros(size, np.int64)
    for classes, amounts in counts:
        sums[classes] += amounts
    return sums
