"""The local disk and the remote stores, behind one interface."""

import importlib
import re

from preshuffle.errors import UsageError
from preshuffle.storage.base import FileStat, Section, Storage, join
from preshuffle.storage.local import LocalStorage

__all__ = ["FileStat", "Section", "Storage", "join", "storage_of"]

# For each scheme: its module, its class, and what to install for it.
_S3 = ("s3", "S3Storage", "'preshuffle[aws]'")
_GCS = ("gcs", "GCSStorage", "'preshuffle[gcp]'")
_STORES = {"s3": _S3, "s3a": _S3, "gs": _GCS, "gcs": _GCS}
_ANY_OTHER = ("generic", "GenericStorage", "fsspec")

_URL = re.compile(r"([A-Za-z][\w+.-]*)://")


def storage_of(path: str) -> Storage:
    """The storage that a path lies in. A store's driver is imported only when it is needed."""
    url = _URL.match(path)
    if not url or path.startswith("file:///"):
        return LocalStorage()
    module, name, package = _STORES.get(url[1], _ANY_OTHER)
    try:
        storage: Storage = getattr(importlib.import_module(f"{__name__}.{module}"), name)()
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{path} needs the driver for {url[0]}, and {error.name} is not installed.\n"
            f"Run: pip install {package}"
        ) from None
    return storage
