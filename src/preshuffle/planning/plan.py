"""Everything about a dataset that follows from the class counts, before any example moves."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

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
from preshuffle.planning.class_memory import ClassMemory
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.epochs import Draw, Epochs
from preshuffle.planning.outcomes import Outcome, reseated
from preshuffle.planning.quotas import by_name, quotas
from preshuffle.planning.warnings import warnings_about

SHARD_BYTES = 128 * MIB
_MOST_MAPPED_FILES = 2048
_CACHED_RECORD, _MOST_CACHED_FILES = 1024, 256


@dataclass(frozen=True)
class Plan:
    """All that a worker needs in order to compute where any example goes."""

    inputs: Inputs
    counted: ClassCounts
    salts: Hashes  # A hash of each class's name, which is mixed into the hashes of its examples.
    epochs: Epochs  # Of all the splits.
    warnings: list[str]
    mapped: bool  # Whether only pointers are shuffled, and records are copied from mapped files.
    pointed: bool  # Whether only pointers are shuffled, because the files are mapped or cached.
    class_bytes: int  # The memory that the classes take in a local build.

    @property
    def payload_bytes(self) -> int:
        return sum(epoch.payload_bytes for epoch in self.epochs)

    @property
    def epochs_by_split(self) -> dict[str, int]:
        return Counter(epoch.split for epoch in self.epochs)


def make_plan(
    counted: ClassCounts,
    inputs: Inputs,
    options: PlanOptions,
    budget: Budget,
    as_rows: bool = False,
    outcomes: Iterable[Outcome] = (),
) -> Plan:
    """`as_rows` says that the payloads are rows, which no pointer can stand for.

    `outcomes` are those of the windows, once the examples of a draft have been reseated.
    """
    inputs = replace(inputs, picture_splits=UNSET)  # It is large, and has done its work.
    reported = defaultdict(list)
    for outcome in outcomes:
        reported[outcome.epoch].append(outcome)
    _check_splits(counted, options)
    class_bytes = ClassMemory.of_counts(options, inputs, counted).nbytes(budget.workers)
    budget = budget.beside(class_bytes)
    epochs = Epochs(len(counted.names), budget.bucket_rows)
    for row, split in enumerate(counted.splits):
        order = by_name(options.for_split(split), inputs)
        key, unseen = derive(order.seed, split), counted.unseen if split == "train" else None
        if unseen is not None and inputs.continued:  # Or it would shuffle as the run before did.
            key = derive(key, "continued", inputs.first_step)
        planner = _Planner(counted, row, unseen, order, key, options.shards, budget, as_rows)
        for number, draw in enumerate(planner.draws(inputs)):
            index = len(epochs)
            epochs.add(functools.partial(planner.epoch, index, number, reported[index]), draw)
    # This looks at every epoch, so a refusal of any comes now.
    warnings = [*inputs.warnings, *warnings_about(options, counted, inputs, epochs, reported)]
    is_cached = not as_rows and _stays_cached(counted, inputs, budget)
    # Where a system call for each record is cheap enough, mapping would only take memory.
    mapped = not (as_rows or is_cached) and _fits_mapped(counted, inputs, budget)
    pointed = mapped or is_cached
    salts = hash_texts(counted.names)
    return Plan(inputs, counted, salts, epochs, warnings, mapped, pointed, class_bytes)


def _bytes_read(counted: ClassCounts, inputs: Inputs) -> int:
    """Duplicates lie in the same pages as the examples that are kept."""
    return int(counted.bytes.sum()) + (inputs.duplicates.bytes if inputs.duplicates else 0)


def _fits_mapped(counted: ClassCounts, inputs: Inputs, budget: Budget) -> bool:
    """Whether the records are small, and all their files can be mapped into memory at once."""
    small = counted.bytes.sum() < LARGE_RECORD * counted.sizes.sum()
    files = sum(source.files for source in inputs.sources) + len(counted.block_keys)
    fits = _bytes_read(counted, inputs) <= budget.mapped_bytes and files <= _MOST_MAPPED_FILES
    return bool(small and fits and kernel.compiled is not None)


def _stays_cached(counted: ClassCounts, inputs: Inputs, budget: Budget) -> bool:
    """Whether the page cache holds the input, and a system call for each record beats spilling."""
    nbytes, files = _bytes_read(counted, inputs), sum(source.files for source in inputs.sources)
    is_worth_it = nbytes >= _CACHED_RECORD * counted.sizes.sum() and kernel.compiled is not None
    fits = nbytes <= budget.cached_bytes and files <= _MOST_CACHED_FILES
    return bool(budget.in_place and is_worth_it and fits)


@dataclass(frozen=True)
class _Planner:
    """Plans the epochs of one split."""

    counted: ClassCounts
    row: int  # The split's, in the counts.
    unseen: Ints | None  # Only for the `train` of a continuation.
    options: OrderOptions
    key: int
    shards: int | None
    budget: Budget
    as_rows: bool

    def draws(self, inputs: Inputs) -> Iterator[Draw]:
        names, sizes = self.counted.names, self.counted.sizes[self.row]
        start = np.zeros_like(sizes)
        key = self._key("rounding")
        for drawn, lengths, cycle in quotas(self.options, names, sizes, self.unseen, inputs, key):
            yield Draw(start, drawn, lengths, cycle)
            if self.unseen is not None:
                start = start + drawn
            elif drawn is not sizes:
                start = (start + drawn) % np.maximum(sizes, 1)

    def epoch(self, index: int, number: int, outcomes: list[Outcome], draw: Draw) -> EpochPlan:
        counted, options, sizes = self.counted, self.options, self.counted.sizes[self.row]
        keys = self._key("ring"), self._key("laps", number)
        rings = Rings(sizes, *draw[:3], *keys, not options.no_shuffle, self.unseen)
        batching = self._batching(rings, draw.cycle, self._key("order", number), outcomes)
        written, unseen = batching.written(), None
        if counted.unseen is not None:
            unseen = (counted.unseen - draw.start).clip(min=0) * (self.unseen is not None)
        self.budget.check_batch(min(batching.batch_size, int(written.sum())))
        nbytes = int(mul_div(written, counted.bytes[self.row], np.maximum(sizes, 1))[0].sum())
        weight = nbytes + ROW_BYTES * int(written.sum())
        # Parts of rows are costly to join, so by default a shard of them is one range.
        usual = ceil_div(weight, SHARD_BYTES) if self.as_rows else round(nbytes / SHARD_BYTES)
        shards = min(self.shards or max(usual, 1), batching.steps)
        shard_steps = np.arange(shards + 1) * batching.steps // shards
        range_steps = _ranges(shard_steps, weight, self.budget)
        return EpochPlan(
            index=index,
            split=counted.splits[self.row],
            number=number,
            options=options.in_epoch(number),
            rings=rings,
            batching=batching,
            written=written,
            unseen=unseen,
            tokens=counted.tokens[self.row],
            unseen_tokens=counted.unseen_tokens,
            payload_bytes=nbytes,
            weight=weight,
            shard_steps=shard_steps,
            range_steps=range_steps,
            cuts=batching.cuts(range_steps[:-1]),
        )

    def _batching(
        self, rings: Rings, cycle: Ints | None, key: int, outcomes: list[Outcome]
    ) -> Batching:
        options = dataclasses.replace(self.options, laps_in_order=rings.crosses_laps)
        lengths, mode = rings.lengths, batching_named(options.batching)
        if not lengths.any() or not (batching := mode(options, lengths, cycle, key)).steps:
            split, found = self.counted.splits[self.row], self.counted.sizes[self.row].sum()
            raise DataError(
                f"No examples are left in {split!r}: its {found:,} examples fill no "
                f"{options.batching} batch of {options.batch_size:,}, and --remainder is drop.\n"
                "Lower --batch-size, or use --remainder fill or keep."
            )
        batching.rings = rings
        batching = reseated(batching, outcomes, options, cycle, key)
        # Positions must fit in 63 bits, even where a tiny epoch repeats to fill its only batch.
        if batching.span * (options.batch_size // int(lengths.sum()) + 2) >> 63:
            is_default = options.order == "random" and not options.no_shuffle  # In a continuation.
            cure = "--order even" if is_default else "the default --order without --no-shuffle"
            raise UsageError(
                "There are too many classes for this order at this batch size.\n"
                f"Use {cure}, or lower --batch-size."
            )
        return batching

    def _key(self, *purpose: str | int) -> int:
        return derive(self.key, *purpose)


def _ranges(shard_steps: Ints, nbytes: int, budget: Budget) -> Ints:
    """Cuts each shard into equal ranges of whole batches, which a worker can sort in memory."""
    each = ceil_div(nbytes, (len(shard_steps) - 1) * budget.range_bytes)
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
