"""An input that changes under a build, and a second build into the same folder."""

import os
import re

import pytest

from tests.faults.scene import JOINING, READING, SPILLING, WRITING
from tests.support import example, write_classes, write_records

pytestmark = pytest.mark.slow


def rewrite(path):
    """Other records of the same size, with the old time of change, as `rsync --inplace` leaves."""
    before = path.stat()
    other = write_classes(path.parent.parent / "other", {"lemon": 3000, "banana": 1000})
    with open(path, "r+b") as file:
        file.write(other.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def append(path):
    more = write_records(path.parent.parent / "more", [example(id=0, label="fig")])
    with open(path, "ab") as file:
        file.write(more.read_bytes())


CHANGES = {
    "deleted": lambda path: path.unlink(),
    "truncated": lambda path: os.truncate(path, 1000),
    "rewritten": rewrite,
    "extended": append,
    "joined by another": lambda path: write_classes(path.with_name("c.tfrecord"), {"fig": 1}),
}
CHANGED = "in(/a.tfrecord)? changed or vanished during the build"
SURVEYING = r"read in/a.*"


@pytest.mark.parametrize(
    ("change", "operation", "cause"),
    [
        ("deleted", SURVEYING, "No such file or directory: .*/in/a.tfrecord"),
        ("truncated", SURVEYING, "in/a.tfrecord, record 20 .* cut off"),
        ("extended", SURVEYING, CHANGED),
        ("truncated", SPILLING, CHANGED),
        ("rewritten", SPILLING, CHANGED),
        ("deleted", WRITING, CHANGED),
        ("truncated", WRITING, CHANGED),
        ("rewritten", WRITING, CHANGED),
        ("joined by another", JOINING, CHANGED),
    ],
)
@pytest.mark.parametrize("spilled", [False, True])
def test_an_input_that_changes(scene, change, operation, cause, spilled):
    scene.reset(old=True)
    # With one worker, no other has the file open when it changes.
    with scene.start("--overwrite", "--workers=1", stop_at=operation, spilled=spilled) as process:
        process.wait_until_stopped()
        CHANGES[change](scene.folder / "in" / "a.tfrecord")
        assert process.finish() == 1
        assert re.search(cause, process.error())
    assert scene.holds("old")


@pytest.mark.parametrize("operation", [READING, r"rename out/train-.*"])
def test_a_second_build_into_the_folder_is_refused_and_harms_nothing(scene, operation):
    with scene.start(stop_at=operation) as first:
        first.wait_until_stopped()
        with scene.start("--overwrite", "--seed=5", output=f"{scene.out}/") as second:
            assert second.finish() == 2
            assert "Another build is writing to" in second.error()
        assert first.finish() == 0
    assert scene.holds("new")
