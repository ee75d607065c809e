"""Builds from and into object stores."""

import subprocess
import sys

import pytest

from preshuffle import DataError, Options, UsageError
from preshuffle.options.memory import Budget
from preshuffle.pipelines.runners.launch import run_build
from preshuffle.storage import join, storage_of
from preshuffle.verify.dataset_checks import verify
from tests.stores import contents, fresh, serve, upload
from tests.support import build, shard_bytes, write_classes

OPTIONS = {"class_by": "label", "batching": "pure", "batch_size": 4, "shards": 2}
SEVERAL_PARTS = Budget(workers=2, range_bytes=8192)


@pytest.fixture(scope="module", params=["s3", "gs"])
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


def test_the_files_are_those_of_a_local_build(built, local):
    ours, theirs = contents(built), contents(str(local / "out"))
    assert ours.keys() == theirs.keys()
    assert {name for name in ours if ours[name] != theirs[name]} == {"manifest.json"}
    assert verify(built).faults == []


def test_a_glob_in_a_store_is_built_onto_the_disk(source, local, out):
    build(join(source, "part-*"), out, **OPTIONS)
    assert shard_bytes(out) == shard_bytes(local / "out")


@pytest.mark.slow
def test_the_reader_reads_a_store_without_beam_or_tensorflow(built, local):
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
    with pytest.raises(DataError, match="no bucket 'bucket-not'"):
        run_build(Options(input=f"{bucket}-not/data", output=out))
    assert not out.exists()


# The emulator of Cloud Storage ignores conditions: test_failures.py checks that one is sent.
@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
def test_a_file_that_is_replaced_is_never_read_as_a_mixture(bucket):
    storage, path = storage_of(bucket), fresh(bucket)
    storage.write(path, b"a" * 200_000)
    with storage.open(path) as file:
        assert file.read(1) == b"a"
        storage.write(path, b"b" * 200_000)
        with pytest.raises(FileNotFoundError, match="replaced"):
            file.read()
