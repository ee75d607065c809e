"""Inputs of awkward shapes, and the check of what is made of them."""

import math
from dataclasses import astuple, dataclass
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
    """One column of texts. With `long_bytes`, `long_rows` texts in a row have that length."""

    rows: int
    long_bytes: int = 0
    long_rows: int = 1
    start: float = 0.5  # The share of the texts that come before those.
    format: str = "parquet"  # Or "csv", "jsonl" or "txt".

    @property
    def name(self) -> str:
        return "-".join(map(str, ("short-texts", *astuple(self))))

    def __str__(self) -> str:
        if self.long_bytes:
            return f"{self.rows:,} texts, {self.long_rows:,} of {self.long_bytes:,} B"
        return f"{self.rows:,} short texts"

    def write(self, folder: Path) -> None:
        texts = [f"short text {number}" for number in range(self.rows)]
        if self.long_bytes:
            first = int(self.start * (self.rows - self.long_rows))
            for number in range(first, first + self.long_rows):
                texts[number] = str(number).ljust(self.long_bytes, "x")
        path = folder / f"texts.{self.format}"
        if self.format == "parquet":
            return pq.write_table(pa.table({"text": texts}), path)
        line = {"csv": "1,{}\n", "jsonl": '{{"text": "{}"}}\n', "txt": "{}\n"}[self.format]
        path.write_text("n,text\n" * (self.format == "csv") + "".join(map(line.format, texts)))


@dataclass(frozen=True, kw_only=True)
class UnevenRows:
    """One row group of Parquet with small rows, and a run of rows that take 100 KB each."""

    small_rows: int
    large_rows: int
    kind: str = "integers"  # Or "texts", "nested" or "structs", which are lists too; or "binary".
    start: float = 1.0  # The share of the small rows that come first.
    use_dictionary: bool = True
    page_version: str = "1.0"
    page_index: bool = False

    @property
    def rows(self) -> int:
        return self.small_rows + self.large_rows

    @property
    def name(self) -> str:
        return "-".join(map(str, ("uneven", *astuple(self))))

    def __str__(self) -> str:
        return f"{self.small_rows:,} small and {self.large_rows:,} large rows of {self.kind}"

    def write(self, folder: Path) -> None:
        before = int(self.start * self.small_rows)
        # The large rows are one piece many times over, so that making them takes little memory.
        large = [self._column(100, 25_000)] * math.ceil(self.large_rows / 100)
        pieces = [
            self._column(before, 4),
            *pa.chunked_array(large)[: self.large_rows].chunks,
            self._column(self.small_rows - before, 4),
        ]
        pq.write_table(
            pa.table({"x": pa.chunked_array(pieces)}),
            folder / "uneven.parquet",
            row_group_size=self.rows,
            use_dictionary=self.use_dictionary,
            data_page_version=self.page_version,
            write_page_index=self.page_index,
        )

    def _column(self, rows: int, length: int) -> pa.Array:
        def lists(items: pa.Array, each: int) -> pa.Array:
            return pa.ListArray.from_arrays(np.arange(0, len(items) + 1, each), items)

        if self.kind == "binary":
            return pa.array([bytes([row % 4]) * 4 * length for row in range(rows)], pa.binary())
        numbers = pa.array(np.random.default_rng(0).integers(0, 200, rows * length, np.int32))
        if self.kind == "nested":
            return lists(lists(numbers, 4), length // 4)
        column = lists(numbers.cast(pa.string()) if self.kind == "texts" else numbers, length)
        return pa.StructArray.from_arrays([column], ["ids"]) if self.kind == "structs" else column


Shape = NumberedRows | Floats | ShortTexts | UnevenRows


def check_dataset(data: Shape, batch_size: int, source: Path, output: Path) -> None:
    """The dataset passes `verify`, and each of its epochs holds every row, in filled batches."""
    verified = verify(str(output))
    require(not verified.faults, "; ".join(verified.faults))
    filled = math.ceil(data.rows / batch_size) * batch_size
    for epoch in verified.manifest.splits["train"].epochs:
        require(epoch.read == data.rows, f"{epoch.read:,} rows were read")
        require(epoch.written == filled, f"{epoch.written:,} rows were written")
