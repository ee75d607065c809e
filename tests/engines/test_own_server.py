"""The commands of docs/runners.md and of templates/, which start a job server from a jar."""

import os
import subprocess
import sys

from tests.jobs import TEMPLATES, assert_same_as_local
from tests.support import example, run, shard_bytes, write_records


def test_full_blocks_pass_through_the_embedded_engine(engine, tmp_path, out):
    # More than a range, in blocks that Flink's default sort buffers refuse.
    data = write_records(tmp_path / "in", (example(id=i, pad="x" * 10_000) for i in range(4000)))
    done = run("build", "--input", data, "--output", out, "--quiet", *engine.own_server)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert_same_as_local(data, out)


def test_the_submit_script_builds_from_relative_paths(engine, worker, cli, data, tmp_path):
    environment = {
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        "FLINK_MASTER": "[auto]",
        "PARALLELISM": "2",
        "SPARK_MASTER": "local[2]",
        "JOB_SERVER_JAR": str(engine.jar),
        "WORKER": str(worker),
    }
    paths = ["--input", os.path.relpath(data, tmp_path), "--output", "there"]
    command = [TEMPLATES / engine.name / "submit.sh", *paths, *engine.own_server[2:]]
    subprocess.run(command, cwd=tmp_path, env=os.environ | environment, check=True)
    assert cli("build", "--input", data, "--output", tmp_path / "here").returncode == 0
    assert shard_bytes(tmp_path / "there") == shard_bytes(tmp_path / "here")
