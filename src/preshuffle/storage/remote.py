"""Files in a remote store, through the store's fsspec driver."""

import contextlib
import errno
import io
import os
import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, ClassVar, TypeVar, cast

from fsspec.utils import glob_translate

from preshuffle.errors import DataError, PreshuffleError, UsageError
from preshuffle.storage.base import FileStat, Storage, join
from preshuffle.storage.streams import PART, Download, Upload

T = TypeVar("T")
R = TypeVar("R")
Info = dict[str, Any]  # How fsspec describes a file or a folder.

REQUESTS_AT_ONCE = 32
FIRST_ANSWER_SECONDS = 6.0

# Other processes change the store, so no listing may be cached. `_driver` caches the instances.
UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}

_DRIVERS: dict[tuple[object, ...], Any] = {}
_KNOWN_BUCKETS: set[tuple[object, ...]] = set()


class RemoteStorage(Storage):
    """Holds no state, so it may be pickled, shared among threads, and used after a fork."""

    local = False
    settings: ClassVar[tuple[str, ...]]  # Prefixes of the environment variables of the driver.
    stamp_field: ClassVar[str]  # The field of an `Info` that changes with the content.

    @abstractmethod
    def _connect(self) -> Any:
        """Makes the fsspec driver."""

    @abstractmethod
    def _ask_for_bucket(self, driver: Any, path: str, timeout: float | None) -> None:
        """Makes one small request, which raises FileNotFoundError only if there is no bucket."""

    @abstractmethod
    def _find(self, driver: Any, folder: str, prefix: str) -> Iterable[Info]:
        """Everything at any depth under a folder, whose name there starts with the prefix."""

    @abstractmethod
    def _download(self, driver: Any, path: str) -> tuple[int, Callable[[int, int], bytes]]:
        """A file's size, and a function that reads from start to stop in its present version."""

    @abstractmethod
    def _explain(self, error: Exception, driver: Any, path: str) -> Exception:
        """Turns the driver's own errors into built-in ones, or into ours."""

    def absolute(self, path: str) -> str:
        if not re.fullmatch(r"[\w.-]+", split(path)[0]):
            raise UsageError(
                f"{path} names no bucket.\n"
                f"Write it as {path.partition('://')[0]}://BUCKET/PATH, with no wildcard in BUCKET."
            )
        return path.rstrip("/")

    def stat(self, path: str) -> FileStat | None:
        if split(path)[1] and not path.endswith("/"):
            with contextlib.suppress(FileNotFoundError), self._asking(path) as driver:
                if (info := driver.info(path))["type"] == "file":
                    return FileStat(path, info["size"], str(info[self.stamp_field]))
        return None

    def children(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._asking(folder) as driver:
            inside = _names_in(driver, folder, driver.ls(folder, detail=True))
            return sorted({name.rstrip("/") for name, _ in inside})
        return []

    def walk(self, folder: str, skip: Callable[[str], bool]) -> Iterator[FileStat]:
        for name, info in self._files(folder):
            if not any(map(skip, name.split("/"))):
                yield FileStat(join(folder, name), info["size"], str(info[self.stamp_field]))

    def glob(self, pattern: str) -> list[str]:
        # Not the driver's own glob, which passes over a folder that it fails to list.
        literal = re.split(r"[*?\[]", pattern)[0]
        folder, _, prefix = (literal if split(literal)[1] else join(literal, "")).rpartition("/")
        wanted = "/" + re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", pattern[len(folder) + 1 :])
        fits, found = re.compile(glob_translate(wanted.rstrip("/"))).match, set()
        for name, _ in self._files(folder, prefix):
            name = f"/{name}"
            while name:
                # As on a disk, a wildcard does not match the dot of a hidden name.
                if fits(name) and name.count("/.") <= wanted.count("/."):
                    found.add(folder + name)
                name = name.rpartition("/")[0]
        return sorted(found)

    def open(self, path: str) -> BinaryIO:
        with self._asking(path) as driver:
            size, read = self._download(driver, path)
        return io.BufferedReader(Download(path, size, self._asking(path)(read)))

    def read(self, path: str) -> bytes:
        with self._asking(path) as driver:
            return bytes(driver.cat_file(path))

    def read_range(self, path: str, offset: int, size: int) -> bytes:
        with contextlib.suppress(EOFError), self._asking(path) as driver:
            return bytes(driver.cat_file(path, start=offset, end=offset + size)) if size else b""
        return b""

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        with self._asking(path) as driver:
            file = driver.open(path, "wb", block_size=PART)
        try:
            yield cast(BinaryIO, Upload(file, self._asking(path)(file.write)))
            self._asking(path)(file.close)()
        except BaseException:
            with contextlib.suppress(Exception):
                file.discard()  # Uploaded parts are invisible, but are charged for.
            file.closed = True  # Or else the garbage collector would close it, and so publish it.
            raise

    def write(self, path: str, data: bytes) -> None:
        with self._asking(path) as driver:
            driver.pipe_file(path, data)

    def link(self, path: str, copy: str) -> None:
        with self._asking(path) as driver:
            driver.cp_file(path, copy)

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._asking(path) as driver:
            driver.rm_file(path)

    def delete_tree(self, folder: str) -> None:
        # Not the driver's `rm`, which takes a path for a pattern, and may ignore refusals.
        self.each(self.delete, [join(folder, name) for name, _ in self._files(folder)])

    def prune(self, folder: str) -> None:
        """In an object store, a folder is gone as soon as it is empty."""

    def lock(self, folder: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(work, items))

    def _files(self, folder: str, prefix: str = "") -> list[tuple[str, Info]]:
        with contextlib.suppress(FileNotFoundError), self._asking(folder) as driver:
            inside = _names_in(driver, folder, self._find(driver, folder, prefix))
            # Consoles and some tools mark a folder with an empty object whose name ends in `/`.
            return [(n, info) for n, info in inside if info["type"] == "file" and n[-1] != "/"]
        return []

    @contextlib.contextmanager
    def _asking(self, path: str) -> Iterator[Any]:
        """Gives the driver, and explains its errors. It also serves as a decorator."""
        given = sorted((k, os.environ[k]) for k in os.environ if k.startswith(self.settings))
        # A forked process must not share connections, and corrected settings must take effect.
        key, driver = (os.getpid(), type(self), *given), None
        try:
            with _DRIVERS.setdefault((os.getpid(),), threading.Lock()):
                driver = _DRIVERS[key] = _DRIVERS.get(key) or self._connect()
            if (bucket := (split(path)[0], *key[1:])) not in _KNOWN_BUCKETS:
                self._check_bucket(driver, path)
                _KNOWN_BUCKETS.add(bucket)
            yield driver
        except PreshuffleError:
            raise
        except Exception as error:
            explained = self._explain(error, driver, path)
            if isinstance(explained, NoCredentials):
                _DRIVERS.pop(key, None)  # The look-up may have failed by chance, so try it again.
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

    def _check_bucket(self, driver: Any, path: str) -> None:
        # When a program starts, a silent endpoint is more likely wrong than busy. Beam's workers
        # run on other threads, and wait as usual: one may start in the middle of an outage.
        is_start = threading.current_thread() is threading.main_thread()
        try:
            self._ask_for_bucket(driver, path, FIRST_ANSWER_SECONDS if is_start else None)
        except FileNotFoundError:
            raise DataError(
                f"There is no bucket {split(path)[0]!r}, which {path} names.\n"
                "Check its name, or create it."
            ) from None
        except Exception as error:  # Rights to one prefix of the bucket are enough.
            if not isinstance(self._explain(error, driver, path), Denied):
                raise


class Denied(PreshuffleError):
    """The store refuses a request for lack of rights."""


class NoCredentials(Denied):
    """The store refuses a request that was sent without credentials."""


def split(path: str) -> tuple[str, str]:
    """A path's bucket and key."""
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, key


def _names_in(driver: Any, folder: str, infos: Iterable[Info]) -> Iterator[tuple[str, Info]]:
    """Names what was listed from the folder down, and leaves out the folder itself."""
    above = join(driver._strip_protocol(folder), "")
    for info in infos:
        if info["name"].startswith(above) and (name := info["name"].removeprefix(above)):
            yield name, info
