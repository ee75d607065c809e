"""Folders, globs and seekable files on top of a flat store of objects."""

import contextlib
import errno
import fnmatch
import io
import os
import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, ClassVar, TypeVar

from preshuffle.errors import DataError, PreshuffleError, UsageError
from preshuffle.storage.base import FileStat, Storage, join
from preshuffle.storage.streams import Download

T = TypeVar("T")
R = TypeVar("R")

REQUESTS_AT_ONCE = 32

_CLIENTS: dict[tuple[object, ...], Any] = {}


class PastTheEnd(Exception):
    """A range starts after the last byte of an object."""


class ObjectStorage(Storage):
    """Holds no state, so it may be pickled, shared among threads, and used after a fork."""

    local = False
    scheme: ClassVar[str]
    settings: ClassVar[tuple[str, ...]]  # How the names of the client's variables start.

    @abstractmethod
    def _connect(self) -> Any:
        """Makes a client, without any request."""

    @abstractmethod
    def _head(self, path: str) -> FileStat:
        """Describes an object."""

    @abstractmethod
    def _list(self, prefix: str, *, deep: bool) -> Iterator[FileStat]:
        """The objects whose path starts so. Unless deep, each folder is one entry ending in `/`."""

    @abstractmethod
    def _get(self, path: str, start: int, stop: int, stamp: str | None = None) -> bytes:
        """Some bytes of an object, which counts as missing unless it still has the stamp."""

    @property
    def _client(self) -> Any:
        # A forked process must not share connections, and corrected settings must take effect.
        given = [(name, os.environ[name]) for name in os.environ if name.startswith(self.settings)]
        key = (self.scheme, os.getpid(), *sorted(given))
        if key not in _CLIENTS:
            with _CLIENTS.setdefault((os.getpid(),), threading.Lock()):
                if key not in _CLIENTS:
                    _CLIENTS[key] = self._connect()
        return _CLIENTS[key]

    def absolute(self, path: str) -> str:
        bucket, key = split(path)
        if not re.fullmatch(r"[\w.-]+", bucket):
            raise UsageError(
                f"{path} names no bucket.\n"
                f"Write it as {self.scheme}://BUCKET/PATH, with no wildcard in BUCKET."
            )
        return f"{self.scheme}://{bucket}/{key}".rstrip("/")

    def stat(self, path: str) -> FileStat | None:
        try:
            return self._head(path) if split(path)[1] and not path.endswith("/") else None
        except FileNotFoundError:
            return None

    def children(self, folder: str) -> list[str]:
        prefix = join(folder, "")
        names = {f.path.removeprefix(prefix).rstrip("/") for f in self._list(prefix, deep=False)}
        return sorted(names - {""})

    def walk(self, folder: str, skip: Callable[[str], bool]) -> Iterator[FileStat]:
        prefix = join(folder, "")
        for file in self._list(prefix, deep=True):
            names = file.path.removeprefix(prefix).split("/")
            # Consoles and some tools mark a folder with an empty object whose name ends in `/`.
            if names[-1] and not any(map(skip, names)):
                yield file

    def glob(self, pattern: str) -> list[str]:
        literal = re.split(r"[*?\[]", pattern)[0]
        folder = literal.rpartition("/")[0] if split(literal)[1] else literal.rstrip("/")
        wanted = pattern.removeprefix(folder).strip("/").split("/")
        deep = len(wanted) > 1 or wanted == ["**"]
        found = set()
        for file in self._list(max(literal, join(folder, ""), key=len), deep=deep):
            names = file.path.removeprefix(join(folder, "")).rstrip("/").split("/")
            above = (names[: depth + 1] for depth in range(len(names)))
            found |= {join(folder, *some) for some in above if some[-1] and _fits(some, wanted)}
        return sorted(found)

    def open(self, path: str) -> BinaryIO:
        return io.BufferedReader(Download(self._head(path), self._get))

    def read_range(self, path: str, offset: int, size: int) -> bytes:
        try:
            return self._get(path, offset, offset + size) if size else b""
        except PastTheEnd:
            return b""

    def prune(self, folder: str) -> None:
        """A folder is gone as soon as it is empty."""

    def lock(self, folder: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(work, items))


def split(path: str) -> tuple[str, str]:
    """A path's bucket and key."""
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, key


def _fits(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Matches as `glob` does on a disk: `**` is any folders, and no wildcard is a leading dot."""
    if not names or not patterns:
        return not names and not patterns
    hidden = names[0].startswith(".") and not patterns[0].startswith(".")
    if patterns[0] == "**":
        deeper = not hidden and (len(names) == len(patterns) == 1 or _fits(names[1:], patterns))
        return deeper or _fits(names, patterns[1:])
    same = not hidden and fnmatch.fnmatchcase(names[0], patterns[0])
    return same and _fits(names[1:], patterns[1:])


def missing(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such object, or it has just been replaced", path)


def no_bucket(path: str) -> DataError:
    return DataError(
        f"There is no bucket {split(path)[0]!r}, which {path} names.\nCheck its name, or create it."
    )


def failed(path: str, answer: object) -> PreshuffleError:
    return PreshuffleError(
        f"A request for {path} failed: {' '.join(str(answer).split())[:300].rstrip('.')}.\n"
        "Check the state of the store, then run the command again."
    )
