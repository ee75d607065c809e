"""Files in a remote store, through the store's fsspec driver."""

import contextlib
import errno
import io
import os
import re
import socket
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, ClassVar, TypeVar, cast

from preshuffle.errors import PreshuffleError
from preshuffle.storage.base import FileStat, LockHeld, Section, Storage, join
from preshuffle.storage.globs import Glob
from preshuffle.storage.lease import LAPSE_SECONDS, Lease, renewing
from preshuffle.storage.streams import PART, Download, Upload

T = TypeVar("T")
R = TypeVar("R")
Info = dict[str, Any]  # How fsspec describes a file or a folder.

REQUESTS_AT_ONCE = 32
LOCK_SECONDS = LAPSE_SECONDS  # The longest wait for the lock of a process that has died.

_LOCK_ATTEMPTS = 20


class RemoteStorage(Storage):
    """Holds no state, so it may be pickled, shared among threads, and used after a fork."""

    local = False
    stamp_fields: ClassVar[tuple[str, ...]]  # The fields of an `Info` that follow the content.

    @abstractmethod
    def _driver(self, path: str) -> Any:
        """The fsspec driver for a path."""

    @abstractmethod
    def _files(self, folder: str, prefix: str = "") -> Iterable[FileStat]:
        """The files at any depth under a folder, whose names there start with the prefix."""

    @abstractmethod
    def _download(self, driver: Any, path: str) -> tuple[int, Callable[[int, int], bytes]]:
        """A file's size, and a function that reads from start to stop in its present version."""

    @abstractmethod
    def _write_if(self, path: str, data: bytes, stamp: str | None) -> None:
        """Writes a file only if it has this stamp, or for None, only if it does not exist."""

    @abstractmethod
    def _explain(self, error: Exception, driver: Any, path: str) -> Exception:
        """Turns the driver's own errors into built-in ones, or into ours."""

    def absolute(self, path: str) -> str:
        return path.rstrip("/")

    def stat(self, path: str) -> FileStat | None:
        if split(path)[1] and not path.endswith("/"):
            with contextlib.suppress(FileNotFoundError), self._asking(path) as (driver, name):
                return self._stat(path, driver.info(name))
        return None

    def children(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._asking(folder) as (driver, name):
            inside = names_in(name, driver.ls(name, detail=True))
            return sorted({child.rstrip("/") for child, _ in inside})
        return []

    def divide(self, folder: str, prefix: str = "") -> Iterator[FileStat | Section]:
        with contextlib.suppress(FileNotFoundError), self._asking(folder) as (driver, name):
            for child, info in names_in(name, driver.ls(name, detail=True)):
                if child.startswith(prefix):
                    path = join(folder, child)
                    yield self._stat(path, info) or Section(path.rstrip("/"))

    def walk(self, folder: str, skip: Callable[[str], bool]) -> Iterator[FileStat]:
        for file in self._files(folder):
            if not any(map(skip, file.path.removeprefix(join(folder, "")).split("/"))):
                yield file

    def glob(self, pattern: str) -> list[str]:
        # Not the driver's own glob, which passes over a folder that it fails to list.
        glob = Glob(pattern)
        files = self._files(glob.folder, glob.prefix)
        return sorted({match for file in files for match in glob.matches(file.path)})

    def open(self, path: str) -> BinaryIO:
        with self._asking(path) as (driver, _):
            size, read = self._download(driver, path)
        return io.BufferedReader(Download(path, size, self._asking(path)(read)))

    def read(self, path: str) -> bytes:
        with self._asking(path) as (driver, name):
            return bytes(driver.cat_file(name))

    def read_range(self, path: str, offset: int, size: int) -> bytes:
        with contextlib.suppress(EOFError), self._asking(path) as (driver, name):
            return bytes(driver.cat_file(name, start=offset, end=offset + size)) if size else b""
        return b""

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        with self._asking(path) as (driver, name):
            file = driver.open(name, "wb", block_size=PART)
        try:
            write = self._asking(path)(file.write)
            yield cast(BinaryIO, Upload(path, file, write, self._needs_equal_parts(driver)))
            self._asking(path)(file.close)()
        except BaseException:
            with contextlib.suppress(Exception):
                file.discard()  # Uploaded parts are invisible, but are charged for.
            with contextlib.suppress(AttributeError):
                file.closed = True  # Or else the garbage collector would close it, and publish it.
            raise

    def write(self, path: str, data: bytes) -> None:
        with self._asking(path) as (driver, name):
            driver.pipe_file(name, data)

    def link(self, path: str, copy: str) -> None:
        with self._asking(path) as (driver, name):
            driver.cp_file(name, copy)

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._asking(path) as (driver, name):
            driver.rm_file(name)

    def delete_tree(self, folder: str) -> None:
        # Not the driver's `rm`, which takes a path for a pattern, and may ignore refusals.
        self.delete_all([file.path for file in self._files(folder)])

    def prune(self, folder: str) -> None:
        """In an object store, a folder is gone as soon as it is empty."""

    @contextlib.contextmanager
    def lock(self, path: str, *, wait: bool = False) -> Iterator[None]:
        lease, holder = Lease(self, path), f"{socket.gethostname()} {os.getpid()} {uuid.uuid4()}"

        def is_ours() -> bool:
            return (found := lease.read()) is not None and found[1] == holder

        def renew() -> None:
            if (found := self.stat(path)) and is_ours():
                self._write_if(path, lease.content(holder), found.stamp)

        for _ in range(_LOCK_ATTEMPTS):
            while (found := self.stat(path)) and lease.is_alive(LOCK_SECONDS):
                if not wait:
                    raise LockHeld
            self._write_if(path, lease.content(holder), found.stamp if found else None)
            # Only the file tells who won: a write whose answer is lost is repeated, and then fails.
            if is_ours():
                break
        else:
            raise PreshuffleError(
                f"The store refuses every conditional write to {path}.\n"
                "If no other build is running, delete that file, and run the command again."
            )
        try:
            with renewing(renew):
                yield
        finally:
            with contextlib.suppress(PreshuffleError):  # A lock that stays behind soon lapses.
                if is_ours():
                    self.delete(path)

    def sync(self, paths: Iterable[str]) -> None:
        """A store has made a file durable by the time that it confirms the write."""

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(work, items))

    def _needs_equal_parts(self, driver: Any) -> bool:
        return False

    def _stat(self, path: str, info: Info) -> FileStat | None:
        # Consoles and some tools mark a folder with an empty object whose name ends in `/`.
        if info["type"] != "file" or path.endswith("/"):
            return None
        stamp = " ".join(str(info[field]) for field in self.stamp_fields if field in info)
        return FileStat(path, info["size"], stamp)

    @contextlib.contextmanager
    def _asking(self, path: str) -> Iterator[tuple[Any, str]]:
        """Gives the driver and its spelling of the path, and explains the errors of the block."""
        driver = self._driver(path)
        # Some drivers would take what follows `?` or `#` for a part of the URL, and drop it.
        start = re.split(r"(?=[?#])", path)[0]
        name = driver._strip_protocol(start + "-")[:-1] + path.removeprefix(start)
        with self._explained(driver, path):
            yield driver, name

    @contextlib.contextmanager
    def _explained(self, driver: Any, path: str) -> Iterator[None]:
        try:
            yield
        except PreshuffleError:
            raise
        except Exception as error:
            explained = self._explain(error, driver, path)
            if isinstance(explained, FileNotFoundError):
                problem = "No such object, or it has just been replaced"
                raise FileNotFoundError(errno.ENOENT, problem, path) from None
            if isinstance(explained, PreshuffleError | EOFError):
                raise explained from None
            answer = " ".join((str(error) or repr(error)).split())[:300].rstrip(".")
            raise PreshuffleError(
                f"A request for {path} failed: {answer}.\n"
                "Check the state of the store, then run the command again."
            ) from error


def split(path: str) -> tuple[str, str]:
    """A path's bucket and key."""
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, key


def names_in(folder: str, infos: Iterable[Info]) -> Iterator[tuple[str, Info]]:
    """Names what was listed from the folder down, and leaves out the folder itself."""
    above = join(folder, "")
    for info in infos:
        if info["name"].startswith(above) and (name := info["name"].removeprefix(above)):
            yield name, info
