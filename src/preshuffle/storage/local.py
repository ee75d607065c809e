"""Files on a local disk."""

import contextlib
import errno
import fcntl
import glob
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from typing import BinaryIO

from preshuffle.errors import DataError, UsageError
from preshuffle.storage.base import FileStat, Storage, join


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
        # The spare is in the original's folder, so a kill leaves no litter in the copy's.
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
