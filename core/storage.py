"""The file operations that preshuffle needs, wherever the files are."""

import contextlib
import errno
import fcntl
import glob
import importlib
import os
import re
import shutil
import stat
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple, TypeVar

from preshuffle.errors import DataError, UsageError

T = TypeVar("T")
R = TypeVar("R")

# For each scheme: its module, its class, and the extra that brings its client.
_STORES = {
    "gs": ("preshuffle.stores.gcs", "GCSStorage", "gcp"),
    "s3": ("preshuffle.stores.s3", "S3Storage", "aws"),
}
_URL = re.compile(r"([A-Za-z][\w+.-]*)://")


class FileStat(NamedTuple):
    path: str
    size: int
    stamp: str  # Changes whenever the content does.


class Storage(ABC):
    """Paths are strings with `/` between their parts."""

    local: bool

    @abstractmethod
    def absolute(self, path: str) -> str:
        """One spelling for all the ways of writing a path."""

    @abstractmethod
    def stat(self, path: str) -> FileStat | None:
        """Describes a file, or gives None for a folder or for nothing at all."""

    @abstractmethod
    def children(self, folder: str) -> list[str]:
        """The names in a folder, which has none if it does not exist."""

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
        """Gives a file's content a second name, replacing at one stroke what had that name."""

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
    def lock(self, folder: str) -> contextlib.AbstractContextManager[None]:
        """Keeps other builds out of a folder, where the storage can."""

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def read_range(self, path: str, offset: int, size: int) -> bytes:
        """Reads no more than these bytes, in one request, and fewer at the end of the file."""
        with self.open(path) as file:
            file.seek(offset)
            return file.read(size)

    def write(self, path: str, data: bytes) -> None:
        with self.create(path) as file:
            file.write(data)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Does a small file operation for each item: many at once, where each is a request."""
        return [work(item) for item in items]


class LocalStorage(Storage):
    local = True

    def absolute(self, path: str) -> str:
        return os.path.abspath(os.path.expanduser(path.removeprefix("file://")))

    def stat(self, path: str) -> FileStat | None:
        try:
            info = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISDIR(info.st_mode):
            return None
        if not stat.S_ISREG(info.st_mode):
            raise DataError(f"{path} is a pipe or a device.\nSave its content in a file first.")
        return FileStat(path, info.st_size, f"{info.st_ino}:{info.st_mtime_ns}:{info.st_ctime_ns}")

    def children(self, folder: str) -> list[str]:
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []

    def walk(self, folder: str, skip: Callable[[str], bool]) -> Iterator[FileStat]:
        return self._walk(folder, skip, above=frozenset())

    def _walk(
        self, folder: str, skip: Callable[[str], bool], above: frozenset[str]
    ) -> Iterator[FileStat]:
        if (real := os.path.realpath(folder)) in above:
            return
        for path in (join(folder, name) for name in self.children(folder) if not skip(name)):
            if found := self.stat(path):
                yield found
            elif os.path.isdir(path):
                yield from self._walk(path, skip, above | {real})
            else:
                raise DataError(f"{path} is a link to nothing.\nRestore its target, or remove it.")

    def glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, recursive=True)

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        partial = join(os.path.dirname(path), f".{uuid.uuid4().hex}.partial")
        try:
            with open(partial, "wb") as file:
                yield file
            os.replace(partial, path)
        except OSError as error:
            error.filename = error.filename or path
            raise
        finally:
            self.delete(partial)

    def link(self, path: str, copy: str) -> None:
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        # Beside the original, so that a kill leaves nothing beside the copy.
        spare = join(os.path.dirname(path), f".{uuid.uuid4().hex}.partial")
        try:
            try:
                os.link(path, spare)
            except OSError:  # Some file systems have no hard links.
                shutil.copyfile(path, spare)
            os.replace(spare, copy)
        finally:
            self.delete(spare)

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)

    def delete_tree(self, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(folder)

    def prune(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(folder)

    @contextlib.contextmanager
    def lock(self, folder: str) -> Iterator[None]:
        # The kernel drops this lock when the process dies, so it is never left behind.
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:  # Any other error: this file system has no such locks.
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise UsageError(
                        f"Another build is writing to {folder}.\n"
                        "Wait for it to end, or choose another --output."
                    ) from None
            yield
        finally:
            os.close(descriptor)


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def storage_of(path: str) -> Storage:
    """The storage that a path lies in. A store's client is imported only when it is needed."""
    url = _URL.match(path)
    if not url or path.startswith("file:///"):
        return LocalStorage()
    if url[1] not in _STORES:
        raise UsageError(
            f"{path} is neither a local path nor in gs:// or s3://.\n"
            "Write it as one of those, or mount its file system and give the local path."
        )
    module, name, extra = _STORES[url[1]]
    try:
        storage: Storage = getattr(importlib.import_module(module), name)()
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{path} needs the client for {url[0]}, and {error.name} is not installed.\n"
            f"Run: pip install 'preshuffle[{extra}]'"
        ) from None
    return storage
