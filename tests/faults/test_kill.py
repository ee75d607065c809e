"""kill -9, Ctrl-C and SIGTERM."""

import re
import signal

import psutil
import pytest

from preshuffle import DataError
from preshuffle.verify.dataset_checks import verify
from tests.faults.scene import CONCLUDING, JOINING, READING, SCATTERING, SPILLING, STAGED, WRITING

pytestmark = pytest.mark.slow

PHASES = [READING, SPILLING, WRITING, JOINING, CONCLUDING]
COMMIT = [
    r"remove out/manifest.json",
    r"remove out/train-e0001-00001.*",
    r"rename out/train-e0000-00001.*",
    r"rename out/_tables/counts.*",
    r"rename out/manifest.json",
    r"remove .*/dataset/manifest.json",
    r"rmtree out/.preshuffle/\w+",
]


def kill_at(scene, operation, *flags, **settings):
    with scene.start(*flags, stop_at=operation, **settings) as process:
        process.wait_until_stopped()
        assert psutil.Process(process.pid).children(recursive=True) == []
        assert process.finish(signal.SIGKILL) == -signal.SIGKILL


@pytest.mark.parametrize("operation", [*PHASES, STAGED, *COMMIT])
def test_a_killed_overwrite_leaves_the_old_dataset_or_the_new(scene, operation):
    scene.reset(old=True)
    kill_at(scene, operation, "--overwrite")
    is_published = operation in COMMIT[1:]
    assert scene.found() == ("new" if is_published else "old")
    scene.rebuild()
    assert scene.holds("new")


@pytest.mark.parametrize("operation", [SCATTERING, WRITING])
def test_a_kill_while_records_are_spilled_leaves_the_old_dataset(scene, operation):
    scene.reset(old=True)
    kill_at(scene, operation, "--overwrite", spilled=True)
    assert scene.found() == "old"
    with scene.start("--overwrite", spilled=True) as process:
        assert process.finish() == 0
    assert scene.holds("new")


@pytest.mark.parametrize("operation", [SPILLING, JOINING, STAGED])
def test_a_killed_first_build_leaves_no_dataset_and_needs_no_overwrite(scene, operation):
    kill_at(scene, operation)
    assert [path.name for path in scene.out.iterdir()] == [".preshuffle"]
    with pytest.raises(DataError, match="no manifest"):
        verify(str(scene.out))
    with scene.start() as process:
        assert process.finish() == 0
    assert scene.holds("new")


def test_a_kill_while_finishing_a_killed_commit_loses_nothing(scene):
    scene.reset(old=True)
    kill_at(scene, r"rename out/train-e0000-00001.*", "--overwrite")
    kill_at(scene, r"rename out/train-e0000-00000.*", "--overwrite")
    assert scene.found() == "new"
    scene.rebuild()
    assert scene.holds("new")


def test_the_next_build_clears_a_temporary_folder_elsewhere(scene):
    temp = scene.folder / "temp"
    temp.mkdir()
    (temp / "mine.txt").write_text("not preshuffle's")
    kill_at(scene, WRITING, "--temp-dir", temp)
    assert list(temp.glob("preshuffle-*/*"))
    scene.rebuild()
    assert [path.name for path in temp.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize(
    ("operation", "workers", "number"),
    [
        (READING, 2, signal.SIGINT),
        (SPILLING, 1, signal.SIGINT),
        (WRITING, 2, signal.SIGINT),
        (JOINING, 2, signal.SIGTERM),
    ],
)
def test_an_interrupt_stops_the_workers_and_cleans_up(scene, operation, workers, number):
    scene.reset(old=True)
    temp = scene.folder / "temp"
    flags = "--overwrite", "--temp-dir", temp, "--workers", workers
    with scene.start(*flags, stop_at=operation) as process:
        process.wait_until_stopped()
        assert process.finish(number) == 128 + number
        assert process.log("stderr").splitlines()[-1] == "Interrupted."
        assert not re.search(STAGED, process.log("operations"))
    assert scene.holds("old")
    assert not list(temp.glob("*"))


def test_an_interrupt_in_the_commit_leaves_the_new_dataset(scene):
    scene.reset(old=True)
    with scene.start("--overwrite", stop_at=r"rename out/train-.*") as process:
        process.wait_until_stopped()
        assert process.finish(signal.SIGINT) == 130
    assert scene.found() == "new"
