"""Each night: shuffles the data into a dated folder, verifies it, and publishes it as an Asset.

Copy this file into the DAGs folder, and set the Variables `preshuffle_input` and
`preshuffle_output`. A training DAG with `schedule=[Asset("training-data")]` then runs after each
new night, and finds the folder in its event's `extra["path"]`.

The input has dates in its paths, as in `raw/2026-03-01/`, and a run reads the days before its own.
From night to night, an example keeps its split and a class its number. A folder is never
overwritten, and a retry passes at once if its dataset is there already.

A night that passes `verify` gets a receipt. Only nights with one give their labels to others, count
towards `KEEP_NIGHTS` and are deleted. A backfill behind the newest night publishes and deletes
nothing.
"""

import contextlib
import hashlib
import json
import logging
import os
import subprocess
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatch

from airflow.providers.apache.beam.operators.beam import BeamRunPythonPipelineOperator
from airflow.providers.common.compat.sdk import AirflowSkipException
from airflow.sdk import Asset, ObjectStoragePath, dag, task

DAG_ID = "preshuffle_nightly"
TRAINING_DATA = Asset("training-data")
# Older nights are deleted, so keep enough for the longest training run. None keeps them all.
KEEP_NIGHTS = 14

# Any Python that has preshuffle. It need not be Airflow's own.
PYTHON = "python3"
# For a cluster, name its runner here and add its flags below, as docs/runners.md shows.
RUNNER = "DirectRunner"
# Only for DataflowRunner. The operator starts the job in this region, and looks for it there.
DATAFLOW_REGION = "us-central1"
OPTIONS = {"class_by": "label", "batching": "stratified", "batch_size": 32}
# Changing any of these moves examples between the splits. If several examples come from one user or
# patient, split by that feature instead.
SPLITS = {"split": "train=0.9,test=0.1", "split_by": "@content", "seed": 1}

# A run that is triggered by hand may have no logical date.
DATE = "(dag_run.logical_date or dag_run.run_after)"
DAY = "{{ " + DATE + " | ds }}"
FOLDER = "{{ var.value.preshuffle_output.rstrip('/') }}/" + DAY
RECEIPT = ".airflow-receipt"

# Dataflow refuses a job whose name is in use, so a retry cannot run beside the job it replaces.
DATAFLOW = {
    "location": DATAFLOW_REGION,
    "job_name": DAG_ID + "-{{ " + DATE + " | ds_nodash }}",
    "append_job_name": False,
}

log = logging.getLogger("airflow.task")


def manifest_of(night: ObjectStoragePath) -> dict:
    return json.loads((night / "manifest.json").read_bytes())


def labels_of(night: ObjectStoragePath) -> dict[str, list[str]]:
    schema = manifest_of(night)["inputs"]["schema"]
    return {feature: info["names"] for feature, info in schema.items() if "names" in info}


def receipt_for(night: ObjectStoragePath) -> bytes:
    """It fits neither another DAG's night, nor a copy, nor a dataset that has replaced ours."""
    digest = hashlib.sha256((night / "manifest.json").read_bytes()).hexdigest()
    return f"{DAG_ID} {night.name} {digest}\n".encode()


def has_receipt(night: ObjectStoragePath) -> bool:
    try:
        return (night / RECEIPT).read_bytes() == receipt_for(night)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False


def own_nights(output: ObjectStoragePath) -> list[ObjectStoragePath]:
    """The folders with a true receipt, oldest first."""
    try:
        dated = [folder for folder in output.iterdir() if fnmatch(folder.name, "????-??-??")]
    except (FileNotFoundError, NotADirectoryError):  # On the first night.
        return []
    return sorted(filter(has_receipt, dated), key=lambda night: night.name)


def delete(night: ObjectStoragePath) -> None:
    """Deletes only the files that the manifest lists. The manifest stays for a retry until last."""
    log.info("Deleting %s", night)
    manifest = manifest_of(night)
    epochs = [epoch for split in manifest["splits"].values() for epoch in split["epochs"]]
    shards = [shard for epoch in epochs for shard in epoch["shards"]]
    tables = [shard[key] for shard in shards for key in ("index", "origins") if key in shard]
    names = [file["name"] for file in (*shards, *tables, *manifest["files"])]
    for file in (night / name for name in (*names, "manifest.json", RECEIPT)):
        file.unlink(missing_ok=True)
        if file.protocol in ("", "file"):
            with contextlib.suppress(OSError):  # A folder that is not empty stays.
                os.removedirs(file.parent.path)


@task
def find_labels(folder: str) -> str | None:
    """The night that knows every class so far. After a backfill, that may not be the newest."""
    night = ObjectStoragePath(folder)
    if has_receipt(night):  # It is run again, and later nights may know more classes.
        return folder
    fullest = max(
        reversed(own_nights(night.parent)),
        key=lambda other: sum(map(len, labels_of(other).values())),
        default=None,
    )
    return fullest and folder.removesuffix(night.name) + fullest.name


@task(retries=0, max_active_tis_per_dag=1)
def verify(folder: str) -> None:
    night = ObjectStoragePath(folder)
    # On Dataflow, the operator stops reading the build's output once the job has been submitted.
    for warning in manifest_of(night)["warnings"]:
        log.warning("%s", warning)
    command = [PYTHON, "-m", "preshuffle", "verify", folder]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout)
    if done.returncode:
        (night / RECEIPT).unlink(missing_ok=True)
    done.check_returncode()
    # A backfill's runs overlap with others, so two may have given one number to different classes.
    labels = labels_of(night)
    for other in own_nights(night.parent):
        for feature, names in labels_of(other).items():
            if any(a != b for a, b in zip(names, labels.get(feature, []), strict=False)):
                raise ValueError(
                    f"{folder} numbers the classes of {feature!r} otherwise than {other}.\n"
                    "Delete the first of these folders, and clear all the tasks of this run."
                )
    (night / RECEIPT).write_bytes(receipt_for(night))


@task(outlets=[TRAINING_DATA])
def publish(folder: str, outlet_events=None) -> None:
    night = ObjectStoragePath(folder)
    if own_nights(night.parent)[-1].name != night.name:
        raise AirflowSkipException("A later night has been published.")
    outlet_events[TRAINING_DATA].extra = {"path": folder}


@task
def delete_old_nights(folder: str) -> None:
    night = ObjectStoragePath(folder)
    earlier = [other for other in own_nights(night.parent) if other.name < night.name]
    for old in [*earlier, night][:-KEEP_NIGHTS] if KEEP_NIGHTS else []:
        delete(old)


@dag(
    dag_id=DAG_ID,
    schedule="@daily",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 6, "retry_delay": timedelta(minutes=10)},
    doc_md=__doc__,
)
def preshuffle_nightly() -> None:
    build = BeamRunPythonPipelineOperator(
        task_id="build",
        runner=RUNNER,
        dataflow_config=DATAFLOW if RUNNER == "DataflowRunner" else None,
        # Together: python3 -m preshuffle build.
        py_interpreter=PYTHON,
        py_options=["-m", "preshuffle"],
        py_file="build",
        pipeline_options={
            "input": "{{ var.value.preshuffle_input }}",
            "input_before": DAY,
            "output": FOLDER,
            "class_names": find_labels(FOLDER),
            "reuse": True,
            **SPLITS,
            **OPTIONS,
        },
    )
    build >> verify(FOLDER) >> publish(FOLDER) >> delete_old_nights(FOLDER)


preshuffle_nightly()
