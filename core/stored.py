"""Opens a dataset that a build has stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle import layout
from preshuffle.commit import read_manifest, stagings
from preshuffle.errors import DataError, UsageError
from preshuffle.manifest import Manifest
from preshuffle.options import Options
from preshuffle.storage import join, storage_of


@dataclass(frozen=True)
class Stored:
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
                f"{self.path(layout.MANIFEST)} has options that are not understood: "
                f"{str(error).splitlines()[0]}\n"
                "Upgrade preshuffle, or restore the manifest."
            ) from None

    @cached_property
    def class_names(self) -> pa.Array:
        """The name of each class, by its index."""
        return self.table(layout.CLASSES)["name"].combine_chunks()

    def counts(self, split: str, epoch: int) -> pa.Table:
        """The examples found, written, repeated and dropped, with a row for each class."""
        return self.table(layout.COUNTS, [("split", "=", split), ("epoch", "=", epoch)])

    def table(self, name: str, filters: list[tuple[str, str, object]] | None = None) -> pa.Table:
        with storage_of(self.folder).open(self.path(name)) as file:
            return pq.read_table(file, filters=filters, use_threads=False, pre_buffer=False)


def open_stored(output: str) -> Stored:
    """Finds the dataset in a folder, even in the middle of an overwrite."""
    storage = storage_of(output)
    root = storage.absolute(output)
    for folder in _places(root):
        if manifest := read_manifest(folder):
            return Stored(folder, manifest)
    problem = f"has no {layout.MANIFEST}" if storage.children(root) else "is no folder, or is empty"
    raise DataError(f"{output} {problem}.\nGive the --output of a build that has finished.")


def _places(root: str) -> Iterator[str]:
    yield root
    yield from (staging.dataset for staging in stagings(root))
    yield root  # A commit may have ended while the staged manifest was sought.
