"""What S3 and Cloud Storage share: buckets, and drivers that preshuffle sets up itself."""

import os
import re
import threading
from abc import abstractmethod
from typing import Any, ClassVar

from preshuffle.errors import DataError, PreshuffleError, UsageError
from preshuffle.storage.remote import RemoteStorage, split

FIRST_ANSWER_SECONDS = 6.0

# Other processes change the store, so no listing may be cached. `_driver` caches the instances.
UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}

_DRIVERS: dict[tuple[object, ...], Any] = {}
_KNOWN_BUCKETS: set[tuple[object, ...]] = set()


class Denied(PreshuffleError):
    """The store refuses a request for lack of rights."""


class BucketStorage(RemoteStorage):
    scheme: ClassVar[str]
    settings: ClassVar[tuple[str, ...]]  # Prefixes of the environment variables of the driver.

    @abstractmethod
    def _connect(self) -> Any:
        """Makes the fsspec driver."""

    @abstractmethod
    def _ask_for_bucket(self, driver: Any, bucket: str, timeout: float | None) -> None:
        """Makes one small request, which raises FileNotFoundError only if there is no bucket."""

    def absolute(self, path: str) -> str:
        bucket, key = split(path)
        if not re.fullmatch(r"[\w.-]+", bucket):
            raise UsageError(
                f"{path} names no bucket.\n"
                f"Write it as {self.scheme}://BUCKET/PATH, with no wildcard in BUCKET."
            )
        return f"{self.scheme}://{bucket}/{key}".rstrip("/")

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
