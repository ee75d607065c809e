"""A table of trips, sorted by class, as CSV or Parquet; and the check of what is made of it."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from benchmarks.trial import WrongOutputError

_GROUP_ROWS = 100_000
_CLASSES = 10
_SAMPLE_EVERY = 997


@dataclass(frozen=True)
class Trips:
    """One file of 20 columns: 7 of integers, 8 of floats and 5 of text, some of each with gaps."""

    rows: int
    format: str

    @property
    def name(self) -> str:
        return f"trips-{self.rows}-{self.format}"

    def __str__(self) -> str:
        return f"{self.rows:,} rows of 20 columns in one {self.format} file"

    def write(self, folder: Path) -> None:
        path, schema = folder / f"trips.{self.format}", self.group(0).schema
        writers = {"csv": pyarrow.csv.CSVWriter, "parquet": pyarrow.parquet.ParquetWriter}
        with writers[self.format](path, schema) as writer:
            for first in range(0, self.rows, _GROUP_ROWS):
                writer.write_table(self.group(first))

    def group(self, first: int) -> pa.Table:
        random, ids = np.random.default_rng(first), np.arange(first, first + _GROUP_ROWS)
        ids = ids[ids < self.rows]

        def with_gaps(values: np.ndarray) -> pa.Array:
            return pa.array(values, mask=random.random(len(ids)) < 0.05)

        def words(prefix: str, numbers: object) -> pa.Array:
            return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")

        def integers(top: int) -> np.ndarray:
            return random.integers(top, size=len(ids))

        columns = {"id": ids, "label": words("kind ", ids * _CLASSES // self.rows)}
        columns |= {f"count_{n}": integers(10 ** (n + 1)) for n in range(5)}
        columns |= {"seconds": with_gaps(integers(10**4))}
        columns |= {f"amount_{n}": integers(10**5) / 100 for n in range(6)}
        columns |= {f"degrees_{n}": with_gaps(integers(10**6) / 10**4) for n in range(2)}
        columns |= {
            "company": words("Cabs, Inc. ", with_gaps(integers(300))),
            "zone": words("Z", integers(80)),
            "driver": words("d-", integers(10**7)),
            "trip": words("trip-", integers(10**18)),
        }
        return pa.table(columns)

    def check(self, source: Path, output: Path) -> None:
        """Every row is there, shuffled, and a sample of them has every value right."""
        from tensorflow.core.example.example_pb2 import Example

        count, sample = 0, []
        for path in sorted(output.glob("*.tfrecord")):
            with path.open("rb", 1 << 20) as file:
                while header := file.read(12):
                    record = file.read(struct.unpack("<QI", header)[0] + 4)
                    if count % _SAMPLE_EVERY == 0:
                        sample.append(Example.FromString(record[:-4]).features.feature)
                    count += 1
        if count != self.rows:
            raise WrongOutputError(f"{count:,} examples were written")
        ids = np.array([features["id"].int64_list.value[0] for features in sample])
        if len(ids) > 50 and abs(np.corrcoef(ids, np.arange(len(ids)))[0, 1]) > 0.5:
            raise WrongOutputError("the examples are still in input order")
        for first in np.unique(ids - ids % _GROUP_ROWS).tolist():
            group = self.group(first)
            for index in np.flatnonzero((ids >= first) & (ids < first + _GROUP_ROWS)):
                for name, value in group.slice(ids[index] - first, 1).to_pylist()[0].items():
                    feature = sample[index][name]
                    found = [*feature.int64_list.value, *feature.float_list.value]
                    if found + list(feature.bytes_list.value) != _as_feature(value):
                        raise WrongOutputError(f"row {ids[index]} has a wrong {name}")


def _as_feature(value: object) -> list[object]:
    if isinstance(value, float):
        return [float(np.float32(value))]
    return [] if value is None else [value.encode() if isinstance(value, str) else value]
