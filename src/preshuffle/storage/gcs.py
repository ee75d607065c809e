"""Google Cloud Storage, through gcsfs."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import aiohttp
import google.auth
import google.auth.exceptions
import google.auth.transport.requests
from gcsfs.core import GCSFileSystem  # The package's own class adds experiments that use gRPC.

from preshuffle.errors import PreshuffleError
from preshuffle.storage import remote
from preshuffle.storage.base import Denied
from preshuffle.storage.buckets import UNCACHED, BucketStorage

_LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."


class GCSStorage(BucketStorage):
    scheme = "gs"
    settings = ("GOOGLE_", "STORAGE_EMULATOR_")
    stamp_fields = ("generation",)

    def _connect(self) -> Any:
        return GCSFileSystem(
            token=_credentials() or "anon",
            requests_timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=60),
            # An object with `Content-Encoding: gzip` must be read as stored, to have its size.
            session_kwargs={"auto_decompress": False, "trust_env": True},
            **UNCACHED,
        )

    def _ask_for_bucket(self, driver: Any, bucket: str, timeout: float | None) -> None:
        driver.call("GET", "b/{}/o", bucket, maxResults=1, timeout=timeout)

    def _page(
        self, driver: Any, prefix: str, after: str, size: int, token: str | None
    ) -> tuple[dict[str, remote.Info], str | None]:
        bucket, key = remote.split(prefix)
        request = {"prefix": key, "startOffset": after, "maxResults": size, "pageToken": token}
        given = {name: value for name, value in request.items() if value}
        answer = driver.call("GET", "b/{}/o", bucket, json_out=True, **given)
        items = answer.get("items", ())
        found = {item["name"]: item | {"type": "file", "size": int(item["size"])} for item in items}
        return found, answer.get("nextPageToken")

    def _download(self, driver: Any, path: str) -> tuple[int, Callable[[int, int], bytes]]:
        info = driver.call("GET", "b/{}/o/{}", *remote.split(path), json_out=True)

        def read(start: int, stop: int) -> bytes:  # A file of gcsfs would follow a replacement.
            version = {"ifGenerationMatch": info["generation"]}
            headers = {"Range": f"bytes={start}-{stop - 1}"}
            return bytes(driver.call("GET", driver.url(path), headers=headers, **version)[1])

        return int(info["size"]), read

    def _write_if(self, path: str, data: bytes, stamp: str | None) -> None:
        bucket, key = remote.split(path)
        request = {"uploadType": "media", "name": key, "ifGenerationMatch": stamp or 0}
        with self._asking(path) as (driver, _), contextlib.suppress(FileExistsError):
            uploads = driver.base.replace("/storage/v1/", f"/upload/storage/v1/b/{bucket}/o")
            driver.call("POST", uploads, data=data, **request)

    def _explain(self, error: Exception, driver: Any, path: str) -> Exception:
        if driver is None:
            problem = str(error.args[0]).rstrip(".")
            return PreshuffleError(f"The Google credentials cannot be used: {problem}.\n{_LOG_IN}")
        if isinstance(error, aiohttp.ClientConnectionError | TimeoutError):
            return PreshuffleError(
                f"{driver.base.removesuffix('/storage/v1/')} cannot be reached, for {path}.\n"
                "Check the network, and STORAGE_EMULATOR_HOST if it is set."
            )
        if "requester pays" in str(error):
            return Denied(
                f"The bucket of {path} makes the requester pay.\n"
                "Set FSSPEC_GS_REQUESTER_PAYS to the id of the project that is to be billed."
            )
        status = 403 if str(error).startswith("Forbidden") else getattr(error, "code", None)
        if status in (401, 403) and driver.credentials.token == "anon":
            self._forget_driver()
            return Denied(f"{path} is not public, and no Google credentials were found.\n{_LOG_IN}")
        if status in (401, 403):
            return Denied(
                f"Access to {path} is denied.\nUse an account with the role Storage Object Viewer "
                "there, or Object User in an output."
            )
        if isinstance(error, FileExistsError):  # How gcsfs reports any condition that fails.
            return FileNotFoundError()
        return EOFError() if status == 416 else error


def _credentials() -> Any:
    """The default credentials. gcsfs's own search would take broken ones for none."""
    if os.environ.get("STORAGE_EMULATOR_HOST"):
        return None
    try:
        found, _ = google.auth.default(["https://www.googleapis.com/auth/devstorage.full_control"])
    except google.auth.exceptions.DefaultCredentialsError:
        if "GOOGLE_APPLICATION_CREDENTIALS" in os.environ:
            raise
        return None
    found.refresh(google.auth.transport.requests.Request())
    return found
