"""The disk space that a local build takes, and whether there is that much."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from preshuffle.errors import PreshuffleError
from preshuffle.options.memory import LARGE_RECORD, Budget
from preshuffle.outputs import OutputFormat
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.plan import Plan
from preshuffle.report.words import size

# What travels with each example to its range: its position, class and origin, and then either
# its record's bounds or a pointer to it.
_BESIDE_A_RECORD, _BESIDE_A_POINTER = 28, 40


@dataclass(frozen=True)
class Space:
    """The most bytes that a build is sure to hold at one time."""

    dataset: int  # The shards, before any compression.
    output: int  # In the output folder, where the parts of a shard wait to be joined.
    temp: int  # In the temporary folder.
    together: int  # In both. It is less than their sum, because one empties as the other fills.


def space_for(plan: Plan, format_: OutputFormat, budget: Budget, waiting: int) -> Space:
    """`waiting` is the size of the temporary folder once the input has been read."""
    dataset = sum(stored_bytes(plan, epoch, format_) for epoch in plan.epochs)
    are_rows = format_.payloads.name == "rows"
    examples = sum(int(epoch.written.sum()) for epoch in plan.epochs)
    # Nothing tells how well shards compress, and a build that may fit must not be refused. Parquet
    # encodes its columns even without compression.
    is_plain = format_.options.compression == "none" and not are_rows
    output = (dataset if is_plain else 0) + joined_bytes(plan, format_)
    ranges = sum(len(epoch.cuts) for epoch in plan.epochs)
    at_once = min(budget.workers, ranges)  # The ranges that are being written are in both folders.
    if plan.pointed or plan.counted.bytes.sum() >= LARGE_RECORD * plan.counted.sizes.sum():
        pointers = _BESIDE_A_POINTER * examples
        together = max(pointers, output) + min(pointers, output) * at_once // ranges
        return Space(dataset, output, waiting + pointers, waiting + together)
    moving = plan.payload_bytes + _BESIDE_A_RECORD * examples
    if are_rows:  # They stay in memory while there is room.
        moving = max(moving - budget.held_bytes, 0)
    in_both = min(moving, output) * at_once // ranges
    return Space(dataset, output, max(waiting, moving), max(waiting, moving + in_both, output))


def stored_bytes(plan: Plan, epoch: EpochPlan, format_: OutputFormat) -> int:
    return format_.stored_bytes(epoch.payload_bytes, int(epoch.written.sum()), plan.inputs)


def joined_bytes(plan: Plan, format_: OutputFormat) -> int:
    """The bytes of the shards that are copied together from parts."""

    def joined(epoch: EpochPlan) -> int:
        if not format_.part_is_shard:
            return epoch.payload_bytes
        ranges = np.diff(np.searchsorted(epoch.range_steps, epoch.shard_steps))
        return epoch.payload_bytes * int(np.count_nonzero(ranges > 1)) // epoch.shards

    return sum(map(joined, plan.epochs))


def check_room(plan: Plan, format_: OutputFormat, budget: Budget, output: str, temp: str) -> None:
    """Refuses to go on with a build that would fill a disk."""
    waiting = folder_size(temp)
    space = space_for(plan, format_, budget, waiting)
    for shortage in shortages(space, output, temp, held=waiting):
        raise PreshuffleError(shortage)


def shortages(space: Space, output: str, temp: str, held: int = 0) -> Iterator[str]:
    """A cause and a cure for each disk that is too small. The build has `held` bytes in `temp`."""
    remote = "://" in output
    if not remote and os.stat(_existing(output)).st_dev == os.stat(_existing(temp)).st_dev:
        cure = "put --output or --temp-dir on another disk"
        needs = [(output, space.together, held, "the dataset and temporary files", cure)]
    else:
        needs = [(temp, space.temp, held, "temporary files", "put --temp-dir on a larger disk")]
        if not remote:
            needs.append((output, space.output, 0, "the dataset", "put --output on a larger disk"))
    for folder, needed, own, purpose, cure in needs:
        disk = shutil.disk_usage(_existing(folder))
        # Some network file systems report no size at all.
        if disk.total and needed > disk.free + own:
            yield (
                f"The build needs {size(needed)} for {purpose}, and the disk of {folder} has "
                f"{size(disk.free + own)} free.\nFree {size(needed - disk.free - own)}, or {cure}."
            )


def folder_size(folder: str) -> int:
    with os.scandir(folder) as entries:
        return sum(entry.stat().st_size for entry in entries)


def _existing(path: str) -> str:
    path = os.path.abspath(os.path.expanduser(path))
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
