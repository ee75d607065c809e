"""The pass without payloads that serves `--length-by` and `--unique-by`.

A *draft* of the plan places the examples as if those options were not there. Each example then
sends its position and its length or values to a *window* of whole batches. The window changes who
sits where, and sends the seats back to the blocks. Windows are part of the order: their size never
depends on the memory limit.

In a continuation, an example also says whether it is unseen, and none of its class may pass it.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.kernel.arrays import (
    Bools,
    Hashes,
    Ints,
    ints,
    members,
    order_of_distinct,
    starts_of,
)
from preshuffle.kernel.hashing import derive
from preshuffle.options.memory import MIB, Budget
from preshuffle.order import seating
from preshuffle.order.batching.base import units_in
from preshuffle.order.batching.reseated import Units
from preshuffle.order.millionths import add_lengths
from preshuffle.order.rounding import ceil_div, mul_div
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.outcomes import Outcome, describe_values, tallied
from preshuffle.planning.plan import Plan
from preshuffle.planning.positions import DROPPED, Placement, seat_rows
from preshuffle.records.block import Parcel, concat, joined_up_to, with_columns, without
from preshuffle.records.hops import Addressed

LENGTH_WINDOW, UNIQUE_WINDOW = 1 << 16, 1 << 19  # About the most examples in one.
_FEWEST_BATCHES = 32  # A window holds this many batches, however large they are.
_NAMED_VALUES = 8
_PHASES = 3  # A pure batch has only unseen examples, some, or none.
_UNIQUE_WINDOW_BYTES = 120 * MIB  # The memory that solving one takes.


def to_windows(placement: Placement, budget: Budget) -> Iterator[Addressed]:
    epoch, examples = placement.epoch, placement.block.examples
    if not len(placement.rows):
        return
    name = "values" if epoch.options.sequences.unique_by else "tokens"
    windows, count = _windows_of(placement)
    block = np.searchsorted(placement.plan.counted.block_keys, placement.block.key)
    rows = pa.record_batch(
        {
            "window": windows,
            "position": placement.positions,
            "class": placement.classes.astype(np.int32),
            "block": np.full(len(windows), block, np.int32),
            "row": placement.rows.astype(np.int32),
            "fate": placement.repeats.astype(np.int8),
            name: examples[name].take(placement.rows),
        }
    )
    if epoch.unseen is not None:
        ordinals = ints(examples["ordinal"])[placement.rows]
        unseen = epoch.rings.are_unseen(placement.classes, ordinals) & ~placement.repeats
        rows = with_columns(rows, unseen=pa.array(unseen.astype(np.int8)))
    together = max(budget.bucket_rows // (2 * _window_size(epoch)), 1)
    sender = derive(placement.block.key, int(placement.positions[0]))
    yield Addressed(sender, rows, windows // together, ceil_div(count, together), epoch.index)


def dropped_by_the_draft(placement: Placement) -> Iterator[Parcel]:
    if len(placement.dropped):
        rows = seat_rows(placement.epoch.index, placement.dropped, DROPPED)
        yield Parcel(placement.block.key, rows)


def solvers(draft: Plan, budget: Budget) -> int:
    """How many workers can solve at once, since no window shrinks to fit a worker's memory."""
    if not draft.epochs[0].options.sequences.unique_by:
        return budget.workers
    return max(min(budget.left_by(draft.class_bytes) // _UNIQUE_WINDOW_BYTES, budget.workers), 1)


def solve(
    key: int, parcels: Iterable[pa.RecordBatch], draft: Plan
) -> Iterator[Outcome | Addressed]:
    """Yields the outcome of each window of this key, and then all the seats."""
    epoch, found = draft.epochs[key >> 32], []
    examples = concat([_without_excerpts(part) for part in parcels])
    for window, own in members(ints(examples["window"])):
        rows = examples.take(own[order_of_distinct(ints(examples["position"])[own])])
        seed = derive(epoch.options.seed, epoch.split, "window", epoch.number, window)
        if epoch.options.sequences.unique_by:
            seats, outcome = _keep_apart(rows, epoch, seed, parcels, draft.counted.names)
        else:
            seats, outcome = _sort_by_length(rows, epoch, seed)
        found.append(seats)
        yield outcome._replace(epoch=epoch.index, window=window, of_units=_are_units(epoch))
    seats, blocks = concat(found), len(draft.counted.block_keys)
    yield Addressed(key, without(seats, "block"), ints(seats["block"]), blocks)


def to_block(
    index: int, parcels: Iterable[pa.RecordBatch], draft: Plan, limit: int
) -> Iterator[Parcel]:
    """Sends the seats of the block with this index to where it waits."""
    key = int(draft.counted.block_keys[index])
    return (Parcel(key, seats) for seats in joined_up_to(parcels, limit))


def _are_units(epoch: EpochPlan) -> bool:
    return isinstance(epoch.batching, Units)


def _window_size(epoch: EpochPlan) -> int:
    return UNIQUE_WINDOW if epoch.options.sequences.unique_by else LENGTH_WINDOW


def _windows_of(placement: Placement) -> tuple[Ints, int]:
    """Each example's window, and how many there are.

    Windows are runs of steps. Where a batch has one class, they are stretches of each stream.
    """
    epoch, classes = placement.epoch, placement.classes
    batching, size = epoch.batching, epoch.batching.batch_size
    most = max(_window_size(epoch) // size, _FEWEST_BATCHES)
    if epoch.options.batching != "pure" and not _are_units(epoch):
        count = ceil_div(batching.steps, most)
        cuts = batching.cuts(np.arange(count) * batching.steps // count)
        return np.searchsorted(cuts[1:], placement.positions, side="right"), count
    batches = units_in(batching.lengths, size, "keep")
    own, stretches = batches[classes], units_in(batches, most, "keep")[classes]
    stretch = mul_div(placement.batches, stretches, own)[0]
    # Small classes share a window, and still change places only among themselves.
    firsts = starts_of(batches)[classes] + mul_div(stretch, own, stretches)[0]
    return firsts // (most // 2), ceil_div(batching.steps, most // 2)


def _sort_by_length(
    rows: pa.RecordBatch, epoch: EpochPlan, seed: int
) -> tuple[pa.RecordBatch, Outcome]:
    lengths, positions = np.asarray(rows["tokens"]), ints(rows["position"])
    unpadded = add_lengths(lengths)
    classes, is_pure = ints(rows["class"]), epoch.options.batching == "pure"
    sizes, groups = epoch.batching.batch_sizes(positions), classes * is_pure * _PHASES
    if (unseen := _unseen(rows)).any():
        if is_pure:
            held = np.add.reduceat(unseen.astype(np.int64), starts_of(sizes))
            groups += ((held < sizes).astype(np.int64) + (held == 0)).repeat(sizes)
        else:
            groups = seating.phases(classes, unseen, np.arange(len(sizes)).repeat(sizes))
    if limit := epoch.options.sequences.batch_tokens:
        numbers, seats, owners = seating.by_tokens(lengths, groups, limit, seed)
        padded = seating.padded_tokens(lengths, numbers)
        batches, largest = tallied(owners // _PHASES * is_pure), int(seats.max()) + 1
        outcome = Outcome(unpadded=unpadded, padded=padded, batches=batches, largest=largest)
        return _seated(rows, epoch, rows["fate"], seats, numbers), outcome
    who = seating.by_length(lengths, groups, sizes, seed)
    padded = seating.padded_tokens(lengths[who], np.arange(len(sizes)).repeat(sizes))
    moved = rows.take(who)
    outcome = Outcome(unpadded=unpadded, padded=padded)
    return _seated(moved, epoch, moved["fate"], positions), outcome


def _keep_apart(
    rows: pa.RecordBatch,
    epoch: EpochPlan,
    seed: int,
    parcels: Iterable[pa.RecordBatch],
    names: pa.Array,
) -> tuple[pa.RecordBatch, Outcome]:
    positions, classes, fates = (ints(rows[name]) for name in ("position", "class", "fate"))
    lists = rows["values"]
    values = seating.distinct_values(np.asarray(lists.flatten()), ints(lists.value_lengths()))
    sizes, unseen = epoch.batching.batch_sizes(positions), _unseen(rows)
    try:
        if unseen.any():
            who = seating.apart_unseen_first(values, classes, unseen, sizes, seed)
        else:
            who = seating.apart(values, classes, sizes, seed)
    except seating.Stuck as stuck:
        own, name = values[classes == classes[stuck.seat]], names[classes[stuck.seat]].as_py()
        raise _impossible(epoch, name, unseen[stuck.seat], _frequent(own, parcels)) from None
    firsts = np.full(len(who), -1)
    firsts[who] = np.arange(len(who))
    firsts[who[unseen]] = np.flatnonzero(unseen)
    again = firsts[who] != np.arange(len(who))
    slim = without(rows, "values")
    seats = _seated(slim.take(who), epoch, fates[who] | again, positions)
    if not again.any():
        return seats, Outcome()
    # A repeat that has lost its seat has only made way for another repeat.
    lost = np.flatnonzero((firsts < 0) & (fates == 0))
    dropped = _seated(slim.take(lost), epoch, DROPPED, 0)
    frequent = _frequent(values, parcels, among=values[firsts < 0])
    # So has a seen example, if so few follow the unseen ones that they cannot change batches.
    ahead, behind = (np.bincount(classes, each)[classes[lost]] for each in (unseen, ~unseen))
    unasked = unseen[lost] | (ahead == 0) | (behind >= 2 * epoch.options.batch_size)
    if unasked.any() and epoch.options.remainder != "drop":
        raise _unasked_loss(epoch, int(unasked.sum()), frequent)
    return concat([seats, dropped]), Outcome(displaced=tallied(classes[lost]), frequent=frequent)


def _unseen(rows: pa.RecordBatch) -> Bools:
    return ints(rows["unseen"]) > 0 if "unseen" in rows.column_names else np.zeros(len(rows), bool)


def _seated(
    rows: pa.RecordBatch, epoch: EpochPlan, fates: object, seats: object, batches: object = 0
) -> pa.RecordBatch:
    found = seat_rows(epoch.index, ints(rows["row"]), fates, rows["window"], batches, seats)
    return with_columns(found, block=rows["block"])


def _without_excerpts(part: pa.RecordBatch) -> pa.RecordBatch:
    if "values" not in part.column_names:
        return part
    hashes = pa.array(np.array(part["values"].values.field("hash")))  # A copy frees the parcel.
    lists = pa.LargeListArray.from_arrays(np.array(part["values"].offsets), hashes)
    return with_columns(without(part, "values").take(np.arange(len(part))), values=lists)


def _frequent(
    values: Hashes, parcels: Iterable[pa.RecordBatch], among: Hashes | None = None
) -> Counter[str]:
    """The most frequent values by their texts, with how many examples have each."""
    hashes, counts = np.unique(values[values > 0], return_counts=True)
    counts *= (counts > 1) & (among is None or np.isin(hashes, among))
    top = np.argsort(-counts, kind="stable")[: min(_NAMED_VALUES, np.count_nonzero(counts))]
    wanted, texts = hashes[top].tolist(), dict[int, str]()
    for part in itertools.takewhile(lambda _: len(texts) < len(wanted), parcels):
        items = part["values"].flatten()
        for value in set(wanted) - texts.keys():
            for item in np.flatnonzero(np.asarray(items.field("hash")) == np.uint64(value))[:1]:
                texts[value] = items.field("excerpt")[item].as_py().decode(errors="ignore")
    found = Counter[str]()
    for value, count in zip(wanted, counts[top].tolist(), strict=True):
        found[texts[value]] = max(found[texts[value]], count)
    return found


def _unasked_loss(epoch: EpochPlan, lost: int, frequent: Counter[str]) -> DataError:
    """Other windows may lose more."""
    split = "" if epoch.split == "train" else f"{epoch.split}="
    return DataError(
        f"In {epoch.split!r}, --unique-by finds no batch of {epoch.options.batch_size:,} for at "
        f"least {lost:,} of the examples.{describe_values(frequent)}\n"
        f"Lower --batch-size, or filter such values with --map. --remainder {split}drop leaves "
        "such examples out, and repeats others in their place."
    )


def _impossible(epoch: EpochPlan, name: str, is_unseen: bool, frequent: Counter[str]) -> DataError:
    options = epoch.options
    split = "" if epoch.split == "train" else f"{epoch.split}="
    is_whole = options.batching == "pure" or _are_units(epoch)
    is_whole |= int(epoch.written.sum()) <= UNIQUE_WINDOW
    within = "" if is_whole else f", in a stretch of {UNIQUE_WINDOW:,} examples of the epoch"
    within += ", because its unseen examples must come first" if is_unseen else ""
    return DataError(
        f"In {epoch.split!r}, the class {name!r} has too few different values of "
        f"{','.join(options.sequences.unique_by or ())} to fill its seats in a batch of "
        f"{options.batch_size:,}{within}.{describe_values(frequent)}\n"
        "Lower --batch-size, or filter such values with --map. If the class is smaller than a "
        f"batch, --remainder {split}drop leaves it out."
    )
