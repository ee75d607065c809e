"""Amazon S3, and the stores that speak its protocol, through boto3."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

import boto3
import botocore
import botocore.config
from boto3.s3.transfer import TransferConfig
from botocore import exceptions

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
from preshuffle.storage.streams import Upload

_COPY = TransferConfig(multipart_threshold=4 << 30, multipart_chunksize=1 << 30, use_threads=False)
_BROKEN_BODY = (
    exceptions.IncompleteReadError,
    exceptions.ReadTimeoutError,
    exceptions.ResponseStreamingError,
)


class S3Storage(ObjectStorage):
    scheme = "s3"
    settings = ("AWS_",)

    def _connect(self) -> Any:
        session = boto3.Session()
        patience = {} if "AWS_MAX_ATTEMPTS" in os.environ else {"total_max_attempts": 10}
        config = botocore.config.Config(
            connect_timeout=5,
            max_pool_connections=REQUESTS_AT_ONCE,
            retries={"mode": "standard", **patience},
            signature_version=None if session.get_credentials() else botocore.UNSIGNED,
        )
        client, answered = session.client("s3", config=config), False

        # An endpoint that has never answered is more likely wrong than busy.
        def give_up_early(attempts: int, caught_exception: Exception | None, **_: Any) -> None:
            nonlocal answered
            if caught_exception is None:
                answered = True
            elif attempts > 1 and not answered:
                raise caught_exception

        client.meta.events.register_first("needs-retry.s3", give_up_early)
        return client

    def _head(self, path: str) -> FileStat:
        with self._asking(path) as client:
            answer = client.head_object(**_address(path))
        return FileStat(path, answer["ContentLength"], answer["ETag"])

    def _list(self, prefix: str, *, deep: bool) -> Iterator[FileStat]:
        bucket, key = split(prefix)
        with self._asking(prefix) as client:
            for page in client.get_paginator("list_objects_v2").paginate(
                Bucket=bucket, Prefix=key, **({} if deep else {"Delimiter": "/"})
            ):
                for item in page.get("Contents", ()):
                    yield FileStat(f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"])
                for item in page.get("CommonPrefixes", ()):
                    yield FileStat(f"s3://{bucket}/{item['Prefix']}", 0, "")

    def _get(self, path: str, start: int, stop: int, stamp: str | None = None) -> bytes:
        version = {"IfMatch": stamp} if stamp else {}
        return self._download(path, Range=f"bytes={start}-{stop - 1}", **version)

    def read(self, path: str) -> bytes:
        return self._download(path)

    def _download(self, path: str, **conditions: str) -> bytes:
        with self._asking(path) as client:

            def attempt() -> bytes:
                return bytes(client.get_object(**_address(path), **conditions)["Body"].read())

            for _ in range(3):  # boto3 repeats a request, but not once its body has started.
                with contextlib.suppress(*_BROKEN_BODY):
                    return attempt()
            return attempt()

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        target, parts = _address(path), list[dict[str, Any]]()

        def send(data: bytes) -> None:
            with self._asking(path) as client:
                if "UploadId" not in target:
                    target["UploadId"] = client.create_multipart_upload(**target)["UploadId"]
                answer = client.upload_part(**target, PartNumber=len(parts) + 1, Body=data)
            parts.append({"PartNumber": len(parts) + 1, "ETag": answer["ETag"]})

        upload = Upload(send)
        try:
            yield cast(BinaryIO, upload)
            with self._asking(path) as client:
                if parts:
                    send(bytes(upload.rest))
                    client.complete_multipart_upload(**target, MultipartUpload={"Parts": parts})
                else:
                    client.put_object(**target, Body=bytes(upload.rest))
        except BaseException:
            if "UploadId" in target:  # Its parts are invisible, but are paid for.
                with contextlib.suppress(PreshuffleError, OSError), self._asking(path) as client:
                    client.abort_multipart_upload(**target)
            raise

    def link(self, path: str, copy: str) -> None:
        with self._asking(path) as client:
            client.copy(_address(path), *split(copy), Config=_COPY)

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._asking(path) as client:
            client.delete_object(**_address(path))

    def delete_tree(self, folder: str) -> None:
        files = iter(list(self._list(join(folder, ""), deep=True)))
        while some := [{"Key": split(file.path)[1]} for file in itertools.islice(files, 1000)]:
            with self._asking(folder) as client:
                answer = client.delete_objects(
                    Bucket=split(folder)[0], Delete={"Objects": some, "Quiet": True}
                )
            for error in answer.get("Errors", ()):
                raise failed(folder, f"{error['Key']} was not deleted ({error['Code']})")

    @contextlib.contextmanager
    def _asking(self, path: str) -> Iterator[Any]:
        """Gives the client, and explains its errors."""
        try:
            client = self._client
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            raise PreshuffleError(
                f"The settings for {path} cannot be used: {str(error).rstrip('.')}.\n"
                "Check the AWS_* variables and the files in ~/.aws."
            ) from None
        try:
            yield client
        except exceptions.ClientError as error:
            raise _explain(error, path, client) from None
        except exceptions.ConnectionError:
            raise PreshuffleError(
                f"{client.meta.endpoint_url} cannot be reached, for {path}.\n"
                "Check the network, and AWS_ENDPOINT_URL if the store is not Amazon's."
            ) from None
        except exceptions.BotoCoreError as error:
            raise failed(path, error) from None


def _address(path: str) -> dict[str, str]:
    return dict(zip(("Bucket", "Key"), split(path), strict=True))


def _explain(error: Any, path: str, client: Any) -> Exception:
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    code = error.response.get("Error", {}).get("Code")
    if code == "NoSuchBucket":
        return no_bucket(path)
    if status in (404, 412) and code != "NoSuchUpload":
        return missing(path)
    if status == 416:
        return PastTheEnd()
    if status not in (401, 403):
        return failed(path, error)
    if client.meta.config.signature_version is botocore.UNSIGNED:
        return PreshuffleError(
            f"{path} is not public, and no AWS credentials were found.\n"
            "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return PreshuffleError(
        f"Access to {path} is denied ({error.operation_name}: {code}).\n"
        "Use credentials that may list and get objects there, and put and delete them in an output."
    )
