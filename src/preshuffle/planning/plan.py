"""Everything about a dataset that follows from the class counts, before any example moves."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from preshuffle import kernel
from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError, UsageError, listing, suggestion
from preshuffle.kernel.arrays import Hashes, Ints
from preshuffle.kernel.hashing import derive, hash_texts
from preshuffle.options import OrderOptions, PlanOptions
from preshuffle.options.memory import LARGE_RECORD, MIB, ROW_BYTES, Budget
from preshuffle.order.batching import batching_named
from preshuffle.order.batching.base import Batching
from preshuffle.order.ring import Rings
from preshuffle.order.rounding import ceil_div, mul_div
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.quotas import class_cycle, class_weights, quotas
from preshuffle.planning.warnings import warnings_about

SHARD_BYTES = 128 * MIB
_MOST_MAPPED_FILES = 2048
_CLASS_BYTES = 512  # Roughly what the copies of the plan take for each class.


@dataclass(frozen=True)
class Plan:
    """Enough for any worker to compute where any example goes."""

    inputs: Inputs
    counted: ClassCounts
    salts: Hashes  # Of each class, for the hashes of its examples.
    epochs: list[EpochPlan]  # Of all the splits.
    warnings: list[str]
    mapped: bool  # Whether only pointers move, and records are gathered from mapped files.

    @property
    def payload_bytes(self) -> int:
        return sum(epoch.payload_bytes for epoch in self.epochs)

    @property
    def epochs_by_split(self) -> dict[str, int]:
        return Counter(epoch.split for epoch in self.epochs)


def make_plan(counted: ClassCounts, inputs: Inputs, options: PlanOptions, budget: Budget) -> Plan:
    _check_splits(counted, options)
    epochs: list[EpochPlan] = []
    for row, split in enumerate(counted.splits):
        rules, sizes = options.for_split(split), counted.sizes[row]
        for number, (rings, batching) in enumerate(_arrange(rules, split, counted, sizes)):
            written = batching.written()
            nbytes = int(mul_div(written, counted.bytes[row], np.maximum(sizes, 1))[0].sum())
            shards = min(options.shards or max(round(nbytes / SHARD_BYTES), 1), batching.steps)
            shard_steps = np.arange(shards + 1) * batching.steps // shards
            range_steps = _ranges(shard_steps, nbytes + ROW_BYTES * int(written.sum()), budget)
            cuts = batching.cuts(range_steps[:-1])
            epochs.append(
                EpochPlan(
                    len(epochs),
                    split,
                    number,
                    rules,
                    rings,
                    batching,
                    written,
                    nbytes,
                    shard_steps,
                    range_steps,
                    cuts,
                )
            )
    warnings = [*inputs.warnings, *warnings_about(options, counted, epochs)]
    mapped = _fits_mapped(counted, inputs, budget)
    return Plan(inputs, counted, hash_texts(counted.names), epochs, warnings, mapped)


def _fits_mapped(counted: ClassCounts, inputs: Inputs, budget: Budget) -> bool:
    nbytes, small = counted.bytes.sum(), counted.bytes.sum() < LARGE_RECORD * counted.sizes.sum()
    files = sum(source.files for source in inputs.sources) + len(counted.block_keys)
    needed = nbytes + _CLASS_BYTES * len(counted.names)
    fits = needed <= budget.mapped_bytes and files <= _MOST_MAPPED_FILES
    return bool(small and fits and kernel.compiled is not None)


def _arrange(
    options: OrderOptions, split: str, counted: ClassCounts, sizes: Ints
) -> Iterator[tuple[Rings, Batching]]:
    weights = class_weights(options, counted.names, sizes)
    cycle = class_cycle(options, counted.names, weights)
    key, start = derive(options.seed, split), np.zeros_like(sizes)
    each_epoch = quotas(options, counted.names, sizes, weights, derive(key, "rounding"))
    for epoch, (drawn, slots) in enumerate(each_epoch):
        mode, order_key = batching_named(options.batching), derive(key, "order", epoch)
        if not slots.any() or not (batching := mode(options, slots, cycle, order_key)).steps:
            raise DataError(
                f"No examples are left in {split!r}: its {sizes.sum():,} fill no "
                f"{options.batching} batch of {options.batch_size:,}, and --remainder is drop.\n"
                "Lower --batch-size, or use --remainder fill or keep."
            )
        if batching.span * (options.batch_size // int(slots.sum()) + 2) >> 63:
            raise UsageError(
                "This order cannot number so many classes in batches of this size.\n"
                "Use the default --order without --no-shuffle, or lower --batch-size."
            )
        keys = derive(key, "ring"), derive(key, "laps", epoch)
        yield Rings(sizes, start, drawn, slots, *keys, not options.no_shuffle), batching
        if drawn is not sizes:
            start = (start + drawn) % np.maximum(sizes, 1)


def _ranges(shard_steps: Ints, weight: int, budget: Budget) -> Ints:
    """Cuts each shard into equal ranges of whole batches, which a worker can sort in memory."""
    each = ceil_div(weight, (len(shard_steps) - 1) * budget.range_bytes)
    lengths = np.diff(shard_steps)[:, None]
    each = min(each, int(lengths.max()))
    starts = shard_steps[:-1, None] + mul_div(lengths, np.arange(each), each)[0]
    return np.append(np.unique(starts), shard_steps[-1])


def _check_splits(counted: ClassCounts, options: PlanOptions) -> None:
    known = sorted({"train", *counted.splits, *(options.splits.split or ())})
    for name in options.remainders.keys() - known:
        raise UsageError(
            f"--remainder names {name!r}, which is not a split.\n"
            f"{suggestion(name, known)}The splits are {listing(known)}."
        )
