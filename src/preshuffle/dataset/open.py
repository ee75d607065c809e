"""Opens a dataset that a build has stored."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from preshuffle.dataset import filenames
from preshuffle.dataset.manifest import Manifest, read_manifest
from preshuffle.dataset.staging import stagings
from preshuffle.errors import DataError, UsageError
from preshuffle.options import Options, OrderOptions, OutputOptions, PlanOptions
from preshuffle.storage import join, storage_of

_VERSION = re.compile(r"/\w+/1\.0\.0/?$")


@dataclass(frozen=True)
class StoredDataset:
    """A manifest, and the folder in which its files lie."""

    folder: str
    manifest: Manifest

    def path(self, name: str) -> str:
        return join(self.folder, name)

    @cached_property
    def options(self) -> Options:
        try:
            return Options.from_mapping(self.manifest.options)
        except UsageError as error:
            raise DataError(
                f"{self.path(filenames.MANIFEST)} has options that are not understood: "
                f"{str(error).splitlines()[0]}\n"
                "Upgrade preshuffle, or restore the manifest."
            ) from None

    def order_of(self, split: str) -> OrderOptions:
        return PlanOptions.of(self.options).for_split(split)

    @property
    def output_options(self) -> OutputOptions:
        return OutputOptions.of(self.options)

    @cached_property
    def class_names(self) -> pa.Array:
        """The name of each class, by its index."""
        return self.table(filenames.CLASSES)["name"].combine_chunks()

    def counts(self, split: str, epoch: int) -> pa.Table:
        """The examples found, written, repeated and dropped, with a row for each class."""
        return self.table(filenames.COUNTS, split=split, epoch=epoch)

    def table(self, name: str, **equal: object) -> pa.Table:
        """The rows whose columns have these values."""
        # Not `read_table`: its threads may still hold the file at exit, which aborts the process.
        with storage_of(self.folder).open(self.path(name)) as file:
            table = pq.ParquetFile(file, pre_buffer=False)
            parts = [table.schema_arrow.empty_table()]
            for group in range(table.num_row_groups):
                if _may_hold(table, group, equal):
                    rows = table.read_row_group(group, use_threads=False)
                    for column, value in equal.items():
                        rows = rows.filter(pc.equal(rows[column], value))
                    parts.append(rows)
        return pa.concat_tables(parts).combine_chunks()


def _may_hold(table: pq.ParquetFile, group: int, equal: dict[str, Any]) -> bool:
    columns = table.metadata.row_group(group)
    for name, value in equal.items():
        found = columns.column(table.schema_arrow.get_field_index(name)).statistics
        if found and found.has_min_max and not found.min <= value <= found.max:
            return False
    return True


def open_dataset(output: str) -> StoredDataset:
    """Finds the dataset in a folder, even in the middle of an overwrite."""
    storage = storage_of(output)
    root = storage.absolute(output)
    for folder in _places(root):
        if manifest := read_manifest(folder):
            return StoredDataset(folder, manifest)
    if (above := _VERSION.sub("", root)) != root and read_manifest(above):
        raise DataError(f"{output} is only the TFDS folder of a dataset.\nGive {above} instead.")
    problem = (
        f"has no {filenames.MANIFEST}" if storage.children(root) else "is no folder, or is empty"
    )
    raise DataError(f"{output} {problem}.\nGive the --output of a build that has finished.")


def _places(root: str) -> Iterator[str]:
    yield root
    yield from (staging.dataset for staging in stagings(root))
    yield root  # A commit may have ended while the staged manifest was sought.
