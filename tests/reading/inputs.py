"""A small input of each format, with the gaps, lists and nesting that the format allows."""

import datetime
import decimal
import json
import struct
import zlib

import pyarrow as pa

from tests.layouts import write_table
from tests.quick_read import save
from tests.rows import write_json, write_parquet
from tests.support import build, example, write_records

ROWS = [
    {
        "id": n,
        "label": ["oak", "elm", "fir"][n % 3],
        "height": None if n % 5 == 0 else n + 0.123456789,
        "rings": None if n % 7 == 0 else n * 3,
        "note": None if n % 4 == 0 else f"é {n}",
    }
    for n in range(24)
]
NESTED = [
    row
    | {
        "alive": n % 2 == 0,
        "tags": ["a", "b", "c"][: n % 4],
        "at": None if n == 3 else {"x": n, "y": n / 2},
        "boxes": [{"w": n, "h": k} for k in range(n % 3)],
        "nothing": None,
    }
    for n, row in enumerate(ROWS)
]


def png(shade):
    """A gray pixel, in bytes that depend on no library's version."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes([0, shade]), 0))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def delimited(rows, mark):
    lines = [rows[0], *(["" if x is None else x for x in row.values()] for row in rows)]
    return "".join(mark.join(map(str, line)) + "\n" for line in lines)


def csv(folder):
    rows = [row | {"zip": f"{row['id']:05}", "ok": "true", "empty": None} for row in ROWS]
    rows[1]["rings"] = "NA"
    save(folder / "year=2023/a.csv", delimited(rows[:10], ","))
    save(folder / "year=2024/b.csv", delimited(rows[10:], ","))
    return folder


def tsv(folder):
    return save(folder / "in.tsv", delimited(ROWS, "\t"))


def json_array(folder):
    return save(folder / "in.json", json.dumps({"data": NESTED}, indent=1))


def jsonl(folder):
    present = [{key: x for key, x in row.items() if x is not None} for row in NESTED]
    return write_json(folder / "in.jsonl", present)


def parquet(folder):
    table = pa.Table.from_pylist(NESTED)
    days = [datetime.datetime(2024, 1, 1 + row["id"]) for row in ROWS]
    table = table.append_column("day", pa.array(days, pa.timestamp("ms")))
    table = table.append_column("price", pa.array([decimal.Decimal("19.90")] * len(ROWS)))
    table = table.append_column("kind", table["label"].dictionary_encode())
    table = table.append_column("__index_level_0__", table["id"])
    write_parquet(folder / "part=1/a.parquet", table[:10])
    write_parquet(folder / "part=2/b.parquet", table[10:], row_group_size=5)
    return folder


def hub_parquet(folder):
    rows = [{"image": {"bytes": png(n), "path": f"{n}.png"}, "label": n % 2} for n in range(24)]
    return write_table(folder / "in.parquet", rows, ["dark", "light"])


def text(folder):
    return save(folder / "in.txt", "".join(f"line {n % 3}\n" for n in range(24)))


def images(folder):
    for row in ROWS:
        save(folder / f"{row['label']}/{row['id']}.png", png(row["id"]))
    return folder


def described_images(folder):
    rows = [{"file_name": f"{row['id']}.png", **row} for row in ROWS]
    for row in rows:
        save(folder / row["file_name"], png(row["id"]))
    save(folder / "metadata.csv", delimited(rows, ","))
    return folder


def tfrecord(folder):
    present = [{key: x for key, x in row.items() if x is not None} for row in ROWS]
    return write_records(folder / "in.tfrecord", [example(**row) for row in present])


def tfds(folder):
    build(tfrecord(folder), folder / "in", format="tfds", no_shuffle=True)
    return folder / "in/dataset/1.0.0"


def two_tables(folder):
    more = [{**ROWS[0], "id": 24, "rare": 1}, {**ROWS[1], "id": 25}]
    return [tsv(folder), write_json(folder / "more.jsonl", more)]


WRITERS = (csv, tsv, json_array, jsonl, parquet, hub_parquet, text, images, described_images)
INPUTS = {write.__name__: write for write in (*WRITERS, tfrecord, tfds, two_tables)}
BINARY = "hub_parquet", "images", "described_images"  # JSON Lines cannot hold these.


def options_for(name):
    read = {"input_format": "text", "class_by": "text"} if name == "text" else {"class_by": "label"}
    return read | {"batching": "pure", "batch_size": 4, "seed": 5}
