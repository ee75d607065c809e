"""Reads an epoch's shards from front to back, with what the indexes say of each example."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.dataset.index import read_index
from preshuffle.dataset.manifest import EpochInfo, Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.formats.limits import Limits
from preshuffle.kernel.arrays import Ints, ranks_in_runs
from preshuffle.outputs import output_of


class Scanned(NamedTuple):
    """Consecutive examples of a shard."""

    shard: Shard
    first: int  # How many examples the shard has before them.
    payloads: pa.Array
    steps: Ints
    seats: Ints
    classes: Ints


def scan(stored: StoredDataset, epoch: EpochInfo) -> Iterator[Scanned]:
    step = 0
    for shard in epoch.shards:
        yield from scan_shard(stored, shard, step, Limits())
        step += shard.steps


def scan_shard(
    stored: StoredDataset, shard: Shard, first_step: int, limits: Limits
) -> Iterator[Scanned]:
    for file in shard.files:
        stored.check_size(file)
    output = output_of(stored.output_options)
    places, pending, first = _places(stored, shard, first_step), np.empty((3, 0), np.int64), 0
    path, inputs = stored.path(shard.name), stored.manifest.inputs
    for payloads, _ in output.read(path, shard.name, inputs, limits):
        if (stop := first + len(payloads)) > shard.examples:
            raise stored.damaged(shard, "it has more examples than its index")
        while pending.shape[1] < len(payloads):
            pending = np.hstack([pending, next(places)])
        yield Scanned(shard, first, payloads, *pending[:, : len(payloads)])
        pending, first = pending[:, len(payloads) :], stop
    if first < shard.examples:
        raise stored.damaged(shard, "it has fewer examples than its index")


def _places(stored: StoredDataset, shard: Shard, step: int) -> Iterator[Ints]:
    for rows in read_index(stored.read(shard.index)):
        steps = np.arange(step, step := step + len(rows.sizes))
        yield np.stack([steps.repeat(rows.sizes), ranks_in_runs(rows.sizes), rows.classes()])
