"""Writes and joins shards that are their payloads end to end."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from preshuffle.dataset.checksum import SummedFile, chunks_of, create_summed
from preshuffle.dataset.filenames import shard_stem
from preshuffle.dataset.manifest import FileInfo, Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.formats.compression import Compressor
from preshuffle.kernel.arrays import Ints, unpack
from preshuffle.options import OutputOptions
from preshuffle.outputs.base import OutputFormat, Progress, ShardFacts, estimated_bounds
from preshuffle.outputs.fetcher import Fetcher
from preshuffle.outputs.streams import fetchers

_SUFFIXES = {"none": "", "gzip": ".gz", "zstd": ".zst"}


class StreamOutput(OutputFormat):
    """A part is not compressed. An offset in the index is a byte before compression."""

    suffix: ClassVar[str]
    delimiting: ClassVar[fetchers.Framing]

    def __init__(self, options: OutputOptions) -> None:
        super().__init__(options)
        self.part_is_shard = options.compression == "none"
        if not self.part_is_shard:
            self.shards_at_once, self.seek_window = 1, fetchers.WINDOW

    def shard_name(self, split: str, epoch: int, number: int, shards: int) -> str:
        stem = shard_stem(split, epoch, number, shards)
        return stem + self.suffix + _SUFFIXES[self.options.compression]

    def write_part(self, payloads: Iterable[pa.Array], file: SummedFile) -> Any:
        for records in payloads:
            file.write(unpack(records)[0])

    def extents(self, sizes: Ints) -> Ints:
        return sizes

    def join(
        self, parts: Sequence[str], facts: ShardFacts, folder: str, name: str, progress: Progress
    ) -> FileInfo:
        compressor = None if self.part_is_shard else Compressor(self.options.compression)
        with create_summed(folder, name) as target:
            for part in parts:
                for data in chunks_of(part):
                    target.write(compressor.feed(data) if compressor else data)
                    progress(len(data))
            target.write(compressor.finish() if compressor else b"")
        return target.info()

    def byte_bounds(self, offsets: Ints, shard: Shard) -> Ints:
        if self.part_is_shard:
            return np.append(offsets, shard.size)
        return estimated_bounds(offsets, shard)

    def fetcher(self, dataset: StoredDataset, shards: Sequence[Shard]) -> Fetcher:
        kind = fetchers.PlainFetcher if self.part_is_shard else fetchers.CompressedFetcher
        return kind(dataset, shards, self.delimiting)
