"""Each night: shuffles the data into a dated folder, verifies it, and publishes it as an Asset.

Copy this file into the DAGs folder, and set the Variables `preshuffle_input` and
`preshuffle_output`. A training DAG with `schedule=[Asset("training-data")]` then runs after each
build, and finds the folder in its event's `extra["path"]`.

An example's split depends only on its content and the seed, so one that is held out tonight is held
out every night. A folder is never overwritten, so a run that trains from it can resume days later.

From the same input, a retry or a backfill makes the same bytes, and `reuse` lets it pass at once if
they are there already. A retry that finds the job of an earlier try still running fails, and leaves
that job to finish.
"""

import subprocess
from datetime import UTC, datetime, timedelta

from airflow.providers.apache.beam.operators.beam import BeamRunPythonPipelineOperator
from airflow.sdk import Asset, dag, task

TRAINING_DATA = Asset("training-data")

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
DAY = "(dag_run.logical_date or dag_run.run_after)"
FOLDER = "{{ var.value.preshuffle_output }}/{{ " + DAY + " | ds }}"

# Dataflow refuses a job whose name is in use, so a retry cannot run beside the job it replaces.
DATAFLOW = {
    "location": DATAFLOW_REGION,
    "job_name": "{{ dag.dag_id }}-{{ " + DAY + " | ds_nodash }}",
    "append_job_name": False,
}


@dag(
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
            "output": FOLDER,
            "reuse": True,
            **SPLITS,
            **OPTIONS,
        },
    )

    @task(retries=0)
    def verify(folder: str) -> None:
        command = [PYTHON, "-m", "preshuffle", "verify", folder]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        print(done.stdout)
        done.check_returncode()

    @task(outlets=[TRAINING_DATA])
    def publish(folder: str, outlet_events=None) -> None:
        outlet_events[TRAINING_DATA].extra = {"path": folder}

    build >> verify(FOLDER) >> publish(FOLDER)


preshuffle_nightly()
