"""Standalone Flink and Spark, set up as docs/runners.md says, with a master and two workers.

with network(folder) as nodes, serving(nodes["store"]) as store, Flink(nodes) as cluster:
    subprocess.run([*cluster.submit(), "--input", store.upload(data, "in"), "--output", ...])
    store.bytes_read("in")
"""

import json
import shutil
import urllib.request

from tests.cluster.network import PATIENCE, ROOT, SOFTWARE, wait_until
from tests.cluster.store import SETTINGS

SLOTS = 4  # Two on each worker.
WORKER = "/tmp/worker.py"
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
"""Small jobs are too short to repay an optimising compiler or a concurrent collector."""


class Cluster:
    name: str
    master_variable: dict[str, str]

    def __init__(self, nodes, java_options=""):
        self.driver, self.master = nodes["driver"], nodes["master"]
        self.workers = {name: nodes[name] for name in ("worker1", "worker2")}
        self._environment = SETTINGS | {"_JAVA_OPTIONS": java_options}
        self._servers = {}

    def __enter__(self):
        self._servers["master"] = self._start_master()
        for name, node in self.workers.items():
            self._servers[name] = self._start_worker(node)
        self.mend()
        return self

    def __exit__(self, *_):
        for node in (self.driver, self.master, *self.workers.values()):
            node.halt()
        for server in self._servers.values():
            server.wait()

    def crash(self, worker):
        """Kills all that runs on a worker, and then starts it again, as a supervisor would."""
        worker.halt()
        self._servers[worker.name].wait()
        self._servers[worker.name] = self._start_worker(worker)

    def mend(self):
        """Gives each worker its proper Python, and waits until the whole cluster is idle."""
        for node in self.workers.values():
            self.install_worker(node)

        def is_idle():
            for name, server in self._servers.items():
                assert server.poll() is None, f"{self.name} has ended on {name}."
            try:
                return self._slots() == (SLOTS, SLOTS) and not self.running_jobs()
            except OSError:
                return False

        wait_until(is_idle, f"{self.name} has {SLOTS} free slots")

    def install_worker(self, node, python=f"{SOFTWARE}/python/bin/python"):
        """Copies templates/worker.py, and makes its first line name a Python."""
        _, _, body = (node.disk / "templates" / "worker.py").read_text().partition("\n")
        (node.disk / "worker.py").write_text(f"#!{python}\n{body}")
        (node.disk / "worker.py").chmod(0o755)

    def on_driver(self, **environment):
        """The prefix of a command on the machine from which jobs are submitted."""
        return self.driver.prefix(
            **self._environment | self.master_variable | environment,
            PARALLELISM=SLOTS,
            JOB_SERVER_JAR=f"/tmp/jars/{self.name}/job-server.jar",
            WORKER=WORKER,
        )

    def submit(self, **environment):
        """The command to which the flags of a build are added."""
        return [*self.on_driver(**environment), f"templates/{self.name}/submit.sh"]

    def _ask(self, port, path, method="GET"):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(
            f"http://{self.master.address}:{port}/{path}", method=method
        )
        with direct.open(request, timeout=PATIENCE) as answer:
            return json.load(answer)


class Flink(Cluster):
    name = "flink"
    master_variable = {"FLINK_MASTER": "master:8081"}  # noqa: RUF012

    def running_jobs(self):
        jobs = self._ask(8081, "jobs/overview")["jobs"]
        return [
            job["jid"] for job in jobs if job["state"] not in ("FINISHED", "FAILED", "CANCELED")
        ]

    def state_of_last_job(self):
        jobs = self._ask(8081, "jobs/overview")["jobs"]
        return max(jobs, key=lambda job: job["start-time"])["state"]

    def cancel_jobs(self):
        for job in self.running_jobs():
            self._ask(8081, f"jobs/{job}?mode=cancel", "PATCH")

    def _slots(self):
        overview = self._ask(8081, "overview")
        return overview["slots-available"], overview["slots-total"]

    def _start_master(self):
        return self._start(self.master, "jobmanager")

    def _start_worker(self, node):
        return self._start(node, "taskmanager")

    def _start(self, node, role):
        conf = node.disk / "flink-conf"
        shutil.copytree(ROOT / ".cluster/flink/pyflink/conf", conf, dirs_exist_ok=True)
        with (conf / "config.yaml").open("a") as config:
            config.write((node.disk / "templates/flink/config.yaml").read_text())
            config.write("jobmanager.rpc.address: master\n")
            for key in ("jobmanager.bind-host", "taskmanager.bind-host", "rest.bind-address"):
                config.write(f"{key}: 0.0.0.0\n")
            config.write(f"taskmanager.host: {node.name}\nrest.address: master\n")
        return node.start(
            self.name,
            [f"{SOFTWARE}/flink/pyflink/bin/{role}.sh", "start-foreground"],
            FLINK_CONF_DIR="/tmp/flink-conf",
            FLINK_LOG_DIR="/tmp/logs",
            **self._environment,
        )


class Spark(Cluster):
    name = "spark"
    master_variable = {"SPARK_MASTER": "spark://master:7077"}  # noqa: RUF012

    def running_jobs(self):
        return [app["id"] for app in self._ask(8080, "json/")["activeapps"]]

    def cancel_jobs(self):
        """A job ends with its job server, which runs on the driver's machine."""

    def _slots(self):
        overview = self._ask(8080, "json/")
        return overview["cores"] - overview["coresused"], overview["cores"]

    def _start_master(self):
        return self._start(self.master, "master.Master")

    def _start_worker(self, node):
        flags = "--cores", str(SLOTS // 2), "--memory", "4g", "--work-dir", "/tmp/logs/executors"
        return self._start(node, "worker.Worker", *flags, "spark://master:7077")

    def _start(self, node, role, *flags):
        home = f"{SOFTWARE}/spark/pyspark"
        command = [
            f"{home}/bin/spark-class",
            f"org.apache.spark.deploy.{role}",
            "--host",
            node.name,
        ]
        return node.start(self.name, [*command, *flags], SPARK_HOME=home, **self._environment)


ENGINES = {engine.name: engine for engine in (Flink, Spark)}
