"""Builds from and into object stores."""

import os
import subprocess
import sys
from urllib.parse import parse_qs

import pytest

from preshuffle import DataError, Options, PreshuffleError, UsageError
from preshuffle.options.memory import Budget
from preshuffle.pipelines.runners.launch import run_build
from preshuffle.storage import join, storage_of
from preshuffle.transforms._runtime.monitor import LocalMonitor
from preshuffle.verify.dataset_checks import verify
from tests.stores import REMOTE, Link, contents, fresh, point_at, serve, upload
from tests.support import build, shard_bytes, write_classes

OPTIONS = {"class_by": "label", "batching": "pure", "batch_size": 4, "shards": 2}
SEVERAL_PARTS = Budget(workers=2, range_bytes=8192)


@pytest.fixture(scope="module", params=REMOTE)
def bucket(request):
    with serve(request.param) as path:
        yield path


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    for n in range(6):
        write_classes(folder / f"in/part-{n}", {"a": 20, "b": n + 1}, "GZIP" if n == 2 else "")
    (folder / "in/_SUCCESS").touch()
    build(folder / "in", folder / "out", **OPTIONS)
    return folder


@pytest.fixture(scope="module")
def source(bucket, local):
    return upload(local / "in", fresh(bucket))


@pytest.fixture(scope="module")
def built(bucket, source):
    output = fresh(bucket)
    run_build(Options(input=source, output=output, **OPTIONS), budget=SEVERAL_PARTS)
    return output


def same_files(output, local):
    """Only the manifests differ, since they name the input."""
    ours, theirs = contents(output), contents(str(local / "out"))
    return ours.pop("manifest.json") != theirs.pop("manifest.json") and ours == theirs


@pytest.mark.slow
def test_the_files_are_those_of_a_local_build(built, local):
    assert same_files(built, local)
    assert verify(built).faults == []


@pytest.mark.slow
def test_a_glob_in_a_store_is_built_onto_the_disk(source, local, out):
    build(join(source, "part-*"), out, **OPTIONS)
    assert shard_bytes(out) == shard_bytes(local / "out")


@pytest.mark.slow
def test_the_reader_reads_a_store_without_beam_or_tensorflow(built, local):
    if built.startswith("arrow:"):
        pytest.skip("only this process knows that driver")
    program = """if True:
        import sys, preshuffle
        for epoch in (0, 1):  # Front to back, then in jumps.
            remote, local = (preshuffle.load(p).batches(epoch=epoch, start=3) for p in sys.argv[1:])
            pairs = [(a.records, b.records) for a, b in zip(remote, local, strict=True)]
            assert pairs and all(a == b for a, b in pairs)
        assert not {"apache_beam", "tensorflow"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", program, built, local / "out"], check=True)


def test_an_output_in_use_is_refused(source, built):
    with pytest.raises(UsageError, match="exists, and holds a dataset"):
        run_build(Options(input=source, output=built + "/"))
    with pytest.raises(UsageError, match="lies inside the input"):
        run_build(Options(input=source, output=join(source, "out")))


def test_a_failed_build_leaves_nothing_in_the_store_or_on_the_disk(bucket, source, tmp_path):
    output = fresh(bucket)
    with pytest.raises(DataError, match="no feature 'lable'"):
        run_build(Options(input=source, output=output, class_by="lable", temp_dir=tmp_path))
    assert contents(output) == {}
    assert list(tmp_path.iterdir()) == []


def test_the_temporary_folder_must_be_local(bucket, source):
    with pytest.raises(UsageError, match="on a local disk"):
        run_build(Options(input=source, output=fresh(bucket), temp_dir=fresh(bucket)))


def test_a_missing_bucket_is_named(bucket, out):
    if not bucket.startswith(("s3:", "gs:")):
        pytest.skip("other drivers take a missing bucket for an empty folder")
    with pytest.raises(DataError, match="no bucket 'bucket-not'"):
        run_build(Options(input=f"{bucket}-not/data", output=out))
    assert not out.exists()


@pytest.mark.slow
def test_of_two_builds_the_second_is_refused_and_the_first_ends_whole(bucket, source, local):
    output, monitor, refused = fresh(bucket), LocalMonitor(), []

    def build_again(_):
        with pytest.raises(UsageError, match="Another build is writing"):
            run_build(Options(input=source, output=output, seed=5, overwrite=True))
        refused.append(True)

    monitor.on_plan.append(build_again)
    run_build(Options(input=source, output=output, **OPTIONS), monitor=monitor)
    assert refused and same_files(output, local)


@pytest.fixture
def link(bucket, source, monkeypatch):
    if not bucket.startswith(("s3:", "gs:")):
        pytest.skip("other drivers have their own rules for retries")
    with Link(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])) as link:
        point_at(monkeypatch, link.endpoint)
        yield link


@pytest.mark.slow
def test_a_build_survives_ten_seconds_without_its_store(bucket, source, local, link):
    output, monitor = fresh(bucket), LocalMonitor()
    monitor.on_plan.append(lambda _: link.cut(10))
    run_build(Options(input=source, output=output, **OPTIONS), monitor=monitor)
    assert link.dropped and same_files(output, local)


@pytest.mark.slow
def test_workers_that_start_in_an_outage_wait_for_its_end(bucket, source, link):
    storage = storage_of(bucket)
    link.cut(11)
    assert all(storage.each(storage.stat, [join(source, "part-0")] * 32))
    assert link.dropped >= 32


@pytest.mark.slow
def test_an_upload_in_parts_survives_an_outage(bucket, link):
    storage, path, data = storage_of(bucket), fresh(bucket), os.urandom(9 << 20)
    with storage.create(path) as file:
        file.write(data)
        link.cut(10)
        file.write(data)
    assert link.dropped and storage.read(path) == data * 2


@pytest.mark.slow
def test_rights_to_two_prefixes_of_a_bucket_are_enough(bucket, source, monkeypatch, request):
    if request.node.callspec.params["bucket"] != "s3":
        pytest.skip("the policy is put in front of moto")
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication as Moto

    output, answer = fresh(bucket), Moto.__call__
    allowed = tuple(join(path.removeprefix("s3://bucket/"), "") for path in (source, output))

    def guarded(app, environ, start):
        prefix = parse_qs(environ["QUERY_STRING"]).get("prefix", [""])[0]
        key = environ["PATH_INFO"].removeprefix("/bucket").lstrip("/") or prefix
        is_denied = key.endswith("secret") and not prefix
        if (key.startswith(allowed) and not is_denied) or environ["QUERY_STRING"] == "delete":
            return answer(app, environ, start)
        start("403 Forbidden", [])
        return []

    storage_of(bucket).write(secret := join(output, ".secret"), b"")
    monkeypatch.setattr(Moto, "__call__", guarded)
    run_build(Options(input=source, output=output, **OPTIONS))
    assert verify(output).faults == []
    for path in (secret, fresh(bucket)):
        with pytest.raises(PreshuffleError, match="is denied"):
            storage_of(bucket).stat(path)


def test_a_file_that_is_replaced_is_never_read_as_a_mixture(bucket):
    if bucket.startswith("gs:"):
        pytest.skip("the emulator ignores the condition: test_failures.py checks that it is sent")
    storage, path = storage_of(bucket), fresh(bucket)
    storage.write(path, b"a" * 200_000)
    with storage.open(path) as file:
        assert file.read(1) == b"a"
        storage.write(path, b"b" * 200_000)
        with pytest.raises(FileNotFoundError, match="replaced"):
            file.read()
