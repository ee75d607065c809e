"""Inputs of awkward shapes, and the check of what is made of them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import encode
from benchmarks.checks import require
from preshuffle.verify.dataset_checks import verify


@dataclass(frozen=True, kw_only=True)
class NumberedRows:
    """Rows with an `id`, a `label` and a short `text`, as TFRecord or CSV. Classes take turns."""

    rows: int
    classes: int = 1
    files: int = 1
    format: str = "tfrecord"

    @property
    def name(self) -> str:
        return f"numbered-{self.rows}-{self.classes}classes-{self.files}files-{self.format}"

    def __str__(self) -> str:
        return (
            f"{self.rows:,} rows of {self.classes:,} class(es) "
            f"in {self.files:,} {self.format} file(s)"
        )

    def file_name(self, number: int) -> str:
        return f"{number:06}.{self.format}"

    def write(self, folder: Path) -> None:
        for number, ids in enumerate(np.array_split(np.arange(self.rows), self.files)):
            path, labels = folder / self.file_name(number), ids % self.classes
            texts = pa.array([f"text {id_}" for id_ in ids])
            if self.format == "csv":
                pyarrow.csv.write_csv(pa.table({"id": ids, "label": labels, "text": texts}), path)
            else:
                features = {
                    "id": encode.int64_feature(ids),
                    "label": encode.int64_feature(labels),
                    "text": encode.bytes_feature(texts.cast(pa.binary())),
                }
                records = encode.examples(features)
                path.write_bytes(encode.tfrecord(records, encode.checksums(records)))


@dataclass(frozen=True, kw_only=True)
class Floats:
    """Random floats in one file of CSV or Parquet."""

    rows: int
    columns: int
    format: str = "parquet"

    @property
    def name(self) -> str:
        return f"floats-{self.rows}x{self.columns}-{self.format}"

    def __str__(self) -> str:
        return f"{self.rows:,} rows of {self.columns:,} floats as {self.format}"

    def write(self, folder: Path) -> None:
        random = np.random.default_rng(0)
        table = pa.table({f"c{number}": random.random(self.rows) for number in range(self.columns)})
        write = pyarrow.csv.write_csv if self.format == "csv" else pq.write_table
        write(table, folder / f"floats.{self.format}")


@dataclass(frozen=True, kw_only=True)
class ShortTexts:
    """One column of Parquet. With `long_bytes`, the text in the middle has that length."""

    rows: int
    long_bytes: int = 0

    @property
    def name(self) -> str:
        return f"short-texts-{self.rows}-{self.long_bytes}B"

    def __str__(self) -> str:
        if self.long_bytes:
            return f"{self.rows:,} texts, one of {self.long_bytes:,} B"
        return f"{self.rows:,} short texts"

    def write(self, folder: Path) -> None:
        texts = [f"short text {number}" for number in range(self.rows)]
        if self.long_bytes:
            texts[self.rows // 2] = "x" * self.long_bytes
        pq.write_table(pa.table({"text": texts}), folder / "texts.parquet")


Shape = NumberedRows | Floats | ShortTexts


def check_dataset(data: Shape, batch_size: int, source: Path, output: Path) -> None:
    """The dataset passes `verify`, and each of its epochs holds every row, in filled batches."""
    verified = verify(str(output))
    require(not verified.faults, "; ".join(verified.faults))
    filled = math.ceil(data.rows / batch_size) * batch_size
    for epoch in verified.manifest.splits["train"].epochs:
        require(epoch.read == data.rows, f"{epoch.read:,} rows were read")
        require(epoch.written == filled, f"{epoch.written:,} rows were written")
