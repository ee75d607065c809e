"""One contract for the disk and for each remote store, through its real driver."""

import gc
import glob
import io
import multiprocessing
import os
import pickle
import random

import numpy as np
import pytest

from preshuffle.options.source import Source
from preshuffle.sources.files import files_of
from preshuffle.sources.store_listing import Listing
from preshuffle.storage import Section, buckets, join, local, storage_of
from preshuffle.storage.streams import PART, Download
from tests.stores import REMOTE, contents, fresh, serve, upload

NAMES = [
    "a.tfrecord",
    "a-b/x.tfrecord",
    "a/x.tfrecord",
    "a/deep/er/y.tfrecord",
    "a/deep/z.txt",
    "a/.hidden/w.tfrecord",
    "b/x.tfrecord",
    "b/é ü+%41&#=.txt",
    "c[1]/x.tfrecord",
]


@pytest.fixture(scope="module", params=["disk", *REMOTE])
def root(request, tmp_path_factory):
    if request.param == "disk":
        yield str(tmp_path_factory.mktemp("disk"))
    else:
        with serve(request.param) as bucket:
            yield bucket


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    for name in NAMES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return folder


@pytest.fixture(scope="module")
def tree(root, original):
    return upload(original, fresh(root))


@pytest.fixture
def storage(root):
    return pickle.loads(pickle.dumps(storage_of(root)))


def test_files_are_listed_and_read(storage, tree):
    assert contents(tree) == {name: name.encode() for name in NAMES}
    assert storage.children(tree) == ["a", "a-b", "a.tfrecord", "b", "c[1]"]
    assert storage.children(join(tree, "none")) == storage.children(join(tree, NAMES[0])) == []
    found = sorted(storage.walk(join(tree, "a"), lambda name: name in (".hidden", "er")))
    assert found == [storage.stat(join(tree, name)) for name in ("a/deep/z.txt", "a/x.tfrecord")]


def test_only_a_file_has_a_stat(storage, root, tree):
    assert storage.stat(join(tree, "a.tfrecord")).size == len("a.tfrecord")
    assert [storage.stat(p) for p in (root, tree, join(tree, "a"), join(tree, "no"))] == [None] * 4
    assert storage.absolute(tree + "/") == tree


def test_only_a_folder_is_one(storage, root, tree):
    assert all(map(storage.is_folder, (root, tree, join(tree, "a"))))
    assert not any(storage.is_folder(join(tree, name)) for name in ("a.tfrecord", "a-", "none"))


@pytest.mark.parametrize(
    "pattern",
    [
        "*",
        "a*",
        "a",
        "*/x.*",
        "?/*",
        "[ab]/x.tfrecord",
        "**/*.tfrecord",
        "a/**/z.txt",
        "a/.*",
        "z*",
        "a**",
        "*/x**",
    ],
)
def test_globs_match_as_they_do_on_a_disk(storage, tree, original, pattern):
    expected = glob.glob(pattern, root_dir=original, recursive=True)
    assert sorted(storage.glob(join(tree, pattern))) == sorted(join(tree, x) for x in expected)


def test_a_forked_process_reads_and_its_parent_sees_what_it_writes(storage, root):
    folder = fresh(root)
    storage.write(join(folder, "a"), b"a")
    assert storage.children(folder) == ["a"]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: storage.write(join(folder, "b"), storage.read(join(folder, "a")))
    )
    child.start()
    child.join(60)
    child.kill()
    assert storage.children(folder) == ["a", "b"]
    assert storage.read(join(folder, "b")) == b"a"


def test_a_scan_makes_few_requests_and_a_jump_a_small_one():
    sizes = []
    download = Download("x", 100 << 20, lambda a, b: sizes.append(b - a) or bytes(b - a))
    with io.BufferedReader(download) as file:
        while file.read(10_000):
            pass
        assert len(sizes) < 25 and sum(sizes) == 100 << 20
        file.seek(50 << 20)
        file.read(10)
        assert sizes[-1] < 100_000
        file.read(40 << 20)
        assert max(sizes) <= 2 * PART


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["", "/*", "/a/*.tfrecord", "/?/**", "/a*", "/c[1]"])
def test_a_listing_that_is_spread_over_workers_finds_the_same_files(
    storage, tree, original, pattern, monkeypatch
):
    if storage.local:
        pytest.skip("one worker lists a disk")
    monkeypatch.setattr(buckets, "LISTED_ALONE", 1)
    monkeypatch.setattr(buckets, "SECTIONS", 3)
    listing = Listing(source := Source(path=tree + pattern))
    entries = reversed(list(listing.divide()))
    stats = [x for at in entries for x in (storage.files_in(at) if type(at) is Section else [at])]
    assert files_of(source, listing.select(stats)) == files_of(source)
    monkeypatch.setattr(buckets, "PAGE", 2)
    on_disk = files_of(Source(path=f"{original}{pattern}"))
    assert [(f.name, f.size) for f in files_of(source)] == [(f.name, f.size) for f in on_disk]


