"""Full disks, and folders that cannot be written to."""

import re
import resource
import shutil

import pytest

from tests.faults.process import Process
from tests.faults.scene import (
    CONCLUDING,
    FLAGS,
    JOINING,
    OPTIONS,
    SCATTERING,
    SPILLING,
    WRITING,
    Scene,
    tree,
)
from tests.layouts import write_table
from tests.support import build, example, shard_bytes, write_records

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "operation", [SPILLING, WRITING, JOINING, CONCLUDING, r"rename .*/obsolete.json"]
)
def test_an_output_disk_that_fills_up(scene, disk, operation):
    on_disk = Scene(shutil.copytree(scene.folder, disk.path / "scene"))
    on_disk.reset(old=True)
    arguments = "build", "--input", on_disk.folder / "in", "--output", on_disk.out, "--overwrite"
    with Process(on_disk.folder, *arguments, *FLAGS, stop_at=operation) as process:
        process.wait_until_stopped()
        disk.fill()
        assert process.finish() == 1
        assert re.search(r"No space left on device: .*/out/.*\nFree some space", process.error())
    assert on_disk.holds("old")


def test_a_temporary_disk_that_fills_up(scene, disk):
    scene.reset(old=True)
    with scene.start("--overwrite", "--temp-dir", disk.path, stop_at=r"read in/.*") as process:
        process.wait_until_stopped()
        disk.fill()
        assert process.finish() == 1
        assert f"No space left on device: {disk.path}/" in process.error()
        assert "put --output or --temp-dir on a larger disk" in process.error()
    assert scene.holds("old")
    assert tree(disk.path) == ["filler"]
    scene.rebuild(temp_dir=scene.folder / "temp")
    assert scene.holds("new")


def test_a_temporary_disk_that_fills_up_with_spilled_records(scene, disk):
    scene.reset(old=True)
    (temp := scene.folder / "temp").symlink_to(disk.path)
    flags = "--overwrite", "--temp-dir", temp, "--epochs=2"
    with scene.start(*flags, stop_at=SCATTERING, spilled=True) as process:
        process.wait_until_stopped()
        disk.fill()
        assert process.finish() == 1
        assert f"No space left on device: {temp}/" in process.error()
    assert scene.holds("old")
    assert tree(disk.path) == ["filler"]


@pytest.mark.parametrize("small", ["--output", "--temp-dir"])
def test_a_disk_that_is_too_small_is_refused_before_any_example_moves(scene, disk, small):
    places = {"--output": scene.out, "--temp-dir": scene.folder / "temp"} | {small: disk.path / "x"}
    flags = [item for pair in places.items() for item in pair] + ["--epochs", 30]
    flags += ["--compression=none"]  # Or else the dataset would fit.
    with scene.start(*flags) as process:
        assert process.finish() == 1
        error = process.error()
        assert re.search(rf"needs [\d.]+ MiB .* disk of {disk.path}/x.*\nFree .*{small}", error)
        assert "shuffle:" not in process.log("stderr")
    assert set(tree(disk.path)) <= {"x"}
    with Process(scene.folder, "plan", "--input", "in", *FLAGS, *flags) as process:
        assert process.finish() == 0, process.log("stderr")
        assert re.search(rf"warning: The build needs .* {disk.path}/x", process.log("stderr"))
    places[small] = scene.folder / "larger"
    with scene.start(*flags, small, places[small]) as process:
        assert process.finish() == 0, process.log("stderr")
    build(
        scene.folder / "in",
        scene.folder / "plain",
        **OPTIONS | {"compression": "none"},
        overwrite=True,
    )
    first = shard_bytes(scene.folder / "plain")
    assert first.items() < shard_bytes(places["--output"]).items()


