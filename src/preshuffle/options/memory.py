"""Turns a memory limit into the sizes of blocks and ranges. They never change the output."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from preshuffle.errors import UsageError

MIB = 1 << 20

ROW_BYTES = 96
"""The memory that one example's columns and temporary arrays take, apart from its record."""

LARGE_RECORD = 16 << 10
"""From this mean size on, a disk reads records in random order at nearly full speed."""

_LIBRARIES = 256 * MIB  # Python, Beam and Arrow themselves.
_ROW_GROUP = 64 * MIB  # What writing one takes.
_LEAST_FOR_A_WORKER = 96 * MIB  # A row group, and what the allocator keeps of earlier work.
_ROOMY = 256 * MIB  # A worker with this much memory can spend some of it on speed.
_FOR_CLASSES = 2 / 3  # The most of the workers' memory that gives way to the classes.


@dataclass(frozen=True)
class Budget:
    """How much a worker holds at once. The defaults suit a cluster; `within` is for local runs."""

    workers: int = 64
    block_bytes: int = 32 * MIB  # The records in one block.
    block_rows: int = 1 << 17
    range_bytes: int = 192 * MIB  # What one worker sorts at a time. A default shard fits in it.
    bucket_rows: int = 1 << 20  # The class counts that one worker sums at a time.
    stripe_blocks: int | None = 4096  # How many blocks' counts meet at one key; None for all.
    fan_out: int = 256  # To how many keys one hop sends a block, while there are hops to spare.
    hops: int = 3  # The most that examples take to their ranges. Each is a stage of the graph.
    mapped_bytes: int = 0  # A local input up to this size is mapped into memory, and not spilled.
    held_bytes: int = 0  # How much of the rows in transit may stay in memory.
    widest: int = 1  # A block that holds only pointers may stand for this many full blocks.
    direct: bool = False  # Whether there is memory to write local shards past the page cache.
    cached_bytes: int = 1 << 62  # A larger input is evicted from the page cache as it is spilled.
    in_place: bool = False  # Whether blocks point to the records of local files, and hold none.
    memory_limit: int | None = None  # Of a local build, for all its workers together.
    library_bytes: int = _LIBRARIES  # What the process takes of that before any work.
    scratch: str | None = None  # A folder for temporary files, if all the workers share one.

    @classmethod
    def within(cls, memory_limit: int, workers: int | None, tokenizer_bytes: int = 0) -> Self:
        """Uses fewer workers than were asked for where the limit would not hold them all."""
        libraries = _LIBRARIES + tokenizer_bytes
        least = libraries + _ROW_GROUP  # A lone worker also has what the libraries leave over.
        if memory_limit < least:
            held = "Beam, the tokenizer" if tokenizer_bytes else "Beam"
            raise UsageError(
                f"--memory-limit {memory_limit / MIB:.4g}MiB cannot hold {held} and a worker.\n"
                f"Give at least {math.ceil(least / MIB)}MiB."
            )
        room = max((memory_limit - libraries) // _LEAST_FOR_A_WORKER, 1)
        workers = min(workers or _cores(), room)
        each = (memory_limit - libraries) // workers
        block_bytes, range_bytes = min(each // 16, 32 * MIB), min(each // 4, 192 * MIB)
        return cls(
            workers=workers,
            block_bytes=block_bytes,
            block_rows=block_bytes // 128,
            range_bytes=range_bytes,
            bucket_rows=min(each // 512, 1 << 20),
            stripe_blocks=None,  # One machine has few blocks, and saves two shuffles.
            hops=2,
            mapped_bytes=workers * (each - range_bytes - 2 * block_bytes),
            held_bytes=workers * max(each - 2 * range_bytes - 2 * block_bytes - _ROW_GROUP, 0),
            widest=min(max(each // _ROOMY, 1), 3),
            direct=each >= _ROOMY,
            cached_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4,
            in_place=True,
            memory_limit=memory_limit,
            library_bytes=libraries,
        )

    @property
    def text_bytes(self) -> int:
        """How much text is tokenised at once. Its tokens may take a hundred times as much."""
        return self.block_bytes // 16

    def exceeds_share(self, row_group_bytes: int) -> bool:
        """Whether the workers of a local build could not each write such a row group at once."""
        share = max(3 * self.range_bytes // 4, _ROW_GROUP // 2)
        return self.memory_limit is not None and row_group_bytes > share

    def check_batch(self, examples: int) -> None:
        """The positions of a whole batch are in memory at once, although its payloads are not."""
        needed = self.library_bytes + ROW_BYTES * examples
        if self.memory_limit and examples > self.block_rows and needed > self.memory_limit:
            raise UsageError(
                f"A batch of {examples:,} examples does not fit in the memory limit.\n"
                f"Lower --batch-size, or add --memory-limit {needed // MIB + 1}MiB."
            )

    def check_classes(self, classes: int, nbytes: Callable[[int], int]) -> None:
        """`nbytes` gives the memory that the classes take with a number of workers."""

        def needed(workers: int) -> int:
            return self.library_bytes + int(nbytes(workers) / _FOR_CLASSES)

        if self.memory_limit and needed(self.workers) > self.memory_limit:
            advised = needed(max(self.workers, _cores()))  # A higher limit lets more workers in.
            raise UsageError(
                f"{classes:,} classes do not fit in the memory limit with these options.\n"
                f"Add --memory-limit {advised // MIB + 1}MiB, or check --class-by."
            )

    def left_by(self, nbytes: int) -> int:
        """What the workers have together if the classes take so much. Held rows give way first."""
        return (self.memory_limit or 1 << 62) - self.library_bytes - max(self.held_bytes, nbytes)

    def beside(self, nbytes: int) -> Self:
        """The budget once the classes take so much."""
        if not self.memory_limit:
            return self
        return replace(
            self,
            range_bytes=self.range_bytes * self.left_by(nbytes) // self.left_by(0),
            mapped_bytes=max(self.mapped_bytes - nbytes, 0),
            held_bytes=max(self.held_bytes - nbytes, 0),
        )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
