"""Checks an epoch's sequence of classes against what the options promise.

Each check restates a promise, and does not repeat the permutations that placed the examples.
The weights, the cycle of classes and a continuation's supply do come from the build's code.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import Bools, Ints, ints, ranks_in_groups, starts_of
from preshuffle.options import OrderOptions
from preshuffle.order.batching import batching_named
from preshuffle.order.rounding import mul_div
from preshuffle.order.turns.cycle import CycleTurns
from preshuffle.planning.quotas import class_cycle, class_weights, first_supply


class CheckFailed(Exception):
    """A check failed. The message says which, and where."""


class OrderChecks:
    """Follows one epoch, batch by batch, in memory that grows only with the classes."""

    def __init__(
        self,
        options: OrderOptions,
        number: int,
        steps: int,
        names: pa.Array,
        counts: pa.Table,
        turns: Ints | None = None,
        left_out: Bools | bool = False,
    ) -> None:
        """`turns` are the batches of each class, if those differ in size.

        `left_out` marks the examples without a label, where they get no share.
        """
        self._options, self._number, self._steps, self._names = options, number, steps, names
        self._found, self._claimed = ints(counts["found"]), ints(counts["written"])
        self._found = np.where(left_out, 0, self._found)
        self._weights = class_weights(options, names, self._found)
        cycle = class_cycle(options, names, self._weights)
        continued, self._supply = "unseen" in counts.column_names, self._found
        if continued and number == 0:
            self._supply = first_supply(options, names, self._found, ints(counts["unseen"]))
        if options.natural:
            self._weights = self._found = self._supply
        self._mode = batching_named(options.batching)
        self._unit = self._mode.unit(options)
        self._keep = options.remainder == "keep"
        self._written, self._turns, self._shorts = np.zeros((3, len(names)), np.int64)
        self._step, self._latest = 0, -1.0
        # Under `mixed`, the remainder is settled after the classes have taken their turns.
        settled_later = options.natural and options.batching == "mixed"
        settled_later &= not (continued and options.remainder == "drop")
        self._planned = self._found if settled_later else -(-self._claimed // self._unit)
        if turns is not None:
            self._planned = turns
        self._cycle = None if cycle is None else CycleTurns(self._planned, cycle)

    def check(self, sizes: Ints, classes: Ints) -> None:
        """Checks the next batches, given their sizes and the class of each of their examples."""
        if not self._options.sequences.batch_tokens:
            self._check_sizes(sizes)
        checks = {"pure": self._check_pure, "stratified": self._check_shares, "pk": self._check_pk}
        if check := checks.get(self._options.batching):  # Other modes promise nothing of a batch.
            pairs, counts = np.unique(
                np.arange(len(sizes)).repeat(sizes) * len(self._names) + classes, return_counts=True
            )
            check(sizes, *np.divmod(pairs, len(self._names)), counts)
        if self._options.order != "random":
            pure = self._options.batching == "pure"
            self._check_order(classes[starts_of(sizes)] if pure else classes)
        self._written += np.bincount(classes, minlength=len(self._names))
        self._step += len(sizes)

    def finish(self) -> None:
        """Checks the totals of each class, after the last batch."""
        options, found, written = self._options, self._found, self._written
        self._require_classes(
            written == self._claimed, "has another count than the table of counts gives"
        )
        self._require_classes((written == 0) | (found > 0), "has a share, and should have none")
        if options.steps and self._step != options.steps[self._number % len(options.steps)]:
            raise CheckFailed(f"there are {self._step:,} steps, against --steps")
        units, whole = -(-written // self._unit), int(self._weights.sum())
        if options.weighted or (options.steps and options.batching != "pk"):
            floors, rests = mul_div(int(units.sum()), self._weights, whole)
            self._require_classes(
                (floors <= units) & (units <= floors + (rests > 0)), "misses its share"
            )
        if options.steps:
            return
        remainder, first = options.remainder, options.stop == "first-exhausted"
        supply = self._supply
        if remainder != "drop" and not first:
            self._require_classes((written >= supply) | (self._weights == 0), "lacks examples")
        if first or (options.natural and remainder != "fill"):
            self._require_classes(written <= supply, "has repeats")

    def _check_sizes(self, sizes: Ints) -> None:
        size, last = self._options.batch_size, self._step + np.arange(len(sizes)) == self._steps - 1
        may_be_short = self._keep & (last | (not self._mode.short_batch_is_last))
        self._require(
            (sizes == size) | (may_be_short & (sizes > 0) & (sizes < size)),
            f"is not of size {size}",
        )

    def _check_pure(self, sizes: Ints, batches: Ints, classes: Ints, counts: Ints) -> None:
        self._require(np.bincount(batches) == 1, "holds more than one class")
        self._shorts += np.bincount(classes[sizes < self._unit], minlength=len(self._names))
        self._require_classes(self._shorts <= 1, "has several short batches")

    def _check_shares(self, sizes: Ints, batches: Ints, classes: Ints, counts: Ints) -> None:
        size = self._options.batch_size
        floors, rests = mul_div(size, self._weights, int(self._weights.sum()))
        off = (counts < floors[classes]) | (counts > (floors + (rests > 0))[classes])
        all_present = np.bincount(batches, floors[classes]) == floors.sum()
        fair = all_present & (np.bincount(batches, off) == 0)
        self._require(fair | (sizes < size), "does not hold each class's share")

    def _check_pk(self, sizes: Ints, batches: Ints, classes: Ints, counts: Ints) -> None:
        p, k = self._options.batch_size // self._unit, self._unit
        off = counts > k if self._keep else counts != k
        sound = (np.bincount(batches) <= p) & (np.bincount(batches, off) == 0)
        self._require(sound, f"is not {p} classes with {k} examples each")

    def _check_order(self, classes: Ints) -> None:
        classes = classes[: max(int(self._planned.sum() - self._turns.sum()), 0)]
        turns = self._turns[classes] + ranks_in_groups(classes, len(self._names))
        self._turns += np.bincount(classes, minlength=len(self._names))
        self._require_classes(self._turns <= self._planned, "has too many turns")
        if self._cycle is not None:
            opens = closes = self._cycle.sort_keys(classes, turns).astype(np.float64)
        else:  # Evenly spaced: turn k of n lies between k/n and (k+1)/n of the way through.
            planned = self._planned[classes]
            opens, closes = (
                turns / planned,
                (turns + 1) / planned + 1 / max(self._planned.sum(), 1 << 20),
            )
        latest = np.maximum.accumulate(np.append(self._latest, opens))
        self._latest = latest[-1]
        if (late := closes < latest[:-1]).any():
            name = self._names[int(classes[late.argmax()])].as_py()
            raise CheckFailed(f"the class {name!r} comes out of turn for this --order")

    def _require(self, holds: Bools, problem: str) -> None:
        if not holds.all():
            raise CheckFailed(f"the batch at step {self._step + holds.argmin():,} {problem}")

    def _require_classes(self, holds: Bools, problem: str) -> None:
        if not holds.all():
            raise CheckFailed(f"the class {self._names[int(holds.argmin())].as_py()!r} {problem}")


def split_faults(
    shares: dict[str, float], found: dict[str, Ints], names: pa.Array
) -> Iterator[str]:
    """Checks that `--split` gave each class its share, given each split's class sizes."""
    sizes = sum(found[split] for split in shares if split in found)
    for split, share in shares.items():
        gap = found.get(split, 0) - share * np.asarray(sizes)
        if np.abs(gap).max() >= 1 + 1e-6:
            name = names[int(np.abs(gap).argmax())].as_py()
            yield f"{split}: the class {name!r} does not have its share of {share:g}"
