"""The runners that a build can use, and what is checked before anything is sent to one."""

import contextlib
import os
import re
import shutil
import socket
import tempfile
import urllib.parse
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from preshuffle.errors import PreshuffleError, UsageError, suggestion
from preshuffle.options.memory import MIB, Budget
from preshuffle.pipelines.runners import jvm_watchdog
from preshuffle.pipelines.runners.beam_patches import has_dataflow_client
from preshuffle.pipelines.runners.jobs import FlinkJob, HostedJob, Job

Settings = Mapping[str, Any]
"""Beam's options, by their names."""

_CONNECT_SECONDS = 5
_FLINK_CONF = "FLINK_CONF_DIR"
_DOCS = "docs/runners.md"

JAVA_OPENS = [
    f"--add-opens=java.base/{package}=ALL-UNNAMED"
    for package in (
        *("java.io", "java.lang", "java.lang.invoke", "java.lang.reflect", "java.net", "java.nio"),
        *("java.util", "java.util.concurrent", "java.util.concurrent.atomic", "jdk.internal.ref"),
        *("sun.nio.ch", "sun.nio.cs", "sun.security.action", "sun.util.calendar"),
    )
]
"""What the engines' own start scripts open to their serializers, and Beam's do not all.

Without `sun.security.action`, Spark cannot report that a worker has died, and waits for ever.
"""


class Runner:
    """A runner that works outside this process."""

    name: str
    # Such a runner has flags of its own, which only its job server knows.
    has_job_server = False
    budget = Budget()

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def check(self) -> None:
        """Refuses at once what would otherwise fail after minutes, or with a stack trace."""

    def sees_local_files(self) -> bool:
        return False

    def waits(self) -> bool:
        """False if the job is only handed over or written down, and outlives this process."""
        return not self.settings["no_wait_until_finish"]

    def overrides(self) -> dict[str, Any]:
        """Beam's options that a build sets."""
        return {}

    def job(self) -> Job:
        return Job()

    def prepare(self, cleanup: contextlib.ExitStack) -> None:
        """Sets up what a job server of our own needs. `cleanup` is closed after the job."""


class Dataflow(Runner):
    name = "DataflowRunner"

    def check(self) -> None:
        if not has_dataflow_client():
            raise UsageError(
                "DataflowRunner needs Google Cloud's libraries, which are not installed.\n"
                "Install preshuffle with its extra: pip install '.[gcp]'."
            )
        carriers = ("sdk_container_image", "extra_packages", "setup_file", "requirements_file")
        if not any(self.settings[name] for name in carriers):
            raise UsageError(
                "Dataflow's workers would not have preshuffle installed.\n"
                "Add --sdk_container_image with the image of templates/dataflow/Dockerfile."
            )

    def waits(self) -> bool:
        return super().waits() and not (
            self.settings["template_location"] or self.settings["dry_run"]
        )


class Portable(Runner):
    """A job server that is running already. Subclasses can start one too."""

    name = "PortableRunner"
    has_job_server = True
    # Flink and Spark hand a key's whole group to Python in one piece, through the JVM's heap.
    budget = Budget(block_bytes=8 * MIB, block_rows=1 << 15, range_bytes=32 * MIB)

    def check(self) -> None:
        endpoint = self.settings["job_endpoint"]
        if not endpoint:
            self._check_own_server()
        elif endpoint != "embed":
            _reach(endpoint, "--job_endpoint", "job server")
        if self._environment() == "LOOPBACK" and not self.waits():
            raise UsageError(
                "Under --environment_type=LOOPBACK this process is the worker, so it must stay.\n"
                "Let it wait for the job, or choose another --environment_type."
            )

    def sees_local_files(self) -> bool:
        environment = self._environment()
        return environment == "LOOPBACK" or (environment != "DOCKER" and self._is_here())

    def waits(self) -> bool:
        return super().waits() and not self.settings["output_executable_path"]

    def overrides(self) -> dict[str, Any]:
        # Otherwise each of the graph's stages may start Python anew, and import Beam again.
        linger = int(self.settings["environment_cache_millis"]) or 60_000
        # That log runs `pip freeze`, which takes a second, and complains where there is no pip.
        quiet = [*(self.settings["experiments"] or ()), "disable_logging_submission_environment"]
        return {"environment_cache_millis": linger, "experiments": quiet}

    def _environment(self) -> str:
        return str(self.settings["environment_type"] or "DOCKER").upper()

    def _is_here(self) -> bool:
        host = _address(self.settings["job_endpoint"] or "localhost")[0]
        return host in ("embed", "localhost", "::1") or host.startswith("127.")

    def _check_own_server(self) -> None:
        raise UsageError(
            "PortableRunner needs the address of a job server.\n"
            "Add --job_endpoint HOST:PORT, or use --runner FlinkRunner or SparkRunner."
        )


