"""Joins, checks and reads shards that are ArrayRecord files."""

import os
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from preshuffle.dataset.checksum import chunks_of, create_summed, measure
from preshuffle.dataset.index import BatchLocations
from preshuffle.dataset.manifest import FileInfo, Inputs, Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.formats.array_record import ArrayRecordFile, write_array_record
from preshuffle.formats.limits import Limits
from preshuffle.formats.tfrecord import read_records
from preshuffle.kernel.arrays import Ints, unpack
from preshuffle.outputs.base import Progress, ShardFacts
from preshuffle.outputs.fetcher import Fetcher, runs_of
from preshuffle.outputs.tfds.output import TfdsFolder
from preshuffle.storage import join, storage_of

# Each open shard holds its own index in memory, and a remote one has a copy on the disk.
_OPEN_SHARDS = 16
_BLOCK = Limits(block_bytes=2 << 20, block_rows=1 << 14)


class ArrayRecordOutput(TfdsFolder):
    """An offset in a shard's index is a record's number."""

    file_format = "array_record"
    is_data_source = True
    framing = 0  # The file does not tell the exact figure, and TFDS only displays the size.
    framework = "grain"
    one_image_mode = True  # TensorFlow converts channels, and tfds.data_source does not.
    shards_at_once = _OPEN_SHARDS

    def join(self, parts: Sequence[str], facts: ShardFacts, progress: Progress) -> FileInfo:
        def blocks() -> Iterator[pa.Array]:
            for part in parts:
                with storage_of(part).open(part) as file:
                    for _, records in read_records(file, part, _BLOCK):
                        yield records
                        progress(len(unpack(records)[0]))

        # The library writes only to a local path. One beside the parts saves a copy.
        folder, name, storage = facts.folder, facts.name, storage_of(facts.folder)
        beside = os.path.dirname(parts[0]) if storage.local else None
        with tempfile.TemporaryDirectory(prefix="preshuffle-", dir=beside) as scratch:
            write_array_record(path := join(scratch, "shard"), blocks())
            if storage.local:
                storage.link(path, join(folder, name))
                return measure(folder, name)
            with create_summed(folder, name) as target:
                for data in chunks_of(path):
                    target.write(data)
            return target.info()

    def read(
        self, path: str, name: str, inputs: Inputs, limits: Limits
    ) -> Iterator[tuple[pa.Array, Ints]]:
        with ArrayRecordFile(path, name) as file:
            for first, records in file.blocks(limits):
                yield records, first + np.arange(len(records))

    def fetcher(self, dataset: StoredDataset, shards: Sequence[Shard]) -> Fetcher:
        return _ArrayRecordFetcher(dataset, shards)


class _ArrayRecordFetcher(Fetcher):
    _most_open = _OPEN_SHARDS

    def fetch(self, batches: BatchLocations) -> list[bytes]:
        records: list[bytes] = []
        for shard, first, count in runs_of(batches, "first", "examples"):
            file = self._file(shard, ArrayRecordFile)
            if len(file) != self._shards[shard].examples:
                raise self._dataset.damaged(self._shards[shard], f"it has {len(file):,} records")
            records += file.payloads(first, first + count)
        return records
