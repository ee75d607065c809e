"""Google Cloud Storage, through google-cloud-storage."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, cast

import google.api_core.exceptions as api_errors
import google.auth.exceptions as auth_errors
import google.cloud.storage as storage
import requests
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY

from preshuffle.errors import PreshuffleError
from preshuffle.storage.base import FileStat, join
from preshuffle.storage.object_store import (
    REQUESTS_AT_ONCE,
    ObjectStorage,
    PastTheEnd,
    failed,
    missing,
    no_bucket,
    split,
)
from preshuffle.storage.streams import PART, Upload

_TIMEOUT = (5, 60)  # Seconds to connect, and between two bytes.


class _Connection(NamedTuple):
    client: Any
    anonymous: bool
    answered: set[bool]  # Empty until the endpoint has answered a request.

    def blob(self, path: str) -> Any:
        bucket, key = split(path)
        return self.client.bucket(bucket).blob(key)

    @property
    def patience(self) -> dict[str, Any]:
        # An endpoint that has never answered is more likely wrong than busy.
        retry = DEFAULT_RETRY if self.answered else DEFAULT_RETRY.with_timeout(3)
        return {"retry": retry, "timeout": _TIMEOUT}


class GCSStorage(ObjectStorage):
    scheme = "gs"
    settings = ("GOOGLE_", "STORAGE_EMULATOR_")

    def _connect(self) -> _Connection:
        try:
            client, anonymous = storage.Client(project=None), False
        except auth_errors.DefaultCredentialsError as error:
            if "GOOGLE_APPLICATION_CREDENTIALS" in os.environ:
                raise _bad_credentials(error) from None
            client, anonymous = storage.Client.create_anonymous_client(), True
        # The client has no setting for this, and would close all but ten connections after use.
        for adapter in client._http.adapters.values():
            adapter.poolmanager.connection_pool_kw["maxsize"] = REQUESTS_AT_ONCE
        return _Connection(client, anonymous, set())

    def _head(self, path: str) -> FileStat:
        with self._asking(path) as gcs:
            (blob := gcs.blob(path)).reload(**gcs.patience)
        return FileStat(path, blob.size, str(blob.generation))

    def _list(self, prefix: str, *, deep: bool) -> Iterator[FileStat]:
        bucket, key = split(prefix)
        try:
            with self._asking(prefix) as gcs:
                for page in gcs.client.list_blobs(
                    bucket, prefix=key, delimiter=None if deep else "/", **gcs.patience
                ).pages:
                    for blob in page:
                        yield FileStat(
                            f"gs://{bucket}/{blob.name}", blob.size, str(blob.generation)
                        )
                    for folder in page.prefixes:
                        yield FileStat(f"gs://{bucket}/{folder}", 0, "")
        except FileNotFoundError:
            raise no_bucket(prefix) from None

    def _get(self, path: str, start: int, stop: int, stamp: str | None = None) -> bytes:
        version = {"if_generation_match": int(stamp)} if stamp else {}
        return self._download(path, start=start, end=stop - 1, checksum=None, **version)

    def read(self, path: str) -> bytes:
        return self._download(path)

    def _download(self, path: str, **which: Any) -> bytes:
        # Raw, or else an object with `Content-Encoding: gzip` would not have its stated size.
        with self._asking(path) as gcs:
            blob = gcs.blob(path)
            return bytes(blob.download_as_bytes(raw_download=True, **which, **gcs.patience))

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        with self._asking(path) as gcs:
            blob, opened = gcs.blob(path), list[Any]()

        def send(data: bytes) -> None:
            with self._asking(path):
                if not opened:
                    opened.append(blob.open("wb", chunk_size=PART, **gcs.patience))
                opened[0].write(data)

        upload = Upload(send)
        try:
            yield cast(BinaryIO, upload)
            with self._asking(path):
                if opened:
                    send(bytes(upload.rest))
                    opened[0].close()
                else:
                    blob.upload_from_string(
                        bytes(upload.rest), "application/octet-stream", **gcs.patience
                    )
        except BaseException:
            for writer in opened:
                with contextlib.suppress(PreshuffleError), self._asking(path):
                    try:
                        writer.terminate()
                    finally:  # Or else, once collected, it would publish what it has so far.
                        writer._buffer.close()
            raise

    def link(self, path: str, copy: str) -> None:
        with self._asking(path) as gcs:
            source, target, token = gcs.blob(path), gcs.blob(copy), None
            while token := target.rewrite(source, token, **gcs.patience)[0]:
                pass  # A large copy between locations takes several requests.

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._asking(path) as gcs:
            gcs.blob(path).delete(**gcs.patience)

    def delete_tree(self, folder: str) -> None:
        self.each(self.delete, [file.path for file in self._list(join(folder, ""), deep=True)])

    @contextlib.contextmanager
    def _asking(self, path: str) -> Iterator[_Connection]:
        """Gives the client, and explains its errors."""
        gcs: _Connection = self._client
        try:
            yield gcs
        except (api_errors.GoogleAPICallError, InvalidResponse) as error:
            gcs.answered.add(True)
            raise _explain(error, path, gcs) from None
        except auth_errors.GoogleAuthError as error:
            raise _bad_credentials(error) from None
        except (api_errors.RetryError, requests.RequestException, DataCorruption) as error:
            cause = getattr(error, "cause", error)
            if not isinstance(cause, requests.ConnectionError):
                raise failed(path, cause) from None
            raise PreshuffleError(
                f"{gcs.client.api_endpoint} cannot be reached, for {path}.\n"
                "Check the network, and STORAGE_EMULATOR_HOST if it is set."
            ) from None
        gcs.answered.add(True)


def _explain(error: Any, path: str, gcs: _Connection) -> Exception:
    status = error.response.status_code if isinstance(error, InvalidResponse) else error.code
    if status in (404, 412):
        return missing(path)
    if status == 416:
        return PastTheEnd()
    if status not in (401, 403):
        return failed(path, error)
    if gcs.anonymous:
        return PreshuffleError(
            f"{path} is not public, and no Google credentials were found.\n"
            "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
        )
    return PreshuffleError(
        f"Access to {path} is denied.\n"
        "Use an account with the role Storage Object Viewer there, or Object User in an output."
    )


def _bad_credentials(error: Exception) -> PreshuffleError:
    return PreshuffleError(
        f"The Google credentials cannot be used: {str(error.args[0]).rstrip('.')}.\n"
        "Run `gcloud auth application-default login`, or correct GOOGLE_APPLICATION_CREDENTIALS."
    )
