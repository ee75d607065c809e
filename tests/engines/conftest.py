import contextlib
import functools
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from preshuffle.pipelines.runners.remote_run import JAVA_OPENS
from tests.jobs import TEMPLATES, free_port, job_server, require_loopback_only, write_input

_ROOT = Path(__file__).parents[2]
# These jobs are too short to repay an optimising compiler or a concurrent collector.
_JAVA = ["-Xmx1500m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
_MASTERS = {"flink": "--flink-master=[auto]", "spark": "--spark-master-url=local[2]"}


@dataclass
class Engine:
    name: str

    @property
    def jar(self):
        return _ROOT / ".jars" / self.name / "job-server.jar"

    @property
    def own_server(self):
        """The flags with which a build starts a job server for itself."""
        return [
            f"--runner={self.name.title()}Runner",
            f"--{self.name}_job_server_jar={self.jar}",
            *(f"--job_server_jvm_property={setting}" for setting in _JAVA),
        ]

    @contextlib.contextmanager
    def serving(self, folder):
        port = free_port()
        command = [
            *("java", *_JAVA, *JAVA_OPENS),
            *("-jar", self.jar, _MASTERS[self.name], f"--artifacts-dir={folder}"),
            *(f"--job-port={port}", "--artifact-port=0", "--expansion-port=0"),
        ]
        # Without retries, so that a test sees what a failed job leaves. tests/cluster has them.
        settings = (TEMPLATES / "flink" / "config.yaml").read_text()
        (folder / "config.yaml").write_text(re.sub(r"(?m)^restart-strategy.*", "", settings))
        with job_server(command, port, folder, FLINK_CONF_DIR=str(folder)) as endpoint:
            yield ["--runner=PortableRunner", f"--job_endpoint={endpoint}", "--parallelism=2"]


@pytest.fixture(scope="session", params=["flink", "spark"])
def engine(request):
    require_loopback_only()
    return Engine(request.param)


@pytest.fixture(scope="module")
def server(engine, tmp_path_factory):
    """The flags of a job server that a module's tests share."""
    with engine.serving(tmp_path_factory.mktemp(engine.name)) as flags:
        yield flags


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_input(tmp_path_factory.mktemp("data"))


@pytest.fixture
def worker(tmp_path):
    """Starts templates/worker.py, each time in a new working and temporary folder beside it."""
    return _starter(tmp_path / "workers", TEMPLATES / "worker.py")


@pytest.fixture
def stopping_worker(tmp_path):
    """Makes such a starter for stopping_worker.py and its arguments."""
    program = "-m", "tests.engines.stopping_worker"
    return functools.partial(_starter, tmp_path / "workers", *program)


def _starter(folder, *arguments):
    folder.mkdir()
    python = shlex.join(map(str, ["env", f"PYTHONPATH={_ROOT}", sys.executable, *arguments]))
    script = folder / "start"
    script.write_text(
        f'#!/bin/sh\ncd "$(mktemp -d -p "{folder}" own-XXXXXX)" || exit\n'
        f'TMPDIR=$PWD exec {python} "$@"\n'
    )
    script.chmod(0o755)
    return script