@pytest.mark.parametrize(
    ("format_", "compression"), [("parquet", "snappy"), ("parquet", "none"), ("jsonl", "zstd")]
)
def test_a_dataset_that_fits_once_it_is_compressed_is_built(tmp_path, disk, format_, compression):
    rows = [{"id": n, "text": "word " * 200} for n in range(10_000)]  # 10 MB, and the disk has 4.
    source = write_table(tmp_path / f"in.{format_}", rows)
    flags = "--input", source, "--output", disk.path / "x", f"--format={format_}"
    for action in ("plan", "build"):
        with Process(tmp_path, action, *flags, f"--compression={compression}") as process:
            assert process.finish() == 0 and "needs" not in process.log("stderr")
    with Process(tmp_path, "verify", disk.path / "x") as process:
        assert process.finish() == 0 and "10,000" in process.log("stdout")


def test_a_limit_on_the_size_of_files(scene):
    scene.reset(old=True)
    with scene.start("--overwrite", limits={resource.RLIMIT_FSIZE: 100_000}) as process:
        assert process.finish() == 1
        assert re.search(f"File too large: .*{scene.out}", process.error())
    assert scene.holds("old")


@pytest.mark.parametrize(
    ("flags", "cure", "followed"),
    [
        (["--shards=8"], "Lower --memory-limit", "--memory-limit=320MiB"),
        (["--memory-limit=320MiB"], "Raise --shards", "--shards=8"),
    ],
    ids=["a temporary file", "a shard"],
)
def test_the_cure_for_a_file_that_is_too_large_works(tmp_path, out, flags, cure, followed):
    records = [example(id=number, filler=bytes(20_000)) for number in range(1000)]
    write_records(tmp_path / "in.tfrecord.gz", records, "GZIP")
    arguments = "build", "--input", "in.tfrecord.gz", "--output", out, *flags
    limits = {resource.RLIMIT_FSIZE: 6 << 20}
    with Process(tmp_path, *arguments, limits=limits) as process:
        assert process.finish() == 1
        assert re.search(f"File too large: .*\n{cure}", process.error())
        assert ("--shards" in process.error()) == ("--shards" in cure)
    with Process(tmp_path, *arguments, followed, limits=limits) as process:
        assert process.finish() == 0, process.log("stderr")
    build(tmp_path / "in.tfrecord.gz", tmp_path / "free", shards=8)
    assert shard_bytes(out) == shard_bytes(tmp_path / "free")


def test_the_cure_for_too_few_open_files_works(scene):
    for most in range(6, 40):
        with scene.start(limits={resource.RLIMIT_NOFILE: most}) as process:
            if not process.finish():
                break
            last = process.error()
    assert "Too many open files" in last and "(ulimit -n)" in last
    assert scene.holds("new")


@pytest.mark.parametrize("flag", ["--output", "--temp-dir"])
def test_a_read_only_disk(scene, disk, flag):
    disk.mount("remount,ro")
    with scene.start(flag, disk.path / "x") as process:
        assert process.finish() == 1
        assert f"Read-only file system: {disk.path}/x" in process.error()
    assert not scene.out.exists()


@pytest.mark.parametrize("locked", [".", "_tables"])
def test_a_folder_without_permission(scene, locked):
    scene.reset(old=True)
    (scene.out / locked).chmod(0o555)
    with scene.start("--overwrite", unprivileged=True) as process:
        assert process.finish() == 1
        assert f"Permission denied: {scene.out}" in process.error()
    (scene.out / locked).chmod(0o755)
    assert scene.holds("old")


def test_a_read_only_input_and_dataset_can_be_read(scene, disk):
    shutil.copytree(scene.folder, disk.path / "scene")
    disk.mount("remount,ro")
    there = disk.path / "scene"
    for arguments in (
        ["build", "--input", there / "in", "--output", "out", *FLAGS],
        ["verify", there / "new"],
        ["inspect", there / "new"],
    ):
        with Process(scene.folder, *arguments) as process:
            assert process.finish() == 0, process.log("stderr")
    assert scene.holds("new")
