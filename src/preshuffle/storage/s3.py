"""Amazon S3, and the stores that speak its protocol, through s3fs."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import s3fs
from aiobotocore.session import AioSession
from botocore import exceptions
from fsspec import asyn
from fsspec.utils import read_block

from preshuffle.errors import PreshuffleError
from preshuffle.storage import FileStat, Section, remote
from preshuffle.storage.base import Denied
from preshuffle.storage.buckets import PAGE, UNCACHED, BucketStorage

_ATTEMPTS = 20  # With the pauses of `_pause`, they last over a minute.
_COPY_PART = 525 << 20  # 10,000 of them hold 5 TiB, which is more than an upload can reach.
_R2 = ".r2.cloudflarestorage.com"


class S3Storage(BucketStorage):
    scheme = "s3"
    settings = ("AWS_",)
    stamp_fields = ("ETag",)

    def divide(self, folder: str, prefix: str = "") -> Iterator[FileStat | Section]:
        if _is_in_directory_bucket(folder):  # It lists in no order, and only from the start.
            return remote.RemoteStorage.divide(self, folder, prefix)
        return super().divide(folder, prefix)

    def delete_all(self, paths: Sequence[str]) -> None:
        for start in range(0, len(paths), PAGE):
            keys = [{"Key": remote.split(path)[1]} for path in paths[start : start + PAGE]]
            with self._asking(paths[start]) as (driver, _):
                bucket, some = remote.split(paths[start])[0], {"Objects": keys, "Quiet": True}
                answer = driver.call_s3("delete_objects", Bucket=bucket, Delete=some)
            # botocore does not repeat what failed for one key, unless that is a request of its own.
            self.each(self.delete, [f"s3://{bucket}/{x['Key']}" for x in answer.get("Errors", ())])

    def link(self, path: str, copy: str) -> None:
        with self._asking(path) as (driver, name):
            driver.cp_file(name, copy, block=_COPY_PART)

    def _needs_equal_parts(self, driver: Any) -> bool:
        return _R2 in driver.s3.meta.endpoint_url

    def _objects(self, prefix: str, after: str, size: int) -> Iterator[tuple[str, remote.Info]]:
        folder, start = prefix.rpartition("/")[0] + "/", remote.split(prefix)[1]
        if prefix != folder and _is_in_directory_bucket(prefix):  # It lists only whole folders.
            return (x for x in super()._objects(folder, "", PAGE) if x[0].startswith(start))
        return super()._objects(prefix, after, size)

    def _connect(self) -> Any:
        session = AioSession()
        if "AWS_MAX_ATTEMPTS" not in os.environ:
            session.get_component("event_emitter").register_last("needs-retry.s3", _pause)
        driver = s3fs.S3FileSystem(
            session=session,
            anon=asyn.sync(asyn.get_loop(), session.get_credentials) is None,
            fixed_upload_size=True,  # Cloudflare's R2 demands parts of one size.
            max_concurrency=1,
            config_kwargs={
                "max_pool_connections": remote.REQUESTS_AT_ONCE,
                "read_timeout": 60,
                "retries": {"mode": "standard"},
            },
            **UNCACHED,
        )
        driver.connect()
        return driver

    def _ask_for_bucket(self, driver: Any, bucket: str, timeout: float | None) -> None:
        driver.call_s3("head_bucket", Bucket=bucket, timeout=timeout)

    def _page(
        self, driver: Any, prefix: str, after: str, size: int, token: str | None
    ) -> tuple[dict[str, remote.Info], str | None]:
        bucket, key = remote.split(prefix)
        start = {"ContinuationToken": token} if token else {"StartAfter": after} if after else {}
        answer = driver.call_s3(
            "list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=size, **start, **driver.req_kw
        )
        items = answer.get("Contents", ())
        found = {item["Key"]: item | {"type": "file", "size": item["Size"]} for item in items}
        return found, answer.get("NextContinuationToken")

    def _download(self, driver: Any, path: str) -> tuple[int, Callable[[int, int], bytes]]:
        file = driver.open(path, cache_type="none")  # Each of its requests names its ETag.
        if file.details["type"] != "file":
            raise FileNotFoundError(path)
        return file.size, lambda start, stop: read_block(file, start, stop - start)

    def _write_if(self, path: str, data: bytes, stamp: str | None) -> None:
        with self._asking(path) as (driver, name):
            try:
                condition = {"IfMatch": stamp} if stamp else {"IfNoneMatch": "*"}
                driver.pipe_file(name, data, **condition)
            except OSError as error:
                if (status := _refusal(error)[0]) == 501:  # This store has no conditional writes.
                    driver.pipe_file(name, data)
                elif status not in (404, 409, 412):
                    raise

    def _explain(self, error: Exception, driver: Any, path: str) -> Exception:
        if driver is None:
            return PreshuffleError(
                f"The settings for {path} cannot be used: {str(error).rstrip('.')}.\n"
                "Check the AWS_* variables and the files in ~/.aws."
            )
        if isinstance(error, exceptions.ConnectionError | TimeoutError):
            return PreshuffleError(
                f"{driver.s3.meta.endpoint_url} cannot be reached, for {path}.\n"
                "Check the network, and AWS_ENDPOINT_URL if the store is not Amazon's."
            )
        status, detail = _refusal(error)
        if status in (401, 403) and driver.anon:
            self._forget_driver()
            return Denied(
                f"{path} is not public, and no AWS credentials were found.\n"
                "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if status in (401, 403):
            return Denied(
                f"Access to {path} is denied ({detail}).\nUse credentials that may list and get "
                "objects there, and put and delete them in an output. If the bucket makes the "
                "requester pay, set FSSPEC_S3_REQUESTER_PAYS=true."
            )
        if status == 412:
            return FileNotFoundError()
        return EOFError() if status == 416 else error


def _is_in_directory_bucket(path: str) -> bool:
    return remote.split(path)[0].endswith("--x-s3")


def _refusal(error: Any) -> tuple[int | None, str]:
    """The HTTP status behind an error of s3fs, and the request and code that S3 names."""
    while error and not isinstance(error, exceptions.ClientError):
        error = error.__cause__
    if not error:
        return None, ""
    detail = f"{error.operation_name}: {error.response['Error'].get('Code')}"
    return error.response["ResponseMetadata"]["HTTPStatusCode"], detail


def _pause(attempts: int, response: Any, caught_exception: object, **_: Any) -> float | None:
    """The seconds until another attempt, once botocore has given up on an outage.

    botocore's own pauses are random, and its threads share a quota that an outage soon uses up.
    """
    is_outage = caught_exception or response[0].status_code in (429, 500, 502, 503, 504)
    return min(0.5 * attempts, 5) if is_outage and attempts < _ATTEMPTS else None
