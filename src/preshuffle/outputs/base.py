"""What every output format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.dataset.checksum import SummedFile
from preshuffle.dataset.demands import Demands
from preshuffle.dataset.manifest import FileInfo, Inputs, Manifest, Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.formats.limits import Limits
from preshuffle.kernel.arrays import Ints
from preshuffle.options import OutputOptions
from preshuffle.outputs.fetcher import Fetcher
from preshuffle.storage import storage_of

Progress = Callable[[int], None]
"""Is called with the number of payload bytes that have just been written."""


class ShardFacts(NamedTuple):
    """What a format may need to know of a shard before it writes the first payload."""

    folder: str
    name: str
    inputs: Inputs
    batches: Iterable[tuple[Ints, Ints]]  # Runs of batches: the offset and the size of each.


class OutputFormat(Demands, ABC):
    """Owns a dataset's shards: their names, how they are written, and how they are read.

    Workers sort a shard in ranges, so it is first written as *parts*, which are then joined.
    The number of parts depends on the memory limit, but the shard's bytes must not.
    """

    part_is_shard = False  # Whether a shard of one range is written at once, without `join`.
    holds_batches = False  # Whether writing a shard keeps whole batches in memory.
    side_suffixes: tuple[str, ...] = ()  # Of the files that it writes beside each shard.
    framework: str | None = None  # The optional package that the format is made for.

    # Limits on the reader's reshuffle of a later epoch. Changing one changes that epoch's order.
    shards_at_once: int | None = None  # How many shards it may mix.
    seek_window: int | None = None  # A batch stays within a window of this many bytes.
    windows_move = False  # Whether the windows of a shard can be read in any order.

    def __init__(self, options: OutputOptions) -> None:
        self.options = options

    # Writing.

    def check_splits(self, epochs: Mapping[str, int]) -> None:
        """Refuses splits that the format cannot name, given the epochs of each."""

    @abstractmethod
    def shard_name(self, split: str, epoch: int, number: int, shards: int) -> str:
        """A shard's path within the `shard_folder`."""

    def shard_folder(self, inputs: Inputs) -> str:
        """What comes before each `shard_name`: nothing, or a folder with its slash."""
        return ""

    def stored_bytes(self, payload_bytes: int, examples: int, inputs: Inputs) -> int:
        """About the size of the shards that hold these payloads, before any compression."""
        return payload_bytes

    def check_payloads(self, payloads: pa.Array, inputs: Inputs) -> None:
        """Refuses values that the format's own readers would change."""

    def piece_starts(self, offsets: Ints, sizes: Ints) -> Ints | None:
        """Where it would like the payloads of these batches to be cut, if it has a wish."""
        return None

    @abstractmethod
    def write_part(self, payloads: Iterable[pa.Array], file: SummedFile) -> Any:
        """Writes payloads in the order given. Returns *notes* for `complete`, or None."""

    def write_shard(self, payloads: Iterable[pa.Array], facts: ShardFacts, file: SummedFile) -> Any:
        """Like `write_part`, for a range that is a whole shard, if `part_is_shard`."""
        return self.write_part(payloads, file)

    def merge_notes(self, notes: Iterable[Any]) -> Any:
        """Combines the notes of several parts, or of several shards, into one."""

    def extents(self, sizes: Ints) -> Ints:
        """How far each payload advances the index's offset. By default, offsets count rows."""
        return np.ones_like(sizes)

    @abstractmethod
    def join(self, parts: Sequence[str], facts: ShardFacts, progress: Progress) -> FileInfo:
        """Writes a shard from the parts at these paths, in bounded memory."""

    def complete(self, manifest: Manifest, notes: Any, classes: pa.Array, folder: str) -> Manifest:
        """Writes whatever else the format needs beside its shards, and lists it in the manifest."""
        return manifest

    # Checking and reading.

    @abstractmethod
    def read(
        self, path: str, name: str, inputs: Inputs, limits: Limits
    ) -> Iterator[tuple[pa.Array, Ints]]:
        """Yields payloads in blocks, with their offsets. Raises `DataError` at any damage."""

    def strays(self, manifest: Manifest, folder: str) -> list[str]:
        """The files that the manifest does not list, but that a glob would take for shards."""
        listed = {file.name for file in manifest.all_files()}
        prefixes = tuple(f"{split}-" for split in manifest.splits)
        names = storage_of(folder).children(folder)
        return [name for name in names if name.startswith(prefixes) and name not in listed]

    def byte_bounds(self, offsets: Ints, shard: Shard) -> Ints:
        """Turns the index's offsets into the byte at which each batch starts, and the last ends.

        The reader uses them only to decide how much to fetch at once, so an estimate will do
        unless the format's own fetcher seeks to them.
        """
        return np.append((offsets * (shard.size / shard.examples)).astype(np.int64), shard.size)

    @abstractmethod
    def fetcher(self, dataset: StoredDataset, shards: Sequence[Shard]) -> Fetcher:
        """The object with which `preshuffle.load` reads batches from these shards."""

    def reading_lines(self, dataset: StoredDataset, split: str, output: str) -> list[str] | None:
        """A program with which `framework` alone reads all the split's stored batches, if any can.

        It has its imports, and calls the result `dataset`. `output` is the path that the user gave.
        """
        return None

    def reading_notes(self, dataset: StoredDataset, split: str, output: str) -> list[str]:
        """Comments for the end of that program, with what another reader must be told."""
        return []


def estimated_bounds(offsets: Ints, shard: Shard) -> Ints:
    """`byte_bounds` for offsets before compression, where the last batch's end is unknown."""
    last = int(offsets[-1])
    return np.append(offsets, last + max(last, shard.size) // len(offsets))
