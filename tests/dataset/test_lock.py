"""One build at a time: the lock of a driver, and the lease of a job that has no driver."""

import contextlib
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from preshuffle import Options, UsageError
from preshuffle.dataset.staging import Staging
from preshuffle.errors import JobMayBeRunning
from preshuffle.options import DestinationOptions
from preshuffle.storage import join, lease, remote, storage_of
from preshuffle.storage.base import LockHeld
from preshuffle.writing.destination import claim, start_unattended
from tests.stores import REMOTE, contents, fresh, serve


@pytest.fixture(scope="module", params=["disk", *REMOTE])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def root(kind, tmp_path_factory):
    disk = contextlib.nullcontext(str(tmp_path_factory.mktemp("disk")))
    with disk if kind == "disk" else serve(kind) as folder:
        yield folder


@pytest.fixture
def output(root, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.1)
    return fresh(root)


def target(output):
    return DestinationOptions.of(Options(output=output))


def start_with_driver(output):
    with claim(Staging.new(output), target(output)):
        pass


def start_without_driver(output):
    start_unattended(Staging.new(output), target(output))


def half_done(staging):
    storage_of(staging.output).write(part := join(staging.parts, "0"), b"half done")
    return lambda: storage_of(part).stat(part) is not None


@pytest.mark.parametrize("start", [start_with_driver, start_without_driver])
def test_a_second_build_is_refused_while_a_driver_holds_the_output(output, start):
    with claim(first := Staging.new(output), target(output)):
        is_intact = half_done(first)
        with pytest.raises(UsageError, match="Another build is writing"):
            start(output)
        assert is_intact()
    start(output)
    assert contents(output) == {}
    assert not os.path.exists(output)


def test_the_lock_of_a_killed_driver_lapses(output, monkeypatch):
    def die():
        with claim(staging := Staging.new(output), target(output)):
            half_done(staging)
            os._exit(0)

    driver = multiprocessing.get_context("fork").Process(target=die)
    driver.start()
    driver.join(60)
    driver.kill()
    assert len(contents(output)) >= 2
    monkeypatch.setattr(remote, "LOCK_SECONDS", 0.3)
    start_with_driver(output)
    assert contents(output) == {}


@pytest.mark.parametrize("stale", [False, True])
def test_of_two_that_ask_at_the_same_moment_one_gets_the_lock(output, kind, stale, monkeypatch):
    if kind not in ("s3", "gs", "seaweedfs"):
        pytest.skip("this is for the stores that have conditional writes")
    storage, path = storage_of(output), join(output, "lock")
    if stale:
        storage.write(path, b"1000000000 a dead build")
    write_if, both_have_looked, turn = (
        type(storage)._write_if,
        threading.Barrier(2),
        threading.Lock(),
    )
    done, written = threading.Barrier(2), set()

    def write_together(*arguments):
        if (name := threading.current_thread().name).startswith("asker") and name not in written:
            written.add(name)
            both_have_looked.wait(60)
            with turn:  # The loser writes when the winner has seen that it has won.
                write_if(*arguments)
                winners.append(lease.Lease(storage, path).read()[1])
        else:
            write_if(*arguments)

    def ask(_):
        try:
            with storage.lock(path):
                done.wait(60)
                return "held"
        except LockHeld:
            done.wait(60)
            return "refused"

    winners = []
    monkeypatch.setattr(type(storage), "_write_if", write_together)
    with ThreadPoolExecutor(2, "asker") as pool:
        assert sorted(pool.map(ask, range(2))) == ["held", "refused"]
    assert winners[0] == winners[1]


def test_one_that_waits_gets_the_lock_when_it_is_free(output):
    storage, path, events = storage_of(output), join(output, "lock"), []

    def wait():
        with storage.lock(path, wait=True):
            events.append("second has it")

    with ThreadPoolExecutor(1) as pool:
        with storage.lock(path):
            second = pool.submit(wait)
            time.sleep(0.3)
            events.append("first frees it")
        second.result()
    assert events == ["first frees it", "second has it"]
    assert contents(output) == {}


def test_a_holder_whose_lock_was_taken_over_leaves_it_alone(output, kind):
    if kind == "disk":
        pytest.skip("the kernel's locks do not lapse")
    storage, path = storage_of(output), join(output, "lock")
    with pytest.MonkeyPatch.context() as patch:
        renewals = []
        patch.setattr(remote, "renewing", lambda f: contextlib.nullcontext(renewals.append(f)))
        with storage.lock(path):
            storage.write(path, b"1 another")
            renewals[0]()
    assert storage.read(path) == b"1 another"


@pytest.mark.parametrize("start", [start_with_driver, start_without_driver])
def test_a_retry_is_refused_while_the_workers_of_an_earlier_try_are_active(
    output, start, monkeypatch
):
    is_alive = lease.Lease.is_alive  # A busy machine may take longer than three renewals.
    monkeypatch.setattr(lease.Lease, "is_alive", lambda own, _: is_alive(own, 60))
    is_intact = half_done(job := Staging.new(output))
    with job.leased(), pytest.raises(UsageError, match="Another build is writing"):
        start(output)
    assert is_intact()


@pytest.mark.parametrize("skew", [-20, 20])
def test_a_job_is_seen_at_work_although_its_clock_differs_by_20_seconds(
    tmp_path, skew, monkeypatch
):
    job, sleeps = Staging.new(str(tmp_path)), []

    def renew_at(offset):
        now = time.time()
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now + offset)
            job.renew()

    with ThreadPoolExecutor(1) as pool:  # A worker that has ended must not hide the other.
        pool.submit(renew_at, 25).result()
    renew_at(skew - lease.RENEWAL_SECONDS)
    monkeypatch.setattr(time, "sleep", lambda _: sleeps.append(renew_at(skew)))
    assert job.is_active() and len(sleeps) == 1


def test_a_driver_that_lost_contact_and_the_next_build_both_spare_the_job(output, monkeypatch):
    with pytest.raises(JobMayBeRunning), claim(job := Staging.new(output), target(output)):
        is_intact = half_done(job)
        raise JobMayBeRunning
    start_with_driver(output)
    assert is_intact()
    monkeypatch.setattr("preshuffle.dataset.staging._LEASE_SECONDS", 0)
    start_with_driver(output)
    assert contents(output) == {}


def test_a_worker_that_outlasts_its_job_does_not_bring_the_lease_back(output, monkeypatch):
    renewals, job = [], Staging.new(output)
    monkeypatch.setattr(lease, "renewing", lambda f: contextlib.nullcontext(renewals.append(f)))
    with job.leased():
        assert job.is_leased()
        job.clear()
        renewals[0]()
    assert contents(output) == {}
