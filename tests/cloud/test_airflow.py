"""The DAG under real Airflow, with its real Beam operator."""

import os
import runpy
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.jobs import TEMPLATES, assert_same_as_local
from tests.support import read_records, shard_bytes, write_classes


@pytest.fixture(scope="module")
def dag(data, tmp_path_factory):
    settings = {
        "AIRFLOW_HOME": tmp_path_factory.mktemp("airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": TEMPLATES / "airflow",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": 600,
        "AIRFLOW__CORE__LOAD_EXAMPLES": False,
        "AIRFLOW_VAR_PRESHUFFLE_INPUT": data,
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, str(value))
        subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True)
        patch.syspath_prepend(TEMPLATES / "airflow")
        import preshuffle_dag

        yield preshuffle_dag.preshuffle_nightly()


@pytest.fixture
def run(dag, out, monkeypatch):
    """Runs the DAG for a day of March 2026; gives its state, and the paths that it published."""
    from airflow.models.asset import AssetEvent
    from airflow.utils.session import create_session
    from sqlalchemy import select

    monkeypatch.setenv("AIRFLOW_VAR_PRESHUFFLE_OUTPUT", str(out))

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


PASSED = {"build": "success", "verify": "success", "publish": "success"}


def test_a_day_is_built_once_and_a_backfill_gives_the_same_bytes(run, data, out):
    folder = out / "2026-03-01"
    assert run(1) == (PASSED, [str(folder)])
    options = {"class_by": "label", "batching": "stratified", "batch_size": 32}
    splits = {"split": "train=0.9,test=0.1", "split_by": "@content", "seed": 1}
    assert_same_as_local(data, folder, **options, **splits)
    first, written = shard_bytes(folder), (folder / "manifest.json").stat().st_mtime_ns

    assert run(1) == (PASSED, [str(folder)])
    assert (folder / "manifest.json").stat().st_mtime_ns == written

    shutil.rmtree(folder)
    assert run(1) == (PASSED, [str(folder)])
    assert shard_bytes(folder) == first


def test_a_later_night_with_more_data_moves_no_example(run, data, out, tmp_path, monkeypatch):
    grown = shutil.copytree(data, tmp_path / "grown")
    monkeypatch.setenv("AIRFLOW_VAR_PRESHUFFLE_INPUT", str(grown))
    first, second = out / "2026-03-03", out / "2026-03-04"
    assert run(3) == (PASSED, [str(first)])
    stored = shard_bytes(first)
    write_classes(grown / "0.tfrecord", {"fox": 100, "ant": 100})
    assert run(4) == (PASSED, [str(second)])
    for pattern in ("train-*", "test-*"):
        assert set(read_records(first, pattern)) < set(read_records(second, pattern))
    assert shard_bytes(first) == stored


def test_a_damaged_dataset_is_not_published(run, out):
    folder = out / "2026-03-02"
    assert run(2) == (PASSED, [str(folder)])
    shard = next(folder.glob("train-*"))
    shard.write_bytes(shard.read_bytes().replace(b"ant", b"ape", 1))
    states, published = run(2)
    assert (states["verify"], published) == ("failed", [])


def test_on_dataflow_every_try_names_the_same_job_in_the_chosen_region(dag, tmp_path):
    from airflow.providers.google.cloud.hooks.dataflow import DataflowHook
    from airflow.providers.google.cloud.operators.dataflow import DataflowConfiguration

    source = (TEMPLATES / "airflow" / "preshuffle_dag.py").read_text()
    source = source.replace('"DirectRunner"', '"DataflowRunner"')
    (tmp_path / "copy.py").write_text(source.replace("us-central1", "asia-east1"))
    build = runpy.run_path(str(tmp_path / "copy.py"))["preshuffle_nightly"]().get_task("build")
    dag_run = SimpleNamespace(logical_date=datetime(2026, 3, 1, tzinfo=UTC))
    config = build.render_template(build.dataflow_config, {"dag": dag, "dag_run": dag_run})
    settings = DataflowConfiguration(**config)
    name = DataflowHook.build_dataflow_job_name(settings.job_name, settings.append_job_name)
    assert (name, settings.location) == ("preshuffle-nightly-20260301", "asia-east1")
