#!/usr/bin/env bash
# Builds on a Spark 3 cluster, with spark-defaults.conf. Arguments go to `preshuffle build`.
#
#   SPARK_MASTER=spark://master:7077 PARALLELISM=32 templates/spark/submit.sh \
#     --input s3://BUCKET/raw --output s3://BUCKET/shuffled --batch-size 64
#
# PARALLELISM     the tasks of each stage: the cluster's cores, or a small multiple
# JOB_SERVER_JAR  Beam's job server; Beam downloads it if none is given
# WORKER          where templates/worker.py lies on each node
# COMMAND         a Beam program of your own, such as "python pipeline.py", to run instead
set -euo pipefail

# The job server is Spark's driver, and takes Spark's settings as Java properties.
settings=()
while read -r name value; do
  [[ $name == spark.* ]] && settings+=("--job_server_jvm_property=-D$name=$value")
  # One Python process for each task. With 0, Beam would go by the cores of the node.
  [[ $name == spark.executor.cores ]] && settings+=("--sdk_worker_parallelism=$value")
done < "$(dirname "$0")/spark-defaults.conf"

# By default, a stage that outgrows the cache is computed again for each of its outputs, and so the
# input is read again. The storage level lets it spill.
exec ${COMMAND:-preshuffle build} --runner SparkRunner \
  --spark_master_url "${SPARK_MASTER:?}" \
  ${JOB_SERVER_JAR:+--spark_job_server_jar "$JOB_SERVER_JAR"} \
  ${PARALLELISM:+"--job_server_jvm_property=-Dspark.default.parallelism=$PARALLELISM"} \
  "${settings[@]}" \
  --environment_type PROCESS \
  --environment_option "process_command=${WORKER:-/opt/preshuffle/worker.py}" \
  --environment_cache_millis 60000 \
  --storage_level MEMORY_AND_DISK \
  "$@"
