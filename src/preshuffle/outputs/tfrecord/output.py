"""Writes, joins and checks shards that are TFRecord files, plain or gzip."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.dataset.checksum import SummedFile, chunks_of, create_summed
from preshuffle.dataset.filenames import shard_stem
from preshuffle.dataset.manifest import EpochInfo, FileInfo, Shard, SplitInfo
from preshuffle.dataset.open import StoredDataset
from preshuffle.formats.compression import Deflater
from preshuffle.formats.tfrecord import Limits, read_records
from preshuffle.kernel.arrays import Ints, unpack
from preshuffle.options import OrderOptions, OutputOptions
from preshuffle.order.batching import misaligned
from preshuffle.outputs.base import OutputFormat, Progress
from preshuffle.outputs.fetcher import Fetcher
from preshuffle.outputs.tfrecord.fetchers import GZIP_WINDOW, GzipFetcher, PlainFetcher
from preshuffle.storage import join, storage_of


def tensorflow_can_read(output: str, epochs: Sequence[EpochInfo], order: OrderOptions) -> bool:
    """Whether plain TensorFlow can open the folder, and `.batch(B)` finds the stored batches."""
    reachable = "://" not in output or output.startswith(("gs://", "file://"))
    return reachable and not misaligned([(epoch.steps, epoch.written) for epoch in epochs], order)


class TFRecordOutput(OutputFormat):
    """A part is a plain TFRecord file. An offset in the index is a byte before compression."""

    def __init__(self, options: OutputOptions) -> None:
        super().__init__(options)
        self._gzip = options.compression == "gzip"
        self.part_is_shard = not self._gzip
        if self._gzip:
            self.shards_at_once, self.seek_window = 1, GZIP_WINDOW

    def shard_name(self, split: str, epoch: int, number: int, shards: int) -> str:
        return f"{shard_stem(split, epoch, number, shards)}.tfrecord" + ".gz" * self._gzip

    def write_part(self, payloads: Iterable[pa.Array], file: SummedFile) -> Any:
        for records in payloads:
            file.write(unpack(records)[0])

    def extents(self, sizes: Ints) -> Ints:
        return sizes

    def join(self, parts: Sequence[str], folder: str, name: str, progress: Progress) -> FileInfo:
        deflater = Deflater() if self._gzip else None
        with create_summed(folder, name) as target:
            for part in parts:
                for data in chunks_of(part):
                    target.write(deflater.feed(data) if deflater else data)
                    progress(len(data))
            target.write(deflater.finish() if deflater else b"")
        return target.info()

    def read(self, path: str, name: str) -> Iterator[tuple[pa.Array, Ints]]:
        with storage_of(path).open(path) as file:
            for at, records in read_records(file, name, Limits()):
                yield records, at.offset + unpack(records)[1][:-1]

    def byte_bounds(self, offsets: Ints, shard: Shard) -> Ints:
        last = int(offsets[-1])
        # Nothing says how long a gzip file is when inflated, so its last batch is estimated.
        end = last + max(last, shard.size) // len(offsets) if self._gzip else shard.size
        return np.append(offsets, end)

    def fetcher(self, dataset: StoredDataset, shards: Sequence[Shard]) -> Fetcher:
        return (GzipFetcher if self._gzip else PlainFetcher)(dataset, shards)

    def reading_lines(
        self, split: SplitInfo, name: str, order: OrderOptions, output: str
    ) -> list[str] | None:
        if not tensorflow_can_read(output, split.epochs, order):
            return None
        pattern = join(output if "://" in output else glob.escape(output), f"{name}-*")
        gzip = ", compression_type='GZIP'" if self._gzip else ""
        return [
            f"files = sorted(tf.io.gfile.glob({pattern!r}))",
            f"dataset = tf.data.TFRecordDataset(files{gzip}).batch({order.batch_size})",
        ]
