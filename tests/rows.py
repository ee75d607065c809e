"""Writes tables and lines as inputs, and reads Parquet and JSON Lines with others' tools."""

import json

import pyarrow as pa
import pyarrow.parquet as pq


def write_parquet(path, table, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table if isinstance(table, pa.Table) else pa.table(table), path, **settings)
    return path


def write_json(path, objects):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in objects))
    return path


def shards(folder, split="train"):
    return sorted(folder.glob(f"{split}-e*"))


def read_table(folder, split="train"):
    return pa.concat_tables(pq.ParquetFile(path).read() for path in shards(folder, split))


def read_lines(folder, split="train"):
    data = b"".join(pa.input_stream(path).read() for path in shards(folder, split))
    return data.split(b"\n")[:-1]


def read_rows(folder, split="train"):
    if shards(folder, split)[0].suffix == ".parquet":
        return read_table(folder, split).to_pylist()
    return [json.loads(line) for line in read_lines(folder, split)]
