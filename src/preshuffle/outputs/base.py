"""What every output format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.dataset.checksum import SummedFile
from preshuffle.dataset.demands import Demands
from preshuffle.dataset.manifest import FileInfo, Manifest, Shard, SplitInfo
from preshuffle.dataset.snapshot import Snapshot
from preshuffle.kernel.arrays import Ints
from preshuffle.options import OrderOptions, OutputOptions
from preshuffle.outputs.fetcher import Fetcher
from preshuffle.storage import storage_of

Progress = Callable[[int], None]
"""Takes the bytes of payloads that have just been dealt with."""


class Located(NamedTuple):
    """Consecutive payloads of a shard, each with its offset as the index would give it."""

    payloads: pa.Array
    offsets: Ints


class OutputFormat(Demands, ABC):
    """Owns a dataset's shards: their names, how they are written, and how they are read.

    Workers sort a shard in ranges, so it is first written as *parts*, which are then joined.
    How many parts there are depends on the memory limit, and the shard's bytes must not.
    """

    # Limits on how the reader may reorder batches. They are part of the order.
    shards_at_once: int | None = None  # How many shards it may mix.
    seek_window: int | None = None  # A batch stays within a window of this many bytes.

    def __init__(self, options: OutputOptions) -> None:
        self.options = options

    # Writing.

    def check_splits(self, epochs: Mapping[str, int]) -> None:
        """Refuses splits that the format cannot name, given the epochs of each."""

    @abstractmethod
    def shard_name(self, split: str, epoch: int, number: int, shards: int) -> str:
        """A shard's path within the dataset's folder."""

    @property
    def part_is_shard(self) -> bool:
        """Whether a shard that has only one part can be that very file, without `join`."""
        return False

    @abstractmethod
    def write_part(self, payloads: Iterable[pa.Array], file: SummedFile) -> Any:
        """Writes payloads, which come in order, and returns what `complete` must know of them."""

    def merge_findings(self, findings: Iterable[Any]) -> Any:
        """Makes one of several results of `write_part`, or of this method."""

    def extents(self, sizes: Ints) -> Ints:
        """How far payloads of these sizes advance the offset in the index. By default it counts."""
        return np.ones_like(sizes)

    @abstractmethod
    def join(self, parts: Sequence[str], folder: str, name: str, progress: Progress) -> FileInfo:
        """Writes a shard from the parts at these paths, in bounded memory."""

    def complete(
        self, manifest: Manifest, findings: Any, classes: pa.Array, folder: str
    ) -> Manifest:
        """Writes whatever else the format needs beside its shards, and lists it in the manifest."""
        return manifest

    # Checking and reading.

    @abstractmethod
    def read(self, path: str, name: str) -> Iterator[Located]:
        """Yields a shard's payloads in blocks, and raises `DataError` where it is damaged."""

    def strays(self, manifest: Manifest, folder: str) -> list[str]:
        """The files that the manifest does not list, but that a glob would take for shards."""
        listed = {file.name for file in manifest.all_files()}
        prefixes = tuple(f"{split}-" for split in manifest.splits)
        names = storage_of(folder).children(folder)
        return [name for name in names if name.startswith(prefixes) and name not in listed]

    def byte_bounds(self, offsets: Ints, shard: Shard) -> Ints:
        """The byte at which each batch starts, then the last one's end, given the index's offsets.

        An estimate will do unless the format's own fetcher needs more.
        """
        return np.append((offsets * (shard.size / shard.examples)).astype(np.int64), shard.size)

    @abstractmethod
    def fetcher(self, snapshot: Snapshot, shards: Sequence[Shard]) -> Fetcher:
        """What `preshuffle.load` reads batches with."""

    def reading_lines(
        self, split: SplitInfo, name: str, order: OrderOptions, output: str
    ) -> list[str] | None:
        """Python that reads a split's batches without preshuffle, if any can."""
        return None
