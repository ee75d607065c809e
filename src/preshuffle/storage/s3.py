"""Amazon S3, and the stores that speak its protocol, through s3fs."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import s3fs
from aiobotocore.session import AioSession
from botocore import exceptions
from fsspec import asyn
from fsspec.utils import read_block

from preshuffle.errors import PreshuffleError
from preshuffle.storage import join, remote

_ATTEMPTS = 20  # With the pauses of `_pause`, they last over a minute.


class S3Storage(remote.RemoteStorage):
    settings = ("AWS_",)
    stamp_field = "ETag"

    def delete_tree(self, folder: str) -> None:
        bucket, above = remote.split(join(folder, ""))
        keys = [{"Key": above + name} for name, _ in self._files(folder)]
        for start in range(0, len(keys), 1000):
            with self._asking(folder) as driver:
                some = {"Objects": keys[start : start + 1000], "Quiet": True}
                answer = driver.call_s3("delete_objects", Bucket=bucket, Delete=some)
                for error in answer.get("Errors", ()):
                    raise OSError(f"{error['Key']} was not deleted ({error['Code']})")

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
            **remote.UNCACHED,
        )
        driver.connect()
        return driver

    def _ask_for_bucket(self, driver: Any, path: str, timeout: float | None) -> None:
        driver.call_s3("head_bucket", Bucket=remote.split(path)[0], timeout=timeout)

    def _find(self, driver: Any, folder: str, prefix: str) -> Iterable[remote.Info]:
        return list(driver.find(folder, prefix=prefix, detail=True).values())

    def _download(self, driver: Any, path: str) -> tuple[int, Callable[[int, int], bytes]]:
        file = driver.open(path, cache_type="none")  # Each of its requests names its ETag.
        if file.details["type"] != "file":
            raise FileNotFoundError(path)
        return file.size, lambda start, stop: read_block(file, start, stop - start)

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
        cause: Any = error
        while cause and not isinstance(cause, exceptions.ClientError):
            cause = cause.__cause__
        status = cause and cause.response["ResponseMetadata"]["HTTPStatusCode"]
        if status in (401, 403) and driver.anon:
            return remote.NoCredentials(
                f"{path} is not public, and no AWS credentials were found.\n"
                "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if status in (401, 403):
            return remote.Denied(
                f"Access to {path} is denied ({cause.operation_name}: "
                f"{cause.response['Error']['Code']}).\nUse credentials that may list and get "
                "objects there, and put and delete them in an output."
            )
        if status == 412:
            return FileNotFoundError()
        return EOFError() if status == 416 else error


def _pause(attempts: int, response: Any, caught_exception: object, **_: Any) -> float | None:
    """The seconds until another attempt, once botocore has given up on an outage.

    botocore's own pauses are random, and its threads share a quota that an outage soon uses up.
    """
    is_outage = caught_exception or response[0].status_code in (429, 500, 502, 503, 504)
    return min(0.5 * attempts, 5) if is_outage and attempts < _ATTEMPTS else None
