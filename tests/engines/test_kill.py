"""kill -9 of one of two worker processes, and of the driver. For local builds, see tests/faults."""

import contextlib
import os
import subprocess
import sys
import time

import psutil
import pytest

from tests.faults.process import IN_PARTS
from tests.faults.scene import CONCLUDING, FLAGS, JOINING, READING, STAGED, WRITING

PUBLISHING = r"rename out/train-e0000-00001.*"
CLEARING = r"rmtree out/.preshuffle/\w+"
PATIENCE = 120


@pytest.fixture
def overwrite_until(scene, stopping_worker):
    """Starts a build, and gives its driver, the worker at the operation, and all it has started."""
    started = []

    def start(operation, runner):
        scene.reset(old=True)
        flags = [
            *("--input=in", "--output=out", "--overwrite", *FLAGS, *runner),
            *("--environment_type=PROCESS", "--sdk_worker_parallelism=2"),
            f"--environment_option=process_command={stopping_worker(scene.folder, operation)}",
        ]
        code = f"{IN_PARTS}import runpy; runpy.run_module('preshuffle', run_name='__main__')"
        driver = psutil.Popen(
            [sys.executable, "-c", code, "build", *flags],
            cwd=scene.folder,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(driver)
        link = scene.folder / "stopped"
        wait_until(lambda: link.is_symlink() or driver.poll() is not None)
        assert link.is_symlink(), driver.stderr.read()
        worker, offspring = psutil.Process(int(os.readlink(link))), driver.children(recursive=True)
        started.extend([worker, *offspring])
        return driver, worker, offspring

    yield start
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_reports_a_death(driver):
    _, stderr = driver.communicate(timeout=PATIENCE)
    assert driver.returncode == 1, stderr
    assert "A Python worker has died" in stderr


@pytest.mark.parametrize(
    "operation", [READING, WRITING, JOINING, CONCLUDING, STAGED, PUBLISHING, CLEARING]
)
def test_a_killed_worker_leaves_the_old_dataset_or_the_new(
    server, scene, overwrite_until, operation
):
    driver, worker, _ = overwrite_until(operation, server)
    worker.kill()
    assert_reports_a_death(driver)
    assert scene.found() == ("new" if operation in (PUBLISHING, CLEARING) else "old")
    scene.rebuild()
    assert scene.holds("new")


def test_a_job_server_that_the_build_started_reports_it_too(engine, scene, overwrite_until):
    driver, worker, offspring = overwrite_until(WRITING, engine.own_server)
    worker.kill()
    assert_reports_a_death(driver)
    wait_until(lambda: all(map(has_ended, offspring)))
    assert scene.found() == "old"


def test_a_job_server_and_its_workers_end_with_a_killed_driver(engine, scene, overwrite_until):
    driver, worker, offspring = overwrite_until(WRITING, engine.own_server)
    assert worker in offspring
    driver.kill()
    driver.communicate()
    wait_until(lambda: all(map(has_ended, offspring)))
    assert scene.found() == "old"
    scene.rebuild()
    assert scene.holds("new")
