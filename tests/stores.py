"""Object stores for tests: emulators on the loopback interface, started and stopped here."""

import contextlib
import logging
import os
import socket
import uuid
from pathlib import Path

import pytest

from preshuffle.storage import join, storage_of


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def settings(endpoint):
    """Points both clients at an endpoint, and away from all real credentials."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "STORAGE_EMULATOR_HOST": endpoint,
        "GCSFS_NO_TELEMETRY": "true",
    }


def point_at(patch, endpoint):
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS"):
        patch.delenv(name, raising=False)
    for name, value in settings(endpoint).items():
        patch.setenv(name, value)


@contextlib.contextmanager
def serve(scheme):
    """Runs a store with one bucket, and gives the bucket's path."""
    port = free_port()
    with pytest.MonkeyPatch.context() as patch:
        point_at(patch, f"http://127.0.0.1:{port}")
        if scheme == "s3":
            import boto3
            from moto.server import ThreadedMotoServer

            patch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "4")  # So that most listings are paged.
            logging.getLogger("werkzeug").setLevel(logging.ERROR)
            server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
        else:
            from gcp_storage_emulator.server import HANDLERS, create_server

            # The emulator cannot cancel an upload, and its 501 would be retried for half a minute.
            (uploads,) = (methods for path, methods in HANDLERS if path.startswith("^/upload/"))
            patch.setitem(uploads, "DELETE", lambda *_: None)
            server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
        server.start()
        try:
            if scheme == "s3":
                boto3.Session().client("s3").create_bucket(Bucket="bucket")
            yield f"{scheme}://bucket"
        finally:
            server.stop()


def fresh(root):
    return join(str(root), uuid.uuid4().hex[:8])


def upload(folder, target):
    for path in Path(folder).rglob("*"):
        if path.is_file():
            name = path.relative_to(folder).as_posix()
            storage_of(target).write(join(target, name), path.read_bytes())
    return target


def contents(folder):
    """Every file under a folder, hidden ones too, by its name there."""
    storage = storage_of(folder)
    files = storage.walk(folder, lambda _: False)
    return {file.path.removeprefix(join(folder, "")): storage.read(file.path) for file in files}
