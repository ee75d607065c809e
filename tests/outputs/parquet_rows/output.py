"""A small Parquet output format, written as one would be in src/preshuffle/outputs/.

Its payloads are Arrow rows and not bytes, and it shares no code with the TFRecord formats. So it
works only if the shuffle never looks into a payload, and nothing assumes that a file is TFRecord.
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle.dataset.checksum import create_summed
from preshuffle.dataset.filenames import shard_stem
from preshuffle.errors import DataError
from preshuffle.kernel import frames
from preshuffle.kernel.example import Example, features_of, values_of
from preshuffle.outputs.base import OutputFormat
from preshuffle.outputs.fetcher import Fetcher, runs_of
from preshuffle.records.payloads import PayloadKind
from preshuffle.storage import storage_of

SCHEMA = pa.schema({"id": pa.int64(), "label": pa.string(), "text": pa.string()})
ROW_GROUP = 64


class Rows(PayloadKind):
    def from_records(self, records):
        examples = map(features_of, frames.payloads(records).to_pylist())
        rows = [{name: values_of(found[name])[0] for name in SCHEMA.names} for found in examples]
        return pa.array(rows, pa.struct(SCHEMA))

    def to_records(self, payloads):
        return frames.frame(pa.array(serialized(payloads), pa.large_binary()))


def serialized(rows):
    def serialize(row):
        feature = {
            name: {"bytes_list": {"value": [row[name].encode()]}} for name in SCHEMA.names[1:]
        }
        feature["id"] = {"int64_list": {"value": [row["id"]]}}
        return Example(features={"feature": feature}).SerializeToString(deterministic=True)

    return [serialize(row) for row in rows.to_pylist()]


class ParquetOutput(OutputFormat):
    """A part is an Arrow stream. An offset in the index is a row's number."""

    payloads = Rows()

    def shard_name(self, split, epoch, number, shards):
        return f"{shard_stem(split, epoch, number, shards)}.parquet"

    def write_part(self, payloads, file):
        with pa.ipc.new_stream(file, SCHEMA) as writer:
            for rows in payloads:
                writer.write_batch(pa.RecordBatch.from_struct_array(rows))

    def join(self, parts, folder, name, progress):
        """Row groups have a fixed size, so that the bytes do not depend on where parts end."""
        pending = SCHEMA.empty_table()
        with (
            create_summed(folder, name) as file,
            pq.ParquetWriter(file, SCHEMA, write_page_checksum=True) as writer,
        ):
            for part in parts:
                rows = pa.ipc.open_stream(storage_of(part).read(part)).read_all()
                pending = pa.concat_tables([pending, rows]).combine_chunks()
                whole = len(pending) if part == parts[-1] else len(pending) // ROW_GROUP * ROW_GROUP
                if whole:
                    writer.write_table(pending[:whole], ROW_GROUP)
                pending = pending[whole:]
                progress(rows.nbytes)
        return file.info()

    def read(self, path, name):
        table = open_shard(path)
        for group in range(table.num_row_groups):
            rows = read_groups(table, [group], name).to_struct_array().combine_chunks()
            yield rows, group * ROW_GROUP + np.arange(len(rows))

    def fetcher(self, dataset, shards):
        return RowFetcher(dataset, shards)


class RowFetcher(Fetcher):
    def fetch(self, batches):
        records = []
        for shard, first, count in runs_of(batches, "first", "examples"):
            groups = range(first // ROW_GROUP, (first + count - 1) // ROW_GROUP + 1)
            rows = read_groups(self._file(shard, open_shard), groups, self._shards[shard].name)
            records += serialized(rows.slice(first % ROW_GROUP, count))
        return records


def open_shard(path):
    content = pa.BufferReader(storage_of(path).read(path))
    return pq.ParquetFile(content, page_checksum_verification=True)


def read_groups(table, groups, name):
    try:
        return table.read_row_groups(groups, use_threads=False)
    except OSError as error:
        raise DataError(f"{name} is damaged: {error}.\nRestore it.") from None
