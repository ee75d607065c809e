"""`--origins`: the file, and the row or line there, from which each example came.

Each shard has a table with a row for each of its examples. The table of files gives their paths.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle.dataset import filenames
from preshuffle.dataset.checksum import create_summed
from preshuffle.dataset.manifest import FileInfo, Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.errors import UsageError

SCHEMA = pa.schema({"file_id": pa.int64(), "file_row": pa.int64()})
FILES_SCHEMA = pa.schema({"file_id": pa.int64(), "path": pa.string(), "unit": pa.string()})
_GROUP = 1 << 17


class Origin(NamedTuple):
    """Where an example lay in the input."""

    path: str
    unit: str  # What `number` counts from 1: "line", "row" or "record"; "" for a whole file.
    number: int

    def __str__(self) -> str:
        return f"{self.path}, {self.unit} {self.number:,}" if self.unit else self.path


def write_origins(folder: str, name: str, parts: Iterable[pa.Table]) -> FileInfo:
    """Row groups have a fixed size, so the file's bytes do not depend on where the parts end."""
    settings = {
        "compression": "zstd",
        "use_dictionary": ["file_id"],
        "column_encoding": {"file_row": "DELTA_BINARY_PACKED"},
    }
    pending = SCHEMA.empty_table()
    with create_summed(folder, name) as file, pq.ParquetWriter(file, SCHEMA, **settings) as writer:
        for rows in parts:
            pending = pa.concat_tables([pending, rows])
            while len(pending) >= _GROUP:
                writer.write_table(pending[:_GROUP].combine_chunks())
                pending = pending[_GROUP:]
        if len(pending):
            writer.write_table(pending.combine_chunks())
    return file.info()


def origins_of(stored: StoredDataset, shard: Shard, first: int, count: int) -> list[Origin]:
    """The origins of `count` examples of a shard, from its example number `first` on."""
    if not shard.origins:
        raise UsageError(
            f"The dataset in {stored.root} does not store origins.\nBuild it again with --origins: "
            "the same input and options give the same steps."
        )
    table = _file(stored, shard.origins)
    groups = range(first // _GROUP, (first + count - 1) // _GROUP + 1)
    rows = pa.concat_tables(_group(table, group) for group in groups).slice(first % _GROUP, count)
    files = _files(stored)
    named = files.take(files["file_id"].to_numpy().searchsorted(rows["file_id"].to_numpy()))
    columns = named["path"], named["unit"], rows["file_row"]
    return list(map(Origin, *(column.to_pylist() for column in columns)))


@functools.lru_cache(maxsize=8)
def _file(stored: StoredDataset, file: FileInfo) -> bytes:
    return stored.read(file)


@functools.lru_cache(maxsize=8)
def _group(table: bytes, group: int) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(table)).read_row_group(group, use_threads=False)


@functools.lru_cache(maxsize=1)
def _files(stored: StoredDataset) -> pa.Table:
    (file,) = (file for file in stored.manifest.files if file.name == filenames.FILES)
    table = pq.ParquetFile(pa.BufferReader(stored.read(file)))
    return table.read(use_threads=False).combine_chunks()
