"""Builds from S3 to S3 on a master and two workers, first Flink's and then Spark's.

A job takes about a minute, so most of the builds also meet a fault. The gateway holds a request to
stop the job at the place where the fault is to strike.
"""

import contextlib
import platform
import shutil
import signal
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.cluster.network import PATIENCE, ROOT, SOFTWARE, wait_until
from tests.cluster.store import BUCKET
from tests.media_files import mask, photo, put, recording, tar_of
from tests.support import command, example, write_records
from tests.tiny_tokenizer import write_tokenizer

PURE = "--class-by=label", "--batching=pure", "--batch-size=8", "--shards=8"
# All the nodes share this machine's cores, so a second Python on each would only add its start-up.
ONE_PYTHON = "--sdk_worker_parallelism=1"


@dataclass
class Input:
    """The same files here and in the store. Both folders have one name, which names the source."""

    folder: Path
    url: str

    @property
    def size(self):
        return sum(path.stat().st_size for path in self.folder.iterdir())


@pytest.fixture(scope="session")
def records(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("records", numbered=False)
    for file in range(4):
        ids = range(1500 * file, 1500 * (file + 1))
        examples = (example(id=i, label=f"c{i * i % 11}", pad="x" * 4000) for i in ids)
        write_records(folder / f"{file}.tfrecord", examples)
    return Input(folder, store.upload(folder, "records"))


@pytest.fixture(scope="session")
def table(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table", numbered=False)
    for file in range(4):
        rows = (
            f"{i},{'abbbcc'[i % 6]},{i / 7},{i % 499}\n"
            for i in range(600 * file, 600 * (file + 1))
        )
        (folder / f"{file}.csv").write_text("id,kind,score,user\n" + "".join(rows))
    return Input(folder, store.upload(folder, "table"))


class Job:
    """A driver, and the output that it builds."""

    def __init__(self, cluster, store, folder):
        self.cluster, self.store, self.folder = cluster, store, folder
        self.output = f"built/{uuid.uuid4().hex}"

    def start(self, *flags, **environment):
        with (self.folder / "stderr").open("w") as stderr:
            self.driver = subprocess.Popen(
                [
                    *self.cluster.submit(**environment),
                    f"--output=s3://{BUCKET}/{self.output}",
                    *flags,
                ],
                stdout=subprocess.DEVNULL,
                stderr=stderr,
            )

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def wait_for(self, condition, what):
        wait_until(lambda: condition() or self.driver.poll() is not None, what)
        assert condition(), f"The driver ended before {what}.\n{self.stderr}"

    def held_at(self, trap):
        """The node of the worker whose request the trap has caught."""
        self.wait_for(lambda: trap.caught, "the job came to the trap")
        return self.cluster.workers[trap.caught.node]

    def is_writing(self, request):
        """A worker stores a shard, or a part of one, in the staging folder."""
        is_ours = request.node != "driver" and request.path.startswith(f"/{BUCKET}/{self.output}/.")
        return (
            is_ours
            and request.method == "PUT"
            and ("/parts/" in request.path or "-e0" in request.path)
        )

    def status(self):
        return self.driver.wait(PATIENCE)

    def files(self):
        return self.store.names(self.output)

    def assert_equals_local(self, local_command):
        """The same files, and the same bytes in all but those that record where the input lay."""
        local = self.folder / "local"
        subprocess.run([*local_command, f"--output={local}"], check=True, stdout=subprocess.DEVNULL)
        names = {str(path.relative_to(local)) for path in local.rglob("*") if path.is_file()}
        assert self.files() == names
        compared = sorted(names - {"manifest.json", "_tables/files.parquet"})
        assert any("-of-" in name for name in compared)
        read = self.store.read
        assert [n for n in compared if read(f"{self.output}/{n}") != (local / n).read_bytes()] == []

    def begun(self, data, *flags):
        """Builds a dataset from all but the last file. Gives the flag that continues it, for the
        cluster and for here."""
        old, source = self.folder / "old", f"--input={data.folder.name}={data.folder}/[012].*"
        subprocess.run(command("build", source, f"--output={old}", "--quiet", *flags), check=True)
        url = self.store.upload(old, f"old/{uuid.uuid4().hex}")
        return f"--continue-from={url}", f"--continue-from={old}"

    def assert_builds(self, data, *flags):
        assert self.status() == 0, self.stderr
        self.assert_equals_local(command("build", f"--input={data.folder}", *flags))


@pytest.fixture
def job(cluster, store, tmp_path):
    return Job(cluster, store, tmp_path)


def test_pure_batches_are_built_by_both_workers_in_two_passes(job, cluster, store, records):
    job.start(f"--input={records.url}", *PURE, ONE_PYTHON)
    job.assert_builds(records, *PURE)

    writers = {request.node for request in store.gateway.requests if job.is_writing(request)}
    assert writers == set(cluster.workers)
    assert records.size <= store.bytes_read("records") <= 2 * records.size


def test_a_continued_table_outlasts_a_dead_python_and_a_lost_store(job, cluster, store, table):
    flags = (
        *("--class-by=kind", "--weights=a=2,b=1,c=1", "--batching=stratified", "--batch-size=8"),
        *("--split=train=0.8,test=0.2", "--shards=2", "--unique-by=user", "--origins"),
    )
    there, here = job.begun(table, *flags)

    def is_reading(request):
        return request.node != "driver" and request.path.startswith(f"/{BUCKET}/table/")

    with store.gateway.trap(job.is_writing) as writing, contextlib.ExitStack() as outage:
        with store.gateway.trap(is_reading) as reading:
            job.start(f"--input={table.url}", there, "--at-step=100", ONE_PYTHON)
            assert job.held_at(reading).kill("worker.py")
        job.held_at(writing)
        for worker in cluster.workers.values():
            outage.enter_context(worker.cut_off_from("gateway"))
        writing.opened.set()
        time.sleep(10)
    job.assert_builds(table, here, "--at-step=100")


def test_packed_text_is_continued_with_a_map_and_tokenizer_of_the_driver(job, cluster, table):
    tokenizer = write_tokenizer(
        cluster.driver.disk / "model", ["?", "</s>", *map(str, range(2400))]
    )
    script = cluster.driver.disk / "keep.py"
    script.write_text(
        "def cheap(table):\n"
        "    table = table.filter(table['score'].to_numpy() < 200)\n"
        "    texts = [f'{i} ' * (i % 40) for i in table['id'].to_pylist()]\n"
        "    return table.append_column('text', [texts]) if texts else table\n"
    )
    flags = (
        *("--format=parquet", "--class-by=kind", "--batching=pure", "--batch-size=8", "--shards=2"),
        *("--pack-length=32", "--split=train=0.9,test=0.1", "--split-by=@content"),
    )
    there, here = job.begun(table, f"--map={script}:cheap", f"--tokenizer={tokenizer}", *flags)
    flags = "--at-step=40", "--stage=60:a=1,b=3,c=1", "--stage=10:uniform", "--dedup-by=user,kind"
    own_files = "--map=keep.py:cheap", "--tokenizer=model"
    job.start(f"--input={table.url}", there, *own_files, *flags, ONE_PYTHON)
    job.assert_builds(table, here, *flags)


def test_speech_and_masks_come_from_tars(job, store, tmp_path):
    def sample(n):
        sound = recording(1 + n % 5, "FLAC")
        return (f"{n}.flac", sound), (f"{n}.jpg", photo(n)), (f"{n}.mask.png", mask())

    shards = {
        f"{file}.tar": tar_of([member for n in range(file, 40, 2) for member in sample(n)])
        for file in range(2)
    }
    folder = put(tmp_path / "tars", shards)
    tars = Input(folder, store.upload(folder, "tars"))
    flags = "--format=parquet", "--length-by=duration", "--batch-tokens=20", "--shards=2"
    job.start(f"--input={tars.url}", *flags, ONE_PYTHON)
    job.assert_builds(tars, *flags)


def test_tfds_outlasts_a_worker_killed_during_the_shuffle(job, cluster, store, records):
    flags = "--format=tfds", "--name=pets", "--batch-size=8", "--shards=2", "--length-by=id"

    def is_scattering(request):
        """The second pass over the input is under way, and sends records to their ranges."""
        is_parcel = request.method == "PUT" and "/parcels/" in request.path
        return is_parcel and store.bytes_read("records") > 1.3 * records.size

    with store.gateway.trap(is_scattering) as trap:
        job.start(f"--input={records.url}", *flags, ONE_PYTHON)
        victim = job.held_at(trap)
        assert not any(map(job.is_writing, store.gateway.requests))
        cluster.crash(victim)
    job.assert_builds(records, *flags)


def test_a_pipeline_of_ones_own_outlasts_a_worker_killed_during_the_writing(job, cluster, store):
    # Here the examples pass through the engine, and a large input would spill from Spark's cache.
    spill = ["--storage_level=DISK_ONLY"] if cluster.name == "spark" else []
    program = shutil.copy(Path(__file__).with_name("own_pipeline.py"), cluster.driver.disk)
    with store.gateway.trap(job.is_writing) as trap:
        job.start(ONE_PYTHON, *spill, COMMAND="python own_pipeline.py")
        cluster.crash(job.held_at(trap))
    assert job.status() == 0, job.stderr
    job.assert_equals_local([sys.executable, program])


def test_an_interrupted_driver_cancels_its_job(job, cluster, store, table):
    with store.gateway.trap(lambda request: request.node != "driver") as trap:
        job.start(f"--input={table.url}", ONE_PYTHON)
        job.held_at(trap)
        assert cluster.running_jobs()
        job.driver.send_signal(signal.SIGINT)
        assert job.status() == 130, job.stderr
        assert job.stderr.endswith("The job has been cancelled.\nInterrupted.\n")
        # The request is still held, so the job cannot have come to its end by itself.
        wait_until(lambda: not cluster.running_jobs(), "the job has ended")
    assert job.files() == set()


def test_a_driver_that_has_lost_contact_deletes_nothing(job, cluster, store, table):
    def is_concluding(request):
        return request.method == "PUT" and request.path.endswith("/classes.parquet")

    with store.gateway.trap(is_concluding) as trap:
        job.start(f"--input={table.url}", ONE_PYTHON)
        job.held_at(trap)
        staged = {name for name in job.files() if "/dataset/" in name}
        assert any("-of-" in name for name in staged)
        # The job server would look for the master for minutes. The store stays within reach.
        with cluster.driver.cut_off_from("master"):
            assert cluster.driver.kill("-jar /tmp/jars/")
            assert job.status() == 1
        assert "lost contact" in job.stderr
        assert job.files() >= staged
    if cluster.name == "flink":  # A Spark job lives in its job server.
        wait_until(lambda: not cluster.running_jobs(), "the job has ended")
        job.assert_equals_local(command("build", f"--input={table.folder}"))


@pytest.mark.parametrize("difference", ["everything", "preshuffle", "no Beam"])
def test_a_worker_that_differs_fails_the_job_at_once(job, cluster, table, difference):
    """The other worker is sound, and could do the whole job by the engine's retries."""
    odd = cluster.workers["worker2"]
    if difference == "everything":
        cluster.install_worker(odd, f"{SOFTWARE}/other-python/bin/python")
        python = next((ROOT / ".cluster/other-python/lib").glob("python3.??")).name[6:]
        theirs = f"worker2 has no preshuffle, Beam 2.77.0 and Python {python}"
    elif difference == "preshuffle":
        record = odd.disk / "other" / "preshuffle-0.0.1.dist-info"
        record.mkdir(parents=True, exist_ok=True)
        (record / "METADATA").write_text("Name: preshuffle\nVersion: 0.0.1\n")
        cluster.install_worker(odd, "/usr/bin/env -S PYTHONPATH=/tmp/other python")
        theirs = "worker2 has preshuffle 0.0.1"
    else:
        cluster.install_worker(odd, f"{SOFTWARE}/python/bin/python -S")
        theirs = "has neither preshuffle nor Beam"

    job.start(f"--input={table.url}", ONE_PYTHON)
    job.wait_for(cluster.running_jobs, "the job has started")
    # An engine that had waited for the worker would report only its own timeout, with status 1.
    assert job.status() == 2, job.stderr
    assert theirs in job.stderr
    assert f"driver has preshuffle {version('preshuffle')}" in job.stderr
    python = ".".join(platform.python_version_tuple()[:2])
    assert f"Beam {version('apache-beam')} and Python {python}" in job.stderr
    wait_until(lambda: not cluster.running_jobs(), "the job has ended")
    if cluster.name == "flink":  # Only Flink pauses between retries. After the last it says FAILED.
        assert cluster.state_of_last_job() == "CANCELED"
    assert job.files() == set()
