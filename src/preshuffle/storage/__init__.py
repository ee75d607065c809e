"""The local disk and the object stores, behind one interface."""

import importlib
import re

from preshuffle.errors import UsageError
from preshuffle.storage.base import FileStat, Storage, join
from preshuffle.storage.local import LocalStorage

__all__ = ["FileStat", "Storage", "join", "storage_of"]

# For each scheme: its module, its class, and the extra that brings its driver.
_STORES = {
    "gs": ("preshuffle.storage.gcs", "GCSStorage", "gcp"),
    "s3": ("preshuffle.storage.s3", "S3Storage", "aws"),
}


_URL = re.compile(r"([A-Za-z][\w+.-]*)://")


def storage_of(path: str) -> Storage:
    """The storage that a path lies in. A store's driver is imported only when it is needed."""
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
            f"{path} needs the driver for {url[0]}, and {error.name} is not installed.\n"
            f"Run: pip install 'preshuffle[{extra}]'"
        ) from None
    return storage
