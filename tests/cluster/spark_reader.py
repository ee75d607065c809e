"""Spark writes tables into the current folder, and prints what it reads from their shards."""

import json
import subprocess
import sys

from pyspark.sql import Column, SparkSession

spark = (
    SparkSession.builder.master("local[1]")
    .config("spark.ui.enabled", "false")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .getOrCreate()
)
for part, number in enumerate(("1", "5000000000")):
    rows = spark.sql(f"SELECT {number} AS n, array(0.5D) AS v, date'2020-01-02' AS d")
    # `pyspark.ml` has this function too, but its import needs distutils.
    vector = Column(spark._jvm.org.apache.spark.ml.functions.array_to_vector(rows.v._jc))
    rows.withColumn("v", vector).write.parquet(f"in/p={part}")

found = {}
for name, flags in json.loads(sys.argv[1]).items():
    build = "-m", "preshuffle", "build", "--input=in", f"--output={name}", "--format=parquet"
    subprocess.run([sys.executable, *build, *flags], check=True, stdout=sys.stderr)
    rows = spark.read.parquet(f"{name}/train-*")._jdf
    found[name] = rows.schema().simpleString(), sorted(rows.toJSON().collect())
spark.stop()
print(json.dumps(found))
