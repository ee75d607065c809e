"""Sends rows to very many targets in several hops, which keeps parcels large and few.

Write a target's number in some base. Each hop gets one more of its digits right, from the highest
down, so a sender has only as many receivers as the base. The digits that are still to come are
chosen at random, and so every key on the way gets about as much as one target.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import Ints, ints, members
from preshuffle.kernel.hashing import derive
from preshuffle.options.memory import ROW_BYTES, Budget
from preshuffle.records.block import Parcel, concat, in_groups, with_columns, without
from preshuffle.records.gatherer import Gatherer, without_crumbs
from preshuffle.records.pointers import forget_other_files

_TARGET, _BASE = "hop_target", "hop_base"
_NUMBER = 0xFFFFFFFF  # A key's lower half.


@dataclass(frozen=True)
class Addressed:
    """Rows that each go to the key `space << 32 | target`, in no order."""

    sender: int  # Any number that differs between senders and is the same in a retry.
    rows: pa.RecordBatch
    targets: Ints
    count: int  # How many targets the space has.
    space: int = 0

    @property
    def nbytes(self) -> int:
        return int(self.rows.nbytes)


def digits(count: int, budget: Budget) -> tuple[int, int]:
    """How many hops it takes to reach `count` targets, and the base of their numbers."""
    hops = next((n for n in range(1, budget.hops) if budget.fan_out**n >= count), budget.hops)
    return hops, _base(count, hops)


def _base(count: int, hops: int) -> int:
    return math.ceil(math.pow(count, 1 / hops) - 1e-9)


def with_targets(rows: pa.RecordBatch, targets: Ints, base: int) -> pa.RecordBatch:
    """Adds what `forward` needs to know. The last hop takes it off again."""
    added = {_TARGET: targets.astype(np.int32), _BASE: np.full(len(rows), base, np.uint16)}
    return with_columns(rows, **added)


def set_out(given: Addressed, hops_left: int, budget: Budget) -> Iterator[Parcel]:
    """Sends rows on their first hop, if they need `hops_left` more after it."""
    if digits(given.count, budget)[0] == hops_left + 1:
        yield from first_hop(given, hops_left + 1)


def first_hop(given: Addressed, hops: int) -> Iterator[Parcel]:
    base = _base(given.count, hops)
    rows = with_targets(given.rows, given.targets, base) if hops > 1 else given.rows
    key = given.space << 32 | derive(given.sender) & _NUMBER
    return _hop(key, rows, given.targets, base ** (hops - 1))


def in_blocks(key: int, parcels: Iterable[pa.RecordBatch], budget: Budget) -> Iterator[Parcel]:
    """Joins what a key on the way has received, a block at a time."""
    groups = in_groups(without_crumbs(parcels), _weight, budget.block_bytes)
    return (Parcel(key, concat(held)) for held in groups)


def forward(block: Parcel, hops_left: int) -> Iterator[Parcel]:
    """Sends rows on their next hop.

    A row's next key does not depend on the order in which the parcels came. So a runner may repeat
    this for some of the receivers, while the others keep what they have got.
    """
    rows = block.rows if hops_left else without(block.rows, _TARGET, _BASE)
    width = block.rows[_BASE][0].as_py() ** hops_left
    return _hop(block.key, rows, ints(block.rows[_TARGET]), width)


def _hop(key: int, rows: pa.RecordBatch, targets: Ints, width: int) -> Iterator[Parcel]:
    """The digits below `width` stay those of `key`."""
    kept = key & ~_NUMBER | (key & _NUMBER) % width
    gatherer = Gatherer([rows])
    for group, some in members(targets // width):
        yield Parcel(kept + group * width, forget_other_files(gatherer.take(some)))


def _weight(rows: pa.RecordBatch) -> Ints:
    return np.array([rows.nbytes + ROW_BYTES * len(rows)])