class _Engine(Portable):
    """An engine for which Beam starts a job server from a jar."""

    engine: str  # As in the names of Beam's options.
    master_option: str
    embedded: str  # Matches the masters that lie inside the job server.

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._job_name = f"{settings['job_name'] or 'preshuffle'}-{uuid.uuid4().hex[:12]}"
        self._server_mark = f"-Dpreshuffle.job={self._job_name}"

    def check(self) -> None:
        super().check()
        if self.settings["no_wait_until_finish"] and self._hosts_the_job():
            raise UsageError(
                "The job would live in a job server that ends with this process, so it must stay.\n"
                "Let it wait for the job, or give a running job server with --job_endpoint."
            )

    def overrides(self) -> dict[str, Any]:
        given = self.settings["job_server_jvm_properties"]
        properties = [*JAVA_OPENS, jvm_watchdog.mark(), self._server_mark, *given]
        ours = {"job_server_jvm_properties": properties, "job_name": self._job_name}
        return super().overrides() | ours

    def job(self) -> Job:
        return HostedJob(self._server_mark) if self._hosts_the_job() else Job()

    def prepare(self, cleanup: contextlib.ExitStack) -> None:
        if not self.settings["job_endpoint"] and self._starts_java():
            jvm_watchdog.watch()

    def _environment(self) -> str:
        is_default = not (
            self.settings["environment_type"] or self.settings["output_executable_path"]
        )
        return "LOOPBACK" if is_default and self._is_embedded() else super()._environment()

    def _is_here(self) -> bool:
        return self._is_embedded() and super()._is_here()

    def _is_embedded(self) -> bool:
        return bool(re.fullmatch(self.embedded, self.settings[self.master_option].strip()))

    def _check_own_server(self) -> None:
        option, java = f"{self.engine}_job_server_jar", self.settings["job_server_java_launcher"]
        if (jar := self.settings[option]) and "://" not in jar and not zipfile.is_zipfile(jar):
            problem = "is not a jar" if os.path.exists(jar) else "does not exist"
            raise UsageError(
                f"--{option} {jar} {problem}.\n"
                f"Give the path of Beam's job server; {_DOCS} says how to get it."
            )
        if self._starts_java() and not shutil.which(java):
            raise UsageError(
                f"{self.name} starts a job server with {java!r}, which is not installed.\n"
                "Install Java 17, or give a running job server with --job_endpoint."
            )

    def _starts_java(self) -> bool:
        """False if Beam uploads the jar to the cluster, and needs no job server."""
        return not self.settings[f"{self.engine}_submit_uber_jar"]

    def _hosts_the_job(self) -> bool:
        elsewhere = self.settings["job_endpoint"] or self.settings["output_executable_path"]
        return self._starts_java() and not elsewhere


class Flink(_Engine):
    name = "FlinkRunner"
    engine, master_option = "flink", "flink_master"
    embedded = r"\[(auto|local)\]"

    def job(self) -> Job:
        if self._is_embedded() or self.settings["output_executable_path"]:
            return super().job()
        return FlinkJob(self.settings["flink_master"].strip(), self._job_name, self._server_mark)

    def prepare(self, cleanup: contextlib.ExitStack) -> None:
        """Embedded Flink has 128 MiB for all its sorters, which leaves none room for a block."""
        super().prepare(cleanup)
        if self.settings["job_endpoint"] or not self._is_embedded() or _FLINK_CONF in os.environ:
            return
        slots = max(self.settings["parallelism"], 0) or os.cpu_count() or 1
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="preshuffle-flink-"))
        # This is a ceiling: only the few sorters that get examples touch their part.
        Path(folder, "config.yaml").write_text(
            f"taskmanager.memory.managed.size: {2 * slots}g\n"
            "taskmanager.runtime.large-record-handler: true\n"
        )
        os.environ[_FLINK_CONF] = folder
        cleanup.callback(os.environ.pop, _FLINK_CONF)

    def _check_own_server(self) -> None:
        super()._check_own_server()
        if not self._is_embedded():
            _reach(self.settings["flink_master"], "--flink_master", "Flink cluster", port=8081)

    def _starts_java(self) -> bool:
        return self._is_embedded() or super()._starts_java()

    def _hosts_the_job(self) -> bool:
        return self._is_embedded() and super()._hosts_the_job()


class Spark(_Engine):
    name = "SparkRunner"
    engine, master_option = "spark", "spark_master_url"
    embedded = r"local(\[.+\])?"

    def _check_own_server(self) -> None:
        super()._check_own_server()
        master = self.settings["spark_master_url"]
        # Of several masters, separated by commas, any but one may be down.
        if master.startswith("spark://") and "," not in master:
            _reach(master, "--spark_master_url", "Spark master", port=7077)


_LOCAL = ("direct", "switchingdirect", "bundlebaseddirect", "fnapi")
_RUNNERS = {x.name.lower().removesuffix("runner"): x for x in (Dataflow, Flink, Portable, Spark)}
_FAULTS = {"dask": ": it skips steps of a graph without a word"}


def runner_named(name: str | None) -> type[Runner] | None:
    """The runner for any of Beam's spellings of `--runner`, or None for a local build."""
    short = (name or "direct").rpartition(".")[2].lower().removesuffix("runner")
    if short in _LOCAL:
        return None
    if short not in _RUNNERS:
        names = [runner.name for runner in _RUNNERS.values()]
        meant = "" if short in _FAULTS else suggestion(short, _RUNNERS)
        raise UsageError(
            f"preshuffle does not run on {name!r}{_FAULTS.get(short, '')}.\n"
            f"{meant}Leave out --runner to build here, or give one of {', '.join(names)}."
        )
    return _RUNNERS[short]


def _address(endpoint: str) -> tuple[str, int | None]:
    try:
        parts = urllib.parse.urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        return parts.hostname or "", parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return "", None


def _reach(endpoint: str, flag: str, what: str, port: int | None = None) -> None:
    """Beam itself would keep trying for five minutes."""
    if endpoint.startswith(("unix:", "dns:")):  # Names that only gRPC can resolve.
        return
    host, given = _address(endpoint)
    if not (host and (port := given or port)):
        raise UsageError(f"{flag} cannot be {endpoint!r}.\nGive it as HOST:PORT.")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise PreshuffleError(
            f"No {what} answers at {endpoint}: {error.strerror or error}.\n"
            f"Start it, or check {flag}."
        ) from None
