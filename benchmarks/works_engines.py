"""What each further gigabyte of small records costs on embedded Flink and Spark, and locally.

`make jars` gets the job servers.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import entrants
from benchmarks.trial import Trial, Work
from benchmarks.zipf import ZipfExamples

_ROOT = Path(__file__).parents[1]
_SMALL = ZipfExamples(count=4_000_000, record_bytes=250)
_CORES = os.cpu_count() or 1

_FLAGS = {
    "flink": ["--runner=FlinkRunner", f"--parallelism={_CORES}"],
    "spark": ["--runner=SparkRunner", f"--spark_master_url=local[{_CORES}]"],
}

# Beam's job server hangs on a task that gives more than a gigabyte, and the peer's records all pass
# through it. So its work is cut into 12 tasks: on Spark by this flag, and on Flink by its slots.
_PEER_FLAG = "--job_server_jvm_property=-Dspark.default.parallelism=12"


def on_engine(engine: str, scale: float) -> Work:
    """Both get the same engine and memory, with a worker process for each core."""
    flags = [
        *_FLAGS[engine],
        f"--{engine}_job_server_jar={_ROOT}/.jars/{engine}/job-server.jar",
        "--job_server_jvm_property=-Xmx10g",
        "--environment_type=PROCESS",
        f"--environment_option=process_command={_ROOT}/templates/worker.py",
        "--environment_cache_millis=60000",
        f"--sdk_worker_parallelism={_CORES}",
    ]
    surroundings = [
        f"{_ROOT}/.ci/loopback-only",
        *("env", f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}"),
        f"PYTHONPATH={_ROOT}",
    ]

    def enter(trial: Trial, settings: str, *more: str) -> Trial:
        start = [*surroundings, f"FLINK_CONF_DIR={_ROOT}/{settings}/flink"]
        return replace(trial, command=[*start, *trial.command, *flags, *more], slow=True)

    def pair(trial_of: Callable[[ZipfExamples], Trial]) -> list[Trial]:
        inputs = [_SMALL.scaled(size * scale) for size in (1, 3)]
        return [replace(trial_of(data), variant=f"{data.count:,} examples") for data in inputs]

    ours, theirs = pair(entrants.preshuffle), pair(entrants.beam_per_element)
    return Work(
        task=f"pure batches of {entrants.BATCH_SIZE} on embedded {engine.title()}",
        trials=[
            *(enter(trial, "templates") for trial in ours),
            *(enter(trial, "benchmarks/contenders", _PEER_FLAG) for trial in theirs),
            *(replace(trial, contender="preshuffle-local") for trial in ours),
        ],
        further=True,
    )


WORKS: dict[str, Callable[[float], Work]] = {name: partial(on_engine, name) for name in _FLAGS}
