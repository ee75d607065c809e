"""The real clients against a loopback server that answers as a script says, or not at all."""

import gzip
import importlib.metadata
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from google.oauth2.credentials import Credentials

from preshuffle import PreshuffleError, UsageError
from preshuffle.pipelines.cli import main
from preshuffle.storage import buckets, storage_of
from tests.stores import free_port, point_at

either_store = pytest.mark.parametrize("scheme", ["s3", "gs"])


class Script(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_error(403)  # The rights cover a prefix, and not the whole bucket.

    def do_GET(self):
        if self.path.endswith("/b/bucket/o?maxResults=1"):
            return self.do_HEAD()
        self.server.requests.append(f"{self.path} {self.headers}")
        status, body, *length = self.server.answers.pop(0)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(length[0] if length else len(body)))
        for header in self.server.extra.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Script) as server:
        server.requests, server.answers, server.extra = [], [], {}
        point_at(monkeypatch, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    assert server.answers == []


@either_store
def test_an_unreachable_endpoint_is_named(scheme, monkeypatch, capsys):
    monkeypatch.setattr(buckets, "FIRST_ANSWER_SECONDS", 0.2)
    endpoint = f"http://127.0.0.1:{free_port()}"
    point_at(monkeypatch, endpoint)
    assert main(["verify", f"{scheme}://bucket/out"]) == 1
    assert f"error: {endpoint} cannot be reached, for {scheme}://bucket/" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("scheme", "module", "client", "extra"),
    [("s3", "s3", "s3fs", "aws"), ("gs", "gcs", "gcsfs.core", "gcp")],
)
def test_a_missing_extra_is_named(scheme, module, client, extra, monkeypatch, capsys, out):
    monkeypatch.delitem(sys.modules, f"preshuffle.storage.{module}", raising=False)
    monkeypatch.setitem(sys.modules, client, None)
    assert main(["build", "--input", f"{scheme}://bucket/in", "--output", str(out)]) == 2
    assert f"pip install 'preshuffle[{extra}]'" in capsys.readouterr().err
    brought = [x for x in importlib.metadata.requires("preshuffle") if x.endswith(f'"{extra}"')]
    assert any(x.startswith(client.partition(".")[0]) for x in brought)
    assert not out.exists()


def test_a_missing_driver_is_named_with_its_package(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ocifs", None)
    assert main(["verify", "oci://bucket/out"]) == 2
    assert "needs the driver for oci://, and ocifs is not installed" in capsys.readouterr().err


def test_a_driver_without_its_settings_is_explained(capsys):
    assert main(["verify", "zip://out"]) == 1  # It needs to be told its archive.
    assert "The driver for zip://out" in capsys.readouterr().err


def test_other_spellings_of_a_scheme_are_the_same_place():
    paths = [storage_of(path).absolute(path) for path in ("s3a://bucket/a", "gcs://bucket/a")]
    assert paths == ["s3://bucket/a", "gs://bucket/a"]


@pytest.mark.parametrize("path", ["hdsf://host/a", "file://host/a", "s3://", "gs://buck*/a"])
def test_a_path_that_names_no_place_is_refused(path):
    with pytest.raises(
        UsageError, match=r"Did you mean 'hdfs'|not an absolute path|names no bucket"
    ):
        storage_of(path).absolute(path)


@either_store
def test_a_refusal_is_not_taken_for_a_missing_file(scheme, server, monkeypatch):
    monkeypatch.setattr("preshuffle.storage.gcs._credentials", lambda: Credentials("test"))
    server.answers = [(403, b"")]
    with pytest.raises(PreshuffleError, match=f"Access to {scheme}://bucket/a is denied"):
        storage_of(f"{scheme}://").read(f"{scheme}://bucket/a")


def test_without_credentials_public_objects_are_read(server, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    server.answers = [(200, b"public"), (403, b"")]
    assert storage_of("s3://").read("s3://bucket/a") == b"public"
    with pytest.raises(PreshuffleError, match="no AWS credentials were found"):
        storage_of("s3://").read("s3://bucket/b")


def test_credentials_that_were_not_found_are_looked_for_again(server, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    server.answers = [(403, b""), (200, b"private")]
    with pytest.raises(PreshuffleError, match="no AWS credentials were found"):
        storage_of("s3://").read("s3://bucket/a")
    (tmp_path / "keys").write_text("[default]\naws_access_key_id=late\naws_secret_access_key=x\n")
    assert storage_of("s3://").read("s3://bucket/a") == b"private"
    assert "Credential=late/" in server.requests[1]


def test_broken_google_credentials_are_not_taken_for_none(monkeypatch, tmp_path):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    with pytest.raises(PreshuffleError, match=r"credentials cannot be used: .*key\.json"):
        storage_of("gs://").read("gs://bucket/a")


def test_an_unknown_profile_is_named(server, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    with pytest.raises(PreshuffleError, match="nobody"):
        storage_of("s3://").read("s3://bucket/a")


@either_store
def test_a_busy_store_is_asked_again(scheme, server):
    server.answers = [(503, b""), (200, b"whole")]
    assert storage_of(f"{scheme}://").read(f"{scheme}://bucket/a") == b"whole"


@either_store
def test_an_answer_that_is_cut_off_is_asked_for_again(scheme, server):
    server.answers = [(200, b"who", 5), (200, b"whole")]
    assert storage_of(f"{scheme}://").read(f"{scheme}://bucket/a") == b"whole"


@either_store
def test_a_range_past_the_end_is_empty(scheme, server):
    server.answers = [(416, b"")]
    assert storage_of(f"{scheme}://").read_range(f"{scheme}://bucket/a", 9, 2) == b""
    assert "bytes=9-10" in server.requests[0]


def test_a_listing_in_cloud_storage_follows_its_pages(server):
    item = {"bucket": "bucket", "name": "in/b", "size": "1", "generation": "1"}
    marker = item | {"name": "in/", "size": "0"}
    server.answers = [
        (200, {"prefixes": ["in/a/"], "nextPageToken": "second"}),
        (200, {"kind": "storage#objects", "items": [marker, item]}),
    ]
    assert storage_of("gs://").children("gs://bucket/in") == ["a", "b"]
    assert "pageToken=second" in server.requests[1]


def test_an_object_that_cloud_storage_would_decompress_is_read_as_stored(server):
    server.answers, server.extra = (
        [(200, gzip.compress(b"a", mtime=0))],
        {"Content-Encoding": "gzip"},
    )
    assert storage_of("gs://").read("gs://bucket/a") == gzip.compress(b"a", mtime=0)


def test_a_file_in_cloud_storage_is_read_in_the_version_that_was_opened(server):
    server.answers = [(200, {"name": "a", "size": "5", "generation": "77"}), (412, b"")]
    with storage_of("gs://").open("gs://bucket/a") as file, pytest.raises(FileNotFoundError):
        file.read()
    assert "ifGenerationMatch=77" in server.requests[1]
