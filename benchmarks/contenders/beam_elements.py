"""Builds Parquet from the elements of a PCollection: `python -m ... IN OUT dicts|tables WAY`.

The way `direct` is `BuildDataset`. The way `files` writes the elements with Beam, and builds from
those files. All read the elements with Beam's own source, on its in-memory runner.
"""

import sys
import tempfile
from pathlib import Path

import apache_beam as beam
import pyarrow.parquet as pq
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import preshuffle
from preshuffle.transforms import BuildDataset

OPTIONS = {"format": "parquet", "class_by": "label", "batching": "pure", "batch_size": 64}
OPTIONS |= {"remainder": "keep"}
READERS = {"dicts": beam.io.ReadFromParquet, "tables": beam.io.ReadFromParquetBatched}
WRITERS = {"dicts": beam.io.WriteToParquet, "tables": beam.io.WriteToParquetBatched}


def main(source: str, output: str, form: str, way: str) -> None:
    schema = pq.read_schema(next(Path(source).glob("*.parquet")))
    with tempfile.TemporaryDirectory(dir=Path(output).parent) as files:
        with beam.Pipeline(FnApiRunner()) as pipeline:
            elements = pipeline | READERS[form](f"{source}/*.parquet")
            if way == "direct":
                elements | BuildDataset(output=output, **OPTIONS)
            else:
                elements | WRITERS[form](f"{files}/part", schema, file_name_suffix=".parquet")
        if way == "files":
            preshuffle.build(files, output, **OPTIONS)


if __name__ == "__main__":
    main(*sys.argv[1:])
