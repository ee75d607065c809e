"""Files on a local disk."""

import contextlib
import errno
import fcntl
import functools
import glob
import os
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from preshuffle.errors import DataError
from preshuffle.storage.base import FileStat, LockHeld, Storage, join

_MOUNTS = Path("/proc/self/mountinfo")
_SYNCS_AT_ONCE = 8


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
        # On FUSE, a file has another inode number on each host, and after each mounting.
        inode = 0 if _is_fuse(info.st_dev) else info.st_ino
        return FileStat(path, info.st_size, f"{inode}:{info.st_mtime_ns}:{info.st_ctime_ns}")

    def children(self, folder: str) -> list[str]:
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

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

    def read(self, path: str) -> bytes:
        # A buffer would double the cost of a tiny file.
        with open(path, "rb", buffering=0) as file:
            return file.read()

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
        # The spare is in the original's folder, so a kill leaves no litter in the copy's.
        spare = join(os.path.dirname(path), f".{uuid.uuid4().hex}.partial")
        try:
            try:
                os.link(path, spare)
            except OSError:  # Some file systems have no hard links.
                shutil.copyfile(path, spare)
                self.sync([spare])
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
    def lock(self, path: str, *, wait: bool = False) -> Iterator[None]:
        # The kernel frees the lock when the process dies. It is on a file that is open for
        # writing, because NFS shows no other lock to other hosts.
        while True:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with contextlib.ExitStack() as stack:
                try:
                    file = stack.enter_context(open(path, "ab"))
                    _flock(file, wait)
                    is_current = os.path.samestat(os.fstat(file.fileno()), os.stat(path))
                except FileNotFoundError:
                    is_current = False
                if is_current:  # Otherwise the last holder has deleted the file meanwhile.
                    stack.callback(self.delete, path)
                    yield
                    return

    def sync(self, paths: Iterable[str]) -> None:
        # The file system serves the syncs that wait at one moment with one write to its journal.
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
            list(pool.map(_fsync, paths))


def start_writeback(descriptor: int, offset: int) -> None:
    """Has Linux start writing a file to the disk from `offset` on, and does not wait for it."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, offset, 0, os.POSIX_FADV_DONTNEED)


def _fsync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot sync.
            raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)


def _flock(file: BinaryIO, wait: bool) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:  # Any other error: this file system has no such locks.
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise LockHeld from None


@functools.cache
def _is_fuse(device: int) -> bool:
    mount = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - fuse".encode()
    return _MOUNTS.exists() and bool(re.search(mount, _MOUNTS.read_bytes(), re.MULTILINE))
