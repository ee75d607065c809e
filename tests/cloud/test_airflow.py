"""The DAG under real Airflow, with its real Beam operator."""

import logging
import os
import runpy
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from preshuffle.dataset.manifest import read_manifest
from tests.jobs import TEMPLATES, assert_same_as_local, require_loopback_only
from tests.stores import contents, serve, upload
from tests.support import build, read_records, shard_bytes, values, write_classes
from tests.tfds_support import picture, write_files

# Otherwise gcsfs asks Google's own service what kind the emulator's bucket is.
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"

TASKS = "find_labels", "build", "verify", "publish", "delete_old_nights"
PASSED = dict.fromkeys(TASKS, "success")
BEHIND = PASSED | {"publish": "skipped", "delete_old_nights": "skipped"}
FAILED = PASSED | {"verify": "failed"} | dict.fromkeys(TASKS[3:], "upstream_failed")


@pytest.fixture(scope="module")
def nightly(tmp_path_factory):
    """The DAG's module, in an Airflow of its own."""
    require_loopback_only()
    settings = {
        "AIRFLOW_HOME": tmp_path_factory.mktemp("airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": TEMPLATES / "airflow",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": 600,
        "AIRFLOW__CORE__LOAD_EXAMPLES": False,
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, str(value))
        subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True)
        patch.syspath_prepend(TEMPLATES / "airflow")
        import preshuffle_dag

        yield preshuffle_dag


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


@pytest.fixture
def run(nightly, raw, out, monkeypatch):
    """Runs the DAG for a day of March 2026; gives its states, and the paths that it published."""
    from airflow.models.asset import AssetEvent
    from airflow.utils.session import create_session
    from sqlalchemy import select

    monkeypatch.setenv("AIRFLOW_VAR_PRESHUFFLE_INPUT", str(raw))
    monkeypatch.setenv("AIRFLOW_VAR_PRESHUFFLE_OUTPUT", str(out))
    dag = nightly.preshuffle_nightly()
    for task in dag.tasks:
        task.retries = 0

    def paths():
        with create_session() as session:
            events = session.scalars(select(AssetEvent).order_by(AssetEvent.id))
            return [event.extra["path"] for event in events]

    def run_day(day):
        earlier = len(paths())
        done = dag.test(logical_date=datetime(2026, 3, day, tzinfo=UTC))
        states = {task.task_id: task.state for task in done.get_task_instances()}
        return states, paths()[earlier:]

    return run_day


def photograph(raw, day, *classes):
    """Adds 20 pictures of each class on a day of March."""
    names = [f"{name}/2026-03-{day:02}-{n}.png" for name in classes for n in range(20)]
    return write_files(raw, {name: picture(seed=list(name.encode())) for name in names})


def night(out, day):
    return out / f"2026-03-{day:02}"


def classes_of(folder):
    return list(read_manifest(str(folder)).inputs.schema["label"].names)


def labels_by_path(folder, split):
    records = read_records(folder, f"{split}-*")
    return dict(zip(values(records, "path"), values(records, "label"), strict=True))


def days_in(folder):
    paths = labels_by_path(folder, "train") | labels_by_path(folder, "test")
    return sorted({int(path.split("-")[2]) for path in paths})


def nights_in(out):
    return sorted(int(folder.name[-2:]) for folder in out.glob("2026-03-*"))


