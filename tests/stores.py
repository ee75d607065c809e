"""Stores for tests: emulators and real servers on loopback, started and stopped here."""

import contextlib
import json
import logging
import os
import select
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
import uuid
from http import HTTPStatus
from http.server import HTTPServer
from pathlib import Path

import pytest

from preshuffle.storage import join, storage_of

# `make test-stores` runs the tests of the last two. Elsewhere they are skipped.
REMOTE = ["s3", "gs", "arrow", "seaweedfs", "azurite"]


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
def serve(kind):
    """Runs a store with one bucket, and gives the bucket's path."""
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        port = free_port()
        point_at(patch, f"http://127.0.0.1:{port}")
        yield _STORES[kind](port, patch, stack)


def _moto(port, patch, stack):
    import boto3
    from moto.server import ThreadedMotoServer

    patch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "4")  # So that most listings are paged.
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    stack.callback(server.stop)
    boto3.Session().client("s3").create_bucket(Bucket="bucket")
    return "s3://bucket"


def _gcs_emulator(port, patch, stack):
    from gcp_storage_emulator.exceptions import NotFound
    from gcp_storage_emulator.server import HANDLERS, create_server

    (uploads,) = (methods for path, methods in HANDLERS if path.startswith("^/upload/"))
    insert = uploads["POST"]

    def insert_if(request, response, storage):
        """The emulator ignores `ifGenerationMatch`. This applies it as Google documents it."""
        if wanted := request.query.get("ifGenerationMatch"):
            try:
                found = storage.get_file_obj("bucket", request.query["name"][0])["generation"]
            except NotFound:
                found = 0
            if int(found) != int(wanted[0]):
                response.status = HTTPStatus.PRECONDITION_FAILED
                return
        insert(request, response, storage)

    patch.setitem(uploads, "POST", insert_if)
    # The emulator cannot cancel an upload, and its 501 would be retried for half a minute.
    patch.setitem(uploads, "DELETE", lambda *_: None)
    patch.setattr(HTTPServer, "request_queue_size", 256)
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    stack.callback(server.stop)
    return "gs://bucket"


def _arrow(port, patch, stack):
    """The class behind fsspec's driver for HDFS, on a local folder in place of a cluster."""
    import fsspec
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow.fs import LocalFileSystem

    class Driver(ArrowFSWrapper):
        def __init__(self):
            super().__init__(LocalFileSystem())

    fsspec.register_implementation("arrow", Driver, clobber=True)
    return f"arrow://host{stack.enter_context(tempfile.TemporaryDirectory())}"


def _seaweedfs(port, patch, stack):
    import boto3

    folder = stack.enter_context(tempfile.TemporaryDirectory())
    keys = [{"accessKey": "test", "secretKey": "test"}]
    users = {"identities": [{"name": "test", "credentials": keys, "actions": ["Admin"]}]}
    Path(folder, "s3.json").write_text(json.dumps(users))
    flags = [f"-dir={folder}", "-ip=127.0.0.1", "-master.telemetry=false", "-volume.max=100"]
    flags += ["-volume.minFreeSpace=0", "-s3", f"-s3.config={folder}/s3.json"]
    point_at(patch, "http://127.0.0.1:8333")
    _start(stack, ["weed", "server", *flags], 8333)
    boto3.Session().client("s3").create_bucket(Bucket="bucket")
    return "s3://bucket"


def _azurite(port, patch, stack):
    account = "DefaultEndpointsProtocol=http;AccountName=test;AccountKey=dGVzdA==;"
    account += f"BlobEndpoint=http://127.0.0.1:{port}/test"
    patch.setenv("AZURITE_ACCOUNTS", "test:dGVzdA==")
    patch.setenv("AZURE_STORAGE_CONNECTION_STRING", account)
    flags = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    _start(
        stack, ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags], port
    )

    import adlfs

    adlfs.AzureBlobFileSystem.clear_instance_cache()
    adlfs.AzureBlobFileSystem().mkdir("bucket")
    return "az://bucket"


def _start(stack, command, port):
    if os.environ.get("PRESHUFFLE_TEST_SERVERS") != "1":
        pytest.skip("needs a real server: use `make test-stores`")
    server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    stack.callback(server.kill)
    for _ in range(1200):
        assert server.poll() is None, f"{command[0]} has stopped"
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"{command[0]} does not answer")


_STORES = {
    "s3": _moto,
    "gs": _gcs_emulator,
    "arrow": _arrow,
    "seaweedfs": _seaweedfs,
    "azurite": _azurite,
}


class Link(socketserver.ThreadingTCPServer):
    """Passes connections on to a store on the loopback interface, unless it is cut."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self._store, self._cut_until = ("127.0.0.1", port), 0.0
        self.endpoint, self.dropped = f"http://127.0.0.1:{self.server_address[1]}", 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def cut(self, seconds):
        self._cut_until = time.monotonic() + seconds

    def finish_request(self, client, _):
        with contextlib.suppress(OSError), socket.create_connection(self._store) as store:
            while True:
                for source in select.select([client, store], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    if time.monotonic() < self._cut_until:
                        self.dropped += 1
                        return
                    (store if source is client else client).sendall(data)


def guard_gcs(patch, refusal):
    """Has the emulator refuse a request if `refusal(request)` gives a status and a message."""
    from gcp_storage_emulator.server import HANDLERS

    def guarded(handler):
        def handle(request, response, storage):
            if refused := refusal(request):
                _ = request.data  # A body that is left unread would reset the connection.
                response.status = HTTPStatus(refused[0])
                response.json({"error": {"code": refused[0], "message": refused[1]}})
            else:
                handler(request, response, storage)

        return handle

    for _, methods in HANDLERS:
        for method, handler in methods.items():
            patch.setitem(methods, method, guarded(handler))


def guard_s3(patch, answer):
    """Has moto answer with the status and body that `answer(request)` gives, if it gives any."""
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication as Moto
    from werkzeug import Request, Response

    own = Moto.__call__

    def guarded(app, environ, start):
        if found := answer(request := Request(environ)):
            request.get_data()
            return Response(found[1], found[0])(environ, start)
        return own(app, environ, start)

    patch.setattr(Moto, "__call__", guarded)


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
