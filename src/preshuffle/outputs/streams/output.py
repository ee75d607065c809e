"""Writes and joins shards that are their payloads end to end."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from preshuffle.dataset.checksum import SummedFile, chunks_of, create_summed
from preshuffle.dataset.filenames import shard_stem
from preshuffle.dataset.manifest import FileInfo, Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.formats.compression import Compressor
from preshuffle.kernel.arrays import Bytes, Ints, unpack
from preshuffle.options import OutputOptions
from preshuffle.outputs.base import OutputFormat, Progress, ShardFacts, estimated_bounds
from preshuffle.outputs.fetcher import Fetcher
from preshuffle.outputs.streams import fetchers

_SUFFIXES = {"none": "", "gzip": ".gz", "zstd": ".zst"}


class StreamOutput(OutputFormat):
    """A part is not compressed. An offset in the index is a byte before compression."""

    part_is_shard = True
    suffix: ClassVar[str]
    delimiting: ClassVar[fetchers.Framing]

    def __init__(self, options: OutputOptions) -> None:
        super().__init__(options)
        self.is_plain = options.compression == "none"
        if not self.is_plain:
            self.shards_at_once, self.seek_window = 1, fetchers.WINDOW

    def shard_name(self, split: str, epoch: int, number: int, shards: int) -> str:
        stem = shard_stem(split, epoch, number, shards)
        return stem + self.suffix + _SUFFIXES[self.options.compression]

    def write_part(self, payloads: Iterable[pa.Array], file: SummedFile) -> Any:
        for records in payloads:
            file.write(unpack(records)[0])

    def write_shard(self, payloads: Iterable[pa.Array], facts: ShardFacts, file: SummedFile) -> Any:
        if self.is_plain:
            return self.write_part(payloads, file)
        self._write((unpack(records)[0] for records in payloads), file)
        return None

    def extents(self, sizes: Ints) -> Ints:
        return sizes

    def join(self, parts: Sequence[str], facts: ShardFacts, progress: Progress) -> FileInfo:
        def chunks() -> Iterator[bytes]:
            for part in parts:
                for data in chunks_of(part):
                    yield data
                    progress(len(data))

        with create_summed(facts.folder, facts.name) as target:
            self._write(chunks(), target)
        return target.info()

    def _write(self, chunks: Iterable[bytes | Bytes], file: SummedFile) -> None:
        compressor = None if self.is_plain else Compressor(self.options.compression)
        for data in chunks:
            file.write(compressor.feed(data) if compressor else data)
        file.write(compressor.finish() if compressor else b"")

    def byte_bounds(self, offsets: Ints, shard: Shard) -> Ints:
        if self.is_plain:
            return np.append(offsets, shard.size)
        return estimated_bounds(offsets, shard)

    def fetcher(self, dataset: StoredDataset, shards: Sequence[Shard]) -> Fetcher:
        kind = fetchers.PlainFetcher if self.is_plain else fetchers.CompressedFetcher
        return kind(dataset, shards, self.delimiting)