def test_three_nights_and_a_backfill(nightly, run, raw, out, monkeypatch):
    monkeypatch.setattr(nightly, "KEEP_NIGHTS", 2)
    for day, new in {1: "dog", 2: "eel", 3: "cat", 4: "bee", 5: "cow", 6: "asp"}.items():
        photograph(raw, day, *{"dog", new})

    assert run(3) == (PASSED, [str(night(out, 3))])
    options = nightly.OPTIONS | nightly.SPLITS
    assert_same_as_local(raw, night(out, 3), input_before="2026-03-03", **options)
    shutil.rmtree(out / "2026-03-03-local")
    first = shard_bytes(night(out, 3))

    # The night of the 4th is missing.
    assert run(5) == (PASSED, [str(night(out, 5))])
    assert (days_in(night(out, 3)), days_in(night(out, 5))) == ([1, 2], [1, 2, 3, 4])
    assert classes_of(night(out, 5)) == ["dog", "eel", "bee", "cat"]
    for split in ("train", "test"):
        before, after = (labels_by_path(night(out, day), split) for day in (3, 5))
        assert before and before.items() < after.items()

    # The backfill finds a class that has arrived late.
    photograph(raw, 1, "fox")
    assert run(2) == (BEHIND, [])
    assert classes_of(night(out, 2)) == ["dog", "eel", "bee", "cat", "fox"]
    assert (days_in(night(out, 2)), nights_in(out)) == ([1], [2, 3, 5])
    assert shard_bytes(night(out, 3)) == first

    shutil.rmtree(raw / "eel")
    assert run(6) == (PASSED, [str(night(out, 6))])
    assert classes_of(night(out, 6)) == ["dog", "eel", "bee", "cat", "fox", "cow"]
    assert (days_in(night(out, 6)), nights_in(out)) == ([1, 2, 3, 4, 5], [5, 6])


def test_in_a_store_a_night_is_built_once_and_makes_way(nightly, run, raw, monkeypatch):
    import fsspec
    import gcsfs

    assert gcsfs.GCSFileSystem is gcsfs.core.GCSFileSystem
    # Real tasks are processes of their own, and share no cache.
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "use_listings_cache": False})
    monkeypatch.setattr(nightly, "KEEP_NIGHTS", 1)
    write_classes(raw / "2026-03-10" / "a.tfrecord", {"ant": 60, "bee": 40})
    write_classes(raw / "2026-03-11" / "a.tfrecord", {"cat": 50})
    with serve("gs") as bucket:
        monkeypatch.setenv("AIRFLOW_VAR_PRESHUFFLE_INPUT", upload(raw, f"{bucket}/raw"))
        monkeypatch.setenv("AIRFLOW_VAR_PRESHUFFLE_OUTPUT", f"{bucket}/out/")
        first, second = f"{bucket}/out/2026-03-11", f"{bucket}/out/2026-03-12"
        assert run(11) == (PASSED, [first])
        stored = contents(first)
        assert run(11) == (PASSED, [first])
        assert contents(first) == stored and read_manifest(first).inputs.examples == 100
        assert run(12) == (PASSED, [second])
        assert read_manifest(second).options["class_names"] == [first]
        assert contents(first) == {} and read_manifest(second).inputs.examples == 150


@pytest.fixture
def accept(nightly, monkeypatch):
    """Gives a night its receipt as the task `verify` does, without a process that reads it."""

    def accept_night(folder):
        with monkeypatch.context() as patch:
            patch.setattr(nightly, "PYTHON", "true")
            nightly.verify.function(str(folder))

    return accept_night


def test_a_damaged_night_is_not_published_and_counts_for_nothing(
    nightly, run, accept, raw, out, monkeypatch
):
    monkeypatch.setattr(nightly, "KEEP_NIGHTS", 2)
    good, damaged, later = (night(out, day) for day in (21, 22, 23))
    options = nightly.OPTIONS | nightly.SPLITS
    build(photograph(raw, 20, "dog"), good, **options)
    build(photograph(raw, 21, "cat"), damaged, class_names=str(good), **options)
    for folder in (good, damaged):
        accept(folder)
    shard = next(damaged.glob("train-*"))
    shard.write_bytes(shard.read_bytes().replace(b"dog", b"fog", 1))
    assert run(22) == (FAILED, [])

    assert nightly.find_labels.function(str(later)) == str(good)
    build(raw, later, class_names=str(good))
    accept(later)
    nightly.delete_old_nights.function(str(later))
    assert nights_in(out) == [21, 22, 23]


