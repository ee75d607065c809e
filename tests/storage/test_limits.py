"""The limits and habits of particular stores, each put in front of an emulator."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest

from preshuffle import Options, PreshuffleError, UsageError
from preshuffle.dataset.staging import Staging, stagings
from preshuffle.options.source import Source
from preshuffle.pipelines.runners.launch import run_build
from preshuffle.sources.files import files_of
from preshuffle.sources.store_listing import Listing
from preshuffle.storage import Section, join, lease, remote, s3, storage_of, streams
from preshuffle.storage.base import LockHeld
from preshuffle.verify.dataset_checks import verify
from tests.stores import contents, fresh, guard_gcs, guard_s3, serve, upload
from tests.support import build, write_classes

MIB = 1 << 20
WORKERS = 64


def on(*kinds):
    return pytest.mark.parametrize("bucket", kinds, indirect=True)


@pytest.fixture(scope="module")
def bucket(request):
    with serve(request.param) as path:
        yield path


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """An input, and a dataset with files that one of a single shard makes obsolete."""
    folder = tmp_path_factory.mktemp("local")
    write_classes(folder / "in/part-0", {"a": 12})
    build(folder / "in", folder / "old", shards=2)
    return folder


def overwrite(local, output):
    run_build(Options(input=local / "in", output=output, shards=1, overwrite=True))


def work_together(job):
    """All the workers take the lease at one moment, and hold it until a watcher has seen that."""
    together, seen = threading.Barrier(WORKERS + 1), threading.Event()

    def work(_):
        together.wait(60)
        with job.leased():
            together.wait(60)
            seen.wait(60)

    with ThreadPoolExecutor(WORKERS) as pool:
        results = pool.map(work, range(WORKERS))
        together.wait(60)
        together.wait(60)
        is_active = job.is_active()
        seen.set()
        list(results)
    return is_active


@on("gs")
@pytest.mark.slow
def test_64_workers_keep_to_one_write_a_second_to_each_object(bucket, monkeypatch):
    written, refused = {}, []

    def limit(request):
        if request.method == "POST":
            name = request.data["meta"]["name"]
            if time.monotonic() < written.get(name, float("-inf")) + 1:
                refused.append(name)
                return 429, "The object exceeded the rate limit for object mutation operations."
            written[name] = time.monotonic()

    guard_gcs(monkeypatch, limit)
    job = Staging.new(fresh(bucket))
    assert work_together(job)
    assert refused == [] and len(written) == WORKERS
    job.clear()
    assert contents(job.output) == {}
    for _ in range(2):  # The limit is in force.
        storage_of(bucket).write(join(job.output, "one"), b"")
    assert refused


@on("azurite")
def test_64_workers_do_not_break_each_others_lease(bucket, monkeypatch):
    is_alive = lease.Lease.is_alive  # A busy machine may take longer than three renewals.
    monkeypatch.setattr(lease.Lease, "is_alive", lambda own, _: is_alive(own, 60))
    job = Staging.new(fresh(bucket))
    assert work_together(job)
    job.clear()
    assert contents(job.output) == {}


@on("azurite")
@pytest.mark.parametrize("size", [9 * MIB, 17 * MIB])
def test_two_attempts_at_one_shard_both_succeed(bucket, size):
    storage, path, data = storage_of(bucket), fresh(bucket), os.urandom(size)
    with storage.create(path) as slow:
        slow.write(data[: 8 * MIB + 1])
        storage.write(path, data)
        slow.write(data[8 * MIB + 1 :])
    assert storage.read(path) == data


@on("azurite")
def test_an_upload_that_loses_to_other_bytes_fails(bucket):
    storage, path = storage_of(bucket), fresh(bucket)
    with pytest.raises(PreshuffleError, match="InvalidBlockList"), storage.create(path) as slow:
        slow.write(b"a" * 9 * MIB)
        storage.write(path, b"b" * 9 * MIB)
    assert storage.read(path) == b"b" * 9 * MIB


@on("azurite")
def test_a_build_whose_write_of_the_lock_is_broken_by_another_is_refused(bucket, monkeypatch):
    from azure.storage.blob.aio import BlobClient

    storage, path, commit = storage_of(bucket), fresh(bucket), BlobClient.commit_block_list

    async def lose(blob, *arguments, **named):
        await blob.stage_block("0" * 32, lease.Lease.content("another"))
        await commit(blob, ["0" * 32])
        return await commit(blob, *arguments, **named)

    monkeypatch.setattr(BlobClient, "commit_block_list", lose)
    monkeypatch.setattr(lease.Lease, "is_alive", lambda *_: True)
    with pytest.raises(LockHeld), storage.lock(path):
        pass


@on("azurite")
def test_folders_that_adls_keeps_as_blobs_are_cleared_with_the_staging(bucket):
    from azure.storage.blob import ContainerClient

    account = os.environ["AZURE_STORAGE_CONNECTION_STRING"]
    container = ContainerClient.from_connection_string(account, "bucket")
    job, storage = Staging.new(fresh(bucket)), storage_of(bucket)
    storage.write(join(job.parts, "0"), b"half done")
    storage.write(notes := join(job.output, "notes"), b"")
    for folder in (join(job.output, ".preshuffle"), job.folder, job.parts, job.dataset):
        container.upload_blob(remote.split(folder)[1], b"", metadata={"hdi_isfolder": "true"})
    job.clear()
    storage.prune(notes)
    left = container.list_blob_names(name_starts_with=remote.split(job.output)[1])
    assert list(left) == [remote.split(notes)[1]]


@on("s3")
@pytest.mark.slow
def test_a_key_that_a_bulk_delete_reports_as_failed_is_deleted_again(bucket, local, monkeypatch):
    output, failed = upload(local / "old", fresh(bucket)), []

    def fail_every_key(request):
        if "delete" in request.args:
            keys = [x.partition("</Key>")[0] for x in request.get_data(as_text=True).split("<Key>")]
            failed.extend(keys[1:])
            errors = (f"<Error><Key>{x}</Key><Code>InternalError</Code></Error>" for x in keys[1:])
            return 200, f"<DeleteResult>{''.join(errors)}</DeleteResult>"

    guard_s3(monkeypatch, fail_every_key)
    overwrite(local, output)
    assert any(key.endswith("00001-of-00002.tfrecord") for key in failed)
    assert verify(output).faults == [] and stagings(output) == []
    assert not any("of-00002" in name for name in contents(output))


@on("s3")
@pytest.mark.slow
@pytest.mark.parametrize("refused", ["bulk deletes", "copies"])
def test_a_store_that_lacks_a_request_fails_before_the_old_dataset_is_touched(
    bucket, local, refused, monkeypatch
):
    output = upload(local / "old", fresh(bucket))

    def refuse(request):
        kinds = {"bulk deletes": "delete" in request.args}
        kinds["copies"] = "x-amz-copy-source" in request.headers
        return kinds[refused] and (501, "<Error><Code>NotImplemented</Code></Error>")

    guard_s3(monkeypatch, refuse)
    with pytest.raises(PreshuffleError, match="failed"):
        overwrite(local, output)
    assert contents(str(local / "old")).items() <= contents(output).items()


@on("gs")
@pytest.mark.slow
def test_rights_to_two_prefixes_in_cloud_storage_are_enough(bucket, local, monkeypatch):
    source, output = upload(local / "in", fresh(bucket)), fresh(bucket)
    allowed = tuple(join(remote.split(path)[1], "") for path in (source, output))
    storage_of(bucket).write(secret := join(output, ".secret"), b"")

    def managed_folders(request):
        key = unquote(request.params.get("object_id", ""))
        is_listing = request.method == "GET" and not key
        if key or is_listing:
            key = key or request.query.get("prefix", [""])[0]
            if not key.startswith(allowed) or key.endswith("secret"):
                return 403, "The caller does not have access."

    guard_gcs(monkeypatch, managed_folders)
    for path in (source, join(source, "part-*")):
        run_build(Options(input=path, output=output, overwrite=True))
    assert verify(output).faults == []
    for ask in (storage_of(bucket).stat, storage_of(bucket).children):
        with pytest.raises(PreshuffleError, match="is not public"):
            ask(fresh(bucket))
    with pytest.raises(PreshuffleError, match="is not public"):
        storage_of(bucket).read(secret)


@on("s3")
@pytest.mark.slow
def test_globs_work_in_a_directory_bucket(bucket, local, monkeypatch):
    import boto3

    monkeypatch.setenv("AWS_S3_DISABLE_EXPRESS_SESSION_AUTH", "true")
    boto3.Session().client("s3").create_bucket(Bucket=(name := "bucket--use1-az4--x-s3"))
    folder, storage = f"s3://{name}/in", storage_of(bucket)
    wanted = [join(folder, x) for x in ("part-0", "part-1/a", "part-1/b", "part-2", "part-3")]
    for path in (join(folder, "a"), *wanted, join(folder, "z")):
        storage.write(path, (local / "in/part-0").read_bytes())

    def refuse(request):
        prefix = request.args.get("prefix") or "/"
        if "start-after" in request.args or not prefix.endswith("/"):
            return 400, "<Error><Code>InvalidRequest</Code></Error>"

    guard_s3(monkeypatch, refuse)
    source = Source(path=join(folder, "part-*"))
    assert [file.path for file in files_of(source)] == wanted
    shares = Listing(source).divide()
    found = [x for at in shares for x in (storage.files_in(at) if type(at) is Section else [at])]
    assert sorted(file.path for file in found) == wanted
    run_build(Options(input=source.path, output=(output := f"s3://{name}/out")))
    assert verify(output).faults == []


@on("s3", "gs")
@pytest.mark.slow
def test_the_advice_for_a_requester_pays_bucket_works(bucket, local, monkeypatch):
    output = upload(local / "old", fresh(bucket))
    if bucket.startswith("s3:"):
        denied = 403, "<Error><Code>AccessDenied</Code></Error>"
        guard_s3(monkeypatch, lambda x: "x-amz-request-payer" not in x.headers and denied)
        name, value = "FSSPEC_S3_REQUESTER_PAYS", "true"
    else:
        denied = 400, "Bucket is a requester pays bucket but no user project provided."
        guard_gcs(monkeypatch, lambda x: x.query.get("userProject") != ["mine"] and denied)
        name, value = "FSSPEC_GS_REQUESTER_PAYS", "mine"
    with pytest.raises(PreshuffleError, match=name):
        verify(output)
    command = [sys.executable, "-m", "preshuffle", "verify", output]
    subprocess.run(command, env=os.environ | {name: value}, check=True)


@on("s3")
@pytest.mark.parametrize("is_r2", [False, True])
def test_parts_grow_except_in_r2_where_too_large_a_file_is_refused(bucket, is_r2, monkeypatch):
    storage, path, sizes = storage_of(bucket), fresh(bucket), []

    def note_parts(request):
        if "partNumber" in request.args:
            sizes.append(request.content_length)

    guard_s3(monkeypatch, note_parts)
    monkeypatch.setattr(streams, "MOST_PARTS", 20)
    monkeypatch.setattr(s3, "_R2", "127.0.0.1" if is_r2 else s3._R2)
    with storage.create(path) as file:
        file.write(bytes(33 * MIB))
    assert [size // MIB for size in sizes] == ([8, 8, 8, 8, 1] if is_r2 else [8, 8, 16, 1])
    if is_r2:
        with pytest.raises(UsageError, match="Raise --shards"), storage.create(path) as file:
            file.write(bytes(160 * MIB + 1))
    assert storage.stat(path).size == 33 * MIB


@on("s3")
def test_a_shard_of_five_tebibytes_is_copied_in_10000_equal_parts_at_most(bucket, monkeypatch):
    storage, size, ranges = storage_of(bucket), 5 << 40, []

    async def answer(method, *_, **request):  # No emulator could hold it.
        if method == "upload_part_copy":
            ranges.append([*map(int, request["CopySourceRange"].removeprefix("bytes=").split("-"))])
        return {"ContentLength": size, "UploadId": "1", "CopyPartResult": {"ETag": "1"}}

    monkeypatch.setattr(storage._driver(bucket), "_call_s3", answer)
    storage.link(fresh(bucket), fresh(bucket))
    sizes = [last + 1 - first for first, last in ranges]
    assert len(sizes) <= 10_000 and sum(sizes) == size and len(set(sizes[:-1])) == 1
