"""Any other store that fsspec has a driver for, such as `hdfs://` or `az://`."""

import contextlib
import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, cast

import fsspec
from fsspec.registry import known_implementations

from preshuffle.errors import PreshuffleError, UsageError, suggestion
from preshuffle.kernel.frames import crc32c
from preshuffle.storage import FileStat, join
from preshuffle.storage.base import Denied
from preshuffle.storage.remote import Info, RemoteStorage, names_in
from preshuffle.storage.streams import PART, Upload


class GenericStorage(RemoteStorage):
    """Relies only on the calls that every driver has. The driver finds its own settings."""

    stamp_fields = ("etag", "ETag", "mtime", "modificationTime", "last_modified", "modify")

    def absolute(self, path: str) -> str:
        _driver_class(path)
        return super().absolute(path)

    def read_range(self, path: str, offset: int, size: int) -> bytes:
        # Not `cat_file`, which in the driver for HDFS fails on a range that starts at 0.
        with self._asking(path) as (driver, name), driver.open(name, cache_type="none") as file:
            file.seek(offset)
            return bytes(file.read(size))

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        if _driver_class(path).mv is fsspec.AbstractFileSystem.mv:
            # A driver that cannot rename is an object store's, which shows only whole files.
            with self._upload(path) as file:
                yield file
            return
        partial = join(posixpath.dirname(path), f".{uuid.uuid4().hex}.partial")
        with self._asking(path) as (driver, name):
            driver.makedirs(posixpath.dirname(name), exist_ok=True)
        try:
            with super().create(partial) as file:
                yield file
            with self._asking(path) as (driver, name), self._asking(partial) as (_, source):
                with contextlib.suppress(OSError):
                    driver.mv(source, name)
                if driver.exists(source):  # Some stores do not rename onto a file that exists.
                    self.delete(path)
                    driver.mv(source, name)
        except BaseException:
            with contextlib.suppress(PreshuffleError):
                self.delete(partial)
            raise

    def write(self, path: str, data: bytes) -> None:
        with self.create(path) as file:
            file.write(data)

    def link(self, path: str, copy: str) -> None:
        # Not `cp_file`: some drivers have none, and Azure's returns before the copy is done.
        with self.open(path) as source, self.create(copy) as target:
            shutil.copyfileobj(source, target, PART)

    def delete(self, path: str) -> None:
        if self.stat(path):  # The drivers differ in what they raise for a missing file.
            super().delete(path)

    def delete_tree(self, folder: str) -> None:
        super().delete_tree(folder)
        for name in self.children(folder):
            self.delete_tree(join(folder, name))
        self.prune(folder)

    def prune(self, folder: str) -> None:
        if not self.children(folder):  # The `rmdir` of HDFS would delete a full folder too.
            # Another build may fill it at any time, and each driver has its own error for that.
            with self._asking(folder) as (driver, name), contextlib.suppress(Exception):
                driver.rmdir(name)
                if driver.info(name)["type"] == "directory":  # The `rmdir` of Azure does nothing.
                    driver.rm_file(name)

    @contextlib.contextmanager
    def _upload(self, path: str) -> Iterator[BinaryIO]:
        """In Azure, an upload that ends discards the blocks of any other to the same name.

        Two attempts at one file write the same bytes, so the one that fails may have its wish.
        """
        sent = None
        try:
            with super().create(path) as file:
                upload = cast(Upload, file)
                upload.crc = 0
                yield file
                sent = upload.tell(), upload.crc
        except PreshuffleError:
            if sent is None or sent != self._size_and_crc(path):
                raise

    def _size_and_crc(self, path: str) -> tuple[int, int] | None:
        if (found := self.stat(path)) is None:
            return None
        crc = 0
        for start in range(0, found.size, PART):  # Not `open`, which a third attempt would break.
            crc = crc32c(self.read_range(path, start, PART), crc)
        return found.size, crc

    def _driver(self, path: str) -> Any:
        # fsspec keeps one driver for each process if it is asynchronous, else for each thread.
        shared = _driver_class(path).async_impl
        try:
            driver, _ = fsspec.url_to_fs(path, **({"use_listings_cache": False} if shared else {}))
        except Exception as error:
            raise PreshuffleError(
                f"The driver for {path} cannot start: {' '.join(str(error).split()).rstrip('.')}.\n"
                "Check its settings. docs/storage.md says where they go."
            ) from error
        driver.dircache.clear()
        return driver

    def _files(self, folder: str, prefix: str = "") -> Iterable[FileStat]:
        with contextlib.suppress(FileNotFoundError), self._asking(folder) as (driver, name):
            inside = names_in(name, self._find(driver, name, prefix))
            return [file for n, info in inside if (file := self._stat(join(folder, n), info))]
        return []

    def _find(self, driver: Any, folder: str, prefix: str) -> Iterable[Info]:
        # Not the driver's `find`, which passes over a folder that it fails to list.
        for info in driver.ls(folder, detail=True):
            name = info["name"].rstrip("/")
            if name.startswith(join(folder, prefix)):
                if info["type"] not in ("file", "directory"):  # A link.
                    info = driver.info(name) | {"name": name}
                yield from self._find(driver, name, "") if info["type"] == "directory" else [info]

    def _download(self, driver: Any, path: str) -> tuple[int, Callable[[int, int], bytes]]:
        if (opened := self.stat(path)) is None:
            raise FileNotFoundError(path)

        def read(start: int, stop: int) -> bytes:
            data = self.read_range(path, start, stop - start)
            if self.stat(path) != opened:
                raise FileNotFoundError(path)
            return data

        return opened.size, read

    def _write_if(self, path: str, data: bytes, stamp: str | None) -> None:
        # fsspec has no conditional write, so two that come at the same moment may both pass.
        found = self.stat(path)
        if (found.stamp if found else None) == stamp:
            try:
                self.write(path, data)
            except PreshuffleError:
                if self.stat(path) == found:  # Otherwise it has lost to the other write.
                    raise

    def _explain(self, error: Exception, driver: Any, path: str) -> Exception:
        if isinstance(error, PermissionError) or getattr(error, "status_code", 0) in (401, 403):
            return Denied(f"Access to {path} is denied.\nUse credentials that have rights there.")
        return FileNotFoundError() if isinstance(error, NotADirectoryError) else error


def _driver_class(path: str) -> Any:
    scheme = path.partition("://")[0]
    if scheme == "file":
        raise UsageError(f"{path} is not an absolute path.\nWrite it as file:///PATH.")
    try:
        return fsspec.get_filesystem_class(scheme)
    except ValueError:
        raise UsageError(
            f"{path} is not a local path, and fsspec knows no driver for {scheme}://.\n"
            f"{suggestion(scheme, known_implementations)}Correct it, or install such a driver."
        ) from None
    except ImportError as error:
        package = (getattr(error.__cause__, "name", None) or scheme).partition(".")[0]
        raise UsageError(
            f"{path} needs the driver for {scheme}://, and {package} is not installed.\n"
            f"{str(error).rstrip('.')}."
        ) from None
