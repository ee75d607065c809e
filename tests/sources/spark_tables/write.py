"""Writes tables.zip: tables that only Spark can make, each with the ids 4 to 9 live.

It needs pyspark 3.5, and in JARS those of delta-spark 3.3, delta-storage and Hudi 1.0's bundle:

    python write.py JARS
"""

import shutil
import sys
import tempfile
from pathlib import Path

from pyspark.sql import SparkSession


def session(jars):
    settings = {
        "spark.jars": ",".join(map(str, Path(jars).glob("*.jar"))),
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "1",
    }
    return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


def write(spark, folder):
    rows = spark.range(10, numPartitions=1).selectExpr("id", "cast(id % 2 as string) as zip")
    rows.write.format("delta").partitionBy("zip").save(f"{folder}/delta")
    vectors = rows.write.format("delta").option("delta.enableDeletionVectors", "true")
    vectors.save(f"{folder}/deletion_vectors")
    for name in ("delta", "deletion_vectors"):
        spark.sql(f"DELETE FROM delta.`{folder}/{name}` WHERE id < 4")

    hudi = {
        "hoodie.table.name": "rows",
        "hoodie.datasource.write.recordkey.field": "id",
        "hoodie.metadata.enable": "false",
        "hoodie.embed.timeline.server": "false",
    }
    rows.write.format("hudi").options(**hudi).save(f"{folder}/hudi")
    deleted = rows.where("id < 4").write.format("hudi").options(**hudi).mode("append")
    deleted.option("hoodie.datasource.write.operation", "delete").save(f"{folder}/hudi")

    rows.where("id >= 4").write.parquet(f"{folder}/plain")
    stream = spark.readStream.schema(rows.schema).parquet(f"{folder}/plain").writeStream
    stream = stream.option("checkpointLocation", f"{folder}/state").trigger(availableNow=True)
    stream.format("parquet").start(f"{folder}/stream").awaitTermination()
    for name in ("plain", "state"):
        shutil.rmtree(f"{folder}/{name}")
    for checksum in list(Path(folder).rglob(".*.crc")):
        checksum.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(session(sys.argv[1]), folder)
        shutil.make_archive(Path(__file__).with_name("tables"), "zip", folder)
