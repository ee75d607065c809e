"""What the arithmetic says that each epoch repeats and drops, for the shards to be held against."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from preshuffle.draw import Draw
from preshuffle.order.hashing import keyed, total


class Ledger(NamedTuple):
    repeated: int = 0
    dropped: int = 0
    repeated_hash: int = 0
    dropped_hash: int = 0
    sequence_hash: int = 0


def ledger_of(draw: Draw) -> Ledger:
    hashes, repeated = np.asarray(draw.block.examples["hash"]), draw.rows[draw.repeats]
    sequence = total(keyed(hashes[draw.rows], draw.places)) if draw.epoch.options.no_shuffle else 0
    return Ledger(
        len(repeated),
        len(draw.dropped),
        total(hashes[repeated]),
        total(hashes[draw.dropped]),
        sequence,
    )


def add_up(ledgers: Iterable[Ledger]) -> Ledger:
    return Ledger(*(sum(column) % (1 << 64) for column in zip(*ledgers, strict=True)))
