"""The files of one build, which a later build may replace at any moment."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle.dataset import filenames
from preshuffle.dataset.manifest import FileInfo
from preshuffle.dataset.open import open_dataset
from preshuffle.errors import DataError
from preshuffle.kernel.frames import crc32c
from preshuffle.storage import storage_of

T = TypeVar("T")

_RESTORE = "Restore the file, or build the dataset again. `preshuffle verify` checks all its files."


class Snapshot:
    """Makes sure that all that is read comes from the dataset that was opened.

    A commit deletes the manifest before it touches another file. So whatever was read while the
    manifest stood unchanged belongs to it.
    """

    def __init__(self, output: str) -> None:
        self.stored = open_dataset(output)
        self.storage = storage_of(output)
        self.root = self.storage.absolute(output)
        self._stamp: str | None = None

    @cached_property
    def class_names(self) -> pa.Array:
        """The name of each class, by its index."""
        (file,) = (file for file in self.stored.manifest.files if file.name == filenames.CLASSES)
        table = pq.ParquetFile(pa.BufferReader(self.read(file))).read(use_threads=False)
        return table["name"].combine_chunks()

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Vouches for the reads in its block. An overwrite explains any error among them, too."""
        try:
            yield
        except Exception:
            self._refresh()
            raise
        self._refresh()

    def use(self, file: FileInfo, action: Callable[[str], T]) -> T:
        """Acts on a file's path, and follows the file if a commit has moved it into place."""
        while True:
            path = self.stored.path(file.name)
            try:
                return action(path)
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
                if not self._refresh() and path == self.stored.path(file.name):
                    raise DataError(f"{path} is missing.\n{_RESTORE}") from None

    def read(self, file: FileInfo) -> bytes:
        """All of a small file, checked against its checksum."""
        with self.unchanged():
            data = self.use(file, self.storage.read)
            if f"{crc32c(data):08x}" != file.crc32c:
                raise self.damaged(file, "it does not match its checksum")
        return data

    def check_size(self, file: FileInfo) -> None:
        def size_of(path: str) -> int:
            if (found := self.storage.stat(path)) is None:
                raise FileNotFoundError(path)
            return found.size

        if (size := self.use(file, size_of)) != file.size:
            raise self.damaged(file, f"it has {size:,} bytes, and should have {file.size:,}")

    def damaged(self, file: FileInfo, problem: str) -> DataError:
        return DataError(f"{self.stored.path(file.name)} is damaged: {problem}.\n{_RESTORE}")

    def _refresh(self) -> bool:
        """Whether the manifest had to be read again. Raises if it is another dataset's now."""
        found = self.storage.stat(self.stored.path(filenames.MANIFEST))
        if found and found.stamp == self._stamp:
            return False
        current = open_dataset(self.root)
        if current.manifest != self.stored.manifest:
            raise DataError(
                f"The dataset in {self.root} was overwritten after it was loaded.\n"
                "Load it again, or build new versions in another folder."
            )
        if current.folder == self.stored.folder:
            self._stamp = found.stamp if found else None
        else:
            self.stored, self._stamp = current, None
        return True