def test_on_fuse_the_stamp_leaves_out_the_inode(tmp_path, monkeypatch):
    device = tmp_path.stat().st_dev
    mounts, stamps = tmp_path / "mountinfo", []
    monkeypatch.setattr(local, "_MOUNTS", mounts)
    monkeypatch.setattr(local, "_is_fuse", local._is_fuse.__wrapped__)
    for kind in ("ext4", "fuse.gcsfuse"):
        mounts.write_text(f"36 1 {os.major(device)}:{os.minor(device)} / /data rw - {kind} x rw\n")
        stamps.append(storage_of("/").stat(str(mounts)).stamp.partition(":")[0])
    assert stamps == [str(mounts.stat().st_ino), "0"]


def test_a_range_is_short_at_the_end(storage, tree):
    ranges = [(2, 2), (2, 0), (4, 99)]
    found = [storage.read_range(join(tree, "a.tfrecord"), *each) for each in ranges]
    assert found == [b"tf", b"", b"record"]


def test_a_file_url_is_a_local_path():
    assert storage_of("file:///a/b/").absolute("file:///a/b/") == "/a/b"


def test_a_missing_file_is_named(storage, tree):
    for attempt in (storage.open, storage.read, lambda path: storage.link(path, path + "2")):
        with pytest.raises(FileNotFoundError) as caught:
            attempt(join(tree, "none"))
        assert caught.value.filename == join(tree, "none")


@pytest.mark.parametrize("size", [0, 100, 8 << 20, (16 << 20) + 5])
def test_what_is_written_is_read_back_from_anywhere(storage, root, size):
    path, data = fresh(root), np.random.default_rng(0).bytes(size)
    with storage.create(path) as file:
        file.write(np.frombuffer(data[:7], np.uint8))
        file.write(data[7:])
        assert file.tell() == size
        assert storage.stat(path) is None
    twin, choose = io.BytesIO(data), random.Random(0)
    with storage.open(path) as file:
        assert file.read(12) + file.read() == data
        for _ in range(8):
            at, count = choose.randint(0, size + 9), choose.choice([0, 1, 70_000, 9 << 20])
            assert file.seek(at) == twin.seek(at)
            buffer = np.zeros(count, np.uint8)
            assert buffer[: file.readinto(buffer)].tobytes() == twin.read(count)
        assert file.seek(0, io.SEEK_END) == size
    storage.delete(path)


@pytest.mark.parametrize("size", [100, 9 << 20])
def test_a_failed_write_leaves_the_old_file(storage, root, size):
    folder = fresh(root)
    storage.write(join(folder, "file"), b"old")
    with pytest.raises(ZeroDivisionError), storage.create(join(folder, "file")) as file:
        file.write(bytes(size))
        raise ZeroDivisionError
    del file
    gc.collect()
    assert contents(folder) == {"file": b"old"}


def test_the_stamp_follows_the_content(storage, root):
    path = fresh(root)
    storage.write(path, b"one")
    before = storage.stat(path)
    storage.write(path, b"two")
    assert storage.stat(path).stamp != before.stamp


def test_a_link_replaces_and_outlives_its_original(storage, root):
    folder = fresh(root)
    storage.write(join(folder, "staged/file"), b"new")
    storage.write(join(folder, "staged-not/file"), b"old")
    for _ in range(2):
        storage.link(join(folder, "staged/file"), join(folder, "staged-not/file"))
        assert contents(folder) == {"staged/file": b"new", "staged-not/file": b"new"}
    for _ in range(2):
        storage.delete_tree(join(folder, "staged"))
        storage.delete(join(folder, "staged/file"))
    assert contents(folder) == {"staged-not/file": b"new"}
