"""What S3 and Cloud Storage share: buckets, and drivers that preshuffle sets up itself."""

import contextlib
import functools
import itertools
import os
import re
import threading
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from preshuffle.errors import DataError, UsageError
from preshuffle.storage.base import Denied, FileStat, Section, join
from preshuffle.storage.remote import Info, RemoteStorage, split
from preshuffle.storage.sections import find_bounds

FIRST_ANSWER_SECONDS = 6.0
PAGE = 1000  # The most names that one request may list or delete.
LISTED_ALONE = 10_000  # Finding sections takes longer than listing this many files.
SECTIONS = 100  # At least; up to ten times as many for numbered files.

# Other processes change the store, so no listing may be cached. `_driver` caches the instances.
UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}

_DRIVERS: dict[tuple[object, ...], Any] = {}
_KNOWN_BUCKETS: set[tuple[object, ...]] = set()


class BucketStorage(RemoteStorage):
    scheme: ClassVar[str]
    settings: ClassVar[tuple[str, ...]]  # Prefixes of the environment variables of the driver.

    @abstractmethod
    def _connect(self) -> Any:
        """Makes the fsspec driver."""

    @abstractmethod
    def _ask_for_bucket(self, driver: Any, bucket: str, timeout: float | None) -> None:
        """Makes one small request, which raises FileNotFoundError only if there is no bucket."""

    @abstractmethod
    def _page(
        self, driver: Any, prefix: str, after: str, size: int, token: str | None
    ) -> tuple[dict[str, Info], str | None]:
        """Objects whose paths start with the prefix, by their keys, and the next page's token."""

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
            return super().stat(path)
        except Denied:
            # With rights to `folder/*`, a store answers 403 and not 404 for the key `folder`.
            key, listed = split(path)[1], None
            with contextlib.suppress(Denied):
                listed = self._key_after(path)
            if listed == key:
                raise
            self.is_folder(path)  # This raises unless the rights cover the folder.
            return None

    def children(self, folder: str) -> list[str]:
        try:
            return super().children(folder)
        except Denied:  # Of an empty folder, a driver goes on to ask whether it is a file.
            if self.is_folder(folder):
                raise
            return []

    def is_folder(self, path: str) -> bool:
        return self._key_after(join(path, "")) is not None

    def divide(self, folder: str, prefix: str = "") -> Iterator[FileStat | Section]:
        files = list(itertools.islice(self._files(folder, prefix), LISTED_ALONE))
        yield from files
        if len(files) == LISTED_ALONE:
            following = functools.partial(self._key_after, join(folder, prefix))
            bounds = find_bounds(self, following, split(files[-1].path)[1], SECTIONS)
            yield from (Section(folder, prefix, *x) for x in itertools.pairwise([*bounds, ""]))

    def files_in(self, section: Section) -> Iterator[FileStat]:
        # A section ends where its last key is met, and not where a greater one is. So no file is
        # lost in a store that sorts in another way, or when that key has just been deleted.
        bucket = section.folder.removesuffix(split(section.folder)[1])
        for key, info in self._objects(join(section.folder, section.prefix), section.after, PAGE):
            if file := self._stat(join(bucket, key), info):
                yield file
            if key == section.last:
                return

    def _files(self, folder: str, prefix: str = "") -> Iterator[FileStat]:
        return self.files_in(Section(folder, prefix))

    def _key_after(self, prefix: str, after: str = "") -> str | None:
        return next((key for key, _ in self._objects(prefix, after, 1)), None)

    def _objects(self, prefix: str, after: str, size: int) -> Iterator[tuple[str, Info]]:
        # Not the drivers' own listings, which cannot start in the middle, nor stop there.
        token, start, folder = None, split(prefix)[1], prefix.rpartition("/")[0] + "/"
        while True:
            # Resuming in `a/` under the prefix `a`, SeaweedFS would never come to `ab`.
            if prefix != folder and after.startswith(start) and "/" in after[len(start) :]:
                prefix, token = folder, None
            with self._asking(prefix) as (driver, _):
                found, token = self._page(driver, prefix, after, size, token)
            for key, info in found.items():
                if not key.startswith(start):
                    return
                if key != after:
                    yield (after := key), info
            if not token:
                return

    def _driver(self, path: str) -> Any:
        key, bucket = self._key(), split(path)[0]
        with _DRIVERS.setdefault((os.getpid(),), threading.Lock()), self._explained(None, path):
            driver = _DRIVERS[key] = _DRIVERS.get(key) or self._connect()
        if (bucket, *key[1:]) not in _KNOWN_BUCKETS:
            # When a program starts, a silent endpoint is more likely wrong than busy. Beam's
            # workers run on other threads, and wait as usual: one may start during an outage.
            is_start = threading.current_thread() is threading.main_thread()
            try:
                with self._explained(driver, path):
                    self._ask_for_bucket(driver, bucket, FIRST_ANSWER_SECONDS if is_start else None)
            except FileNotFoundError:
                raise DataError(
                    f"There is no bucket {bucket!r}, which {path} names.\n"
                    "Check its name, or create it."
                ) from None
            except Denied:
                pass  # Rights to one prefix of the bucket are enough.
            _KNOWN_BUCKETS.add((bucket, *key[1:]))
        return driver

    def _key(self) -> tuple[object, ...]:
        """A forked process must not share connections, and corrected settings must take effect."""
        given = sorted((k, os.environ[k]) for k in os.environ if k.startswith(self.settings))
        return (os.getpid(), self.scheme, *given)

    def _forget_driver(self) -> None:
        """Makes the next request look for credentials again. A look-up can fail by chance."""
        _DRIVERS.pop(self._key(), None)
