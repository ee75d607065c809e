"""The file operations that preshuffle needs, wherever the files are."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple, TypeVar

from preshuffle.errors import PreshuffleError

T = TypeVar("T")
R = TypeVar("R")


class LockHeld(Exception):
    """Another process that is alive has the lock."""


class Denied(PreshuffleError):
    """The store refuses a request for lack of rights."""


class FileStat(NamedTuple):
    path: str
    size: int
    stamp: str  # Changes whenever the content does.


class Section(NamedTuple):
    """Some of the files under a folder, which one worker lists."""

    folder: str
    prefix: str = ""  # How their names in the folder begin.
    after: str = ""  # In a bucket, the key of the file before them, and that of the last one.
    last: str = ""


class Storage(ABC):
    """Paths are strings with `/` between their parts."""

    local: bool

    @abstractmethod
    def absolute(self, path: str) -> str:
        """The path in its absolute form, without a trailing slash."""

    @abstractmethod
    def stat(self, path: str) -> FileStat | None:
        """Describes a file, or gives None for a folder or for nothing at all."""

    @abstractmethod
    def children(self, folder: str) -> list[str]:
        """The sorted names in a folder. A folder that does not exist has none."""

    @abstractmethod
    def walk(self, folder: str, skip: Callable[[str], bool]) -> Iterator[FileStat]:
        """Every file under a folder, without the files and folders whose name is skipped."""

    @abstractmethod
    def glob(self, pattern: str) -> list[str]:
        """The files and folders that match."""

    @abstractmethod
    def open(self, path: str) -> BinaryIO:
        """Opens a file for reading and seeking."""

    @abstractmethod
    def create(self, path: str) -> contextlib.AbstractContextManager[BinaryIO]:
        """Writes a file that appears whole, when the block ends without an error, or not at all."""

    @abstractmethod
    def link(self, path: str, copy: str) -> None:
        """Hard-links or copies a file. A file that is at `copy` is replaced atomically."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Deletes a file if it exists."""

    @abstractmethod
    def delete_tree(self, folder: str) -> None:
        """Deletes a folder and all that it holds, if it exists."""

    @abstractmethod
    def prune(self, folder: str) -> None:
        """Deletes a folder if it is empty."""

    @abstractmethod
    def lock(self, path: str, *, wait: bool = False) -> contextlib.AbstractContextManager[None]:
        """Holds a lock file. If a live process has it, this waits or raises `LockHeld`."""

    @abstractmethod
    def sync(self, paths: Iterable[str]) -> None:
        """Makes files, and the lists of names in folders, survive a loss of power."""

    def is_folder(self, path: str) -> bool:
        """In a store, a folder exists if something is in it."""
        return bool(self.children(path))

    def divide(self, folder: str, prefix: str = "") -> Iterator[FileStat | Section]:
        """Some of the files under a folder, and the sections that hold the others.

        Only names that start with the prefix count. Two sections may share a file.
        """
        files = self.files_in(Section(folder))
        return (file for file in files if file.path.startswith(join(folder, prefix)))

    def files_in(self, section: Section) -> Iterator[FileStat]:
        return self.walk(section.folder, lambda _: False)

    def delete_all(self, paths: Sequence[str]) -> None:
        """Deletes files of one bucket, or of one disk, in as few requests as it can."""
        self.each(self.delete, paths)

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def read_range(self, path: str, offset: int, size: int) -> bytes:
        """Reads `size` bytes in one request, or fewer if the file ends before them."""
        with self.open(path) as file:
            file.seek(offset)
            return file.read(size)

    def write(self, path: str, data: bytes) -> None:
        with self.create(path) as file:
            file.write(data)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Does a small file operation for each item. A remote store does many at once."""
        return [work(item) for item in items]


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])
