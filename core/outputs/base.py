"""What every output format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import pyarrow as pa

from preshuffle.arrays import Ints
from preshuffle.formats.survey import Survey
from preshuffle.manifest import FileInfo, Manifest
from preshuffle.options import Options

Progress = Callable[[int], None]


class Located(NamedTuple):
    """Framed records of a shard, each with its offset as the index would give it."""

    records: pa.LargeBinaryArray
    offsets: Ints


class OutputFormat(ABC):
    """Makes shards of parts, which are plain TFRecord files, and reads them back."""

    surveyed: ClassVar[bool] = False  # Whether `complete` needs a survey of every record.

    def __init__(self, options: Options) -> None:
        self.options = options

    @abstractmethod
    def shard_name(self, split: str, epoch: int, number: int, shards: int) -> str:
        """A shard's path within the dataset's folder."""

    @property
    @abstractmethod
    def part_is_shard(self) -> bool:
        """Whether a shard's only part can be the shard itself, with no copy."""

    @abstractmethod
    def extents(self, lengths: Ints) -> Ints:
        """How far records of these framed lengths each advance the offset in a shard."""

    @abstractmethod
    def join(self, parts: Sequence[str], folder: str, name: str, progress: Progress) -> FileInfo:
        """Writes a shard, within bounded memory. The bytes do not depend on where parts end."""

    @abstractmethod
    def read(self, path: str, name: str) -> Iterator[Located]:
        """Yields a shard's records in blocks, and raises `DataError` where it is damaged."""

    def check_sample(self, records: pa.Array, path: str) -> None:
        """Refuses at once what `complete` would refuse only after all the work."""
        return None

    def complete(
        self, manifest: Manifest, survey: Survey, classes: pa.Array, folder: str
    ) -> Manifest:
        """Writes whatever else the format needs beside its shards, and lists it in the manifest."""
        return manifest

    def strays(self, manifest: Manifest, folder: str) -> list[str]:
        """The files that the manifest does not list, but that this format's readers would take."""
        return []

    @abstractmethod
    def reading_lines(self, manifest: Manifest, output: str, split: str) -> list[str] | None:
        """Python that reads a split's batches without preshuffle, if any can."""
