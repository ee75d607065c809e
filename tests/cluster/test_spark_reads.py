"""Spark trusts the schema that it has left in a file's metadata more than the file."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.cluster.engines import QUICK_JAVA


def test_spark_reads_widened_added_and_selected_columns_and_keeps_its_vectors(tmp_path):
    home = Path(__file__).parents[2] / ".cluster/spark/pyspark"
    paths = [home.parent, *home.glob("python/lib/py4j-*.zip"), os.environ.get("PYTHONPATH", ".")]
    environment = {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "JAVA_TOOL_OPTIONS": QUICK_JAVA,
    }
    builds = {"whole": [], "some": ["--columns=n,d", "--types=d=text"]}
    command = sys.executable, Path(__file__).with_name("spark_reader.py"), json.dumps(builds)
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment)
    found = json.loads(printed)
    assert found["whole"][0] == "struct<n:bigint,v:vector,d:date,p:bigint>"
    assert found["some"][0] == "struct<n:bigint,d:string>"
    rest = {"v": {"type": 1, "values": [0.5]}, "d": "2020-01-02"}
    assert list(map(json.loads, found["whole"][1])) == [
        {"n": 1, "p": 0, **rest},
        {"n": 5_000_000_000, "p": 1, **rest},
    ]
    assert json.loads(found["some"][1][0]) == {"n": 1, "d": "2020-01-02"}