def test_nothing_is_deleted_but_the_dags_own_datasets(nightly, accept, raw, out, monkeypatch):
    photograph(raw, 1, "dog")
    build(raw, night(out, 1), origins=True)
    for day in (2, 3, 4, 5, 9):
        shutil.copytree(night(out, 1), night(out, day))
    for day in (1, 2, 3, 9):  # The 4th is somebody's dataset, which has no receipt.
        accept(night(out, day))
    with monkeypatch.context() as patch:
        patch.setattr(nightly, "DAG_ID", "another")
        accept(night(out, 5))
    build(raw, night(out, 3), seed=7, overwrite=True)
    shutil.copytree(night(out, 1), night(out, 6))
    shutil.copytree(night(out, 1), out / "2026-03-01-best")
    (out / "latest").symlink_to("2026-03-01")
    foreign = ["2026-03-02/notes.txt", "2026-03-02/_tables/mine", "2026-03-07/a", "2026-03-08"]
    write_files(out, dict.fromkeys([*foreign, "2026-02-01/manifest.json"], b"mine"))
    before = contents(str(out))

    monkeypatch.setattr(nightly, "KEEP_NIGHTS", None)
    nightly.delete_old_nights.function(str(night(out, 9)))
    assert contents(str(out)) == before

    monkeypatch.setattr(nightly, "KEEP_NIGHTS", 1)
    next(night(out, 1).glob("train-*")).unlink()  # As an earlier try would have.
    nightly.delete_old_nights.function(str(night(out, 9)))
    assert (out / "latest").is_symlink() and not night(out, 1).exists()
    (out / "latest").unlink()
    ours = "2026-03-01/", "2026-03-02/", "latest/"
    left = {x: data for x, data in before.items() if x in foreign or not x.startswith(ours)}
    assert contents(str(out)) == left


def test_of_two_runs_that_number_a_class_differently_only_one_counts(nightly, accept, raw, out):
    first, second = night(out, 1), night(out, 2)
    build(photograph(raw, 1, "dog"), first)
    build(photograph(raw, 1, "cat"), second)
    accept(first)
    with pytest.raises(ValueError, match=r"numbers the classes of 'label' otherwise.*\nDelete"):
        accept(second)
    shutil.rmtree(second)
    build(raw, second, class_names=nightly.find_labels.function(str(second)))
    accept(second)
    assert classes_of(second) == ["dog", "cat"]


def test_a_builds_warnings_reach_the_log_without_the_builds_own_output(nightly, raw, out, caplog):
    (warning, *_) = build(photograph(raw, 1, "0", "2"), night(out, 2))["warnings"]
    nightly.verify.function(str(night(out, 2)))
    assert (nightly.log.name, logging.WARNING, warning) in caplog.record_tuples


def test_on_dataflow_every_try_names_the_same_job_in_the_chosen_region(nightly, tmp_path):
    from airflow.providers.google.cloud.hooks.dataflow import DataflowHook
    from airflow.providers.google.cloud.operators.dataflow import DataflowConfiguration

    source = (TEMPLATES / "airflow" / "preshuffle_dag.py").read_text()
    source = source.replace('"DirectRunner"', '"DataflowRunner"')
    (tmp_path / "copy.py").write_text(source.replace("us-central1", "asia-east1"))
    task = runpy.run_path(str(tmp_path / "copy.py"))["preshuffle_nightly"]().get_task("build")
    dag_run = SimpleNamespace(logical_date=datetime(2026, 3, 1, tzinfo=UTC))
    config = task.render_template(task.dataflow_config, {"dag_run": dag_run})
    settings = DataflowConfiguration(**config)
    name = DataflowHook.build_dataflow_job_name(settings.job_name, settings.append_job_name)
    assert (name, settings.location) == ("preshuffle-nightly-20260301", "asia-east1")
