#!/usr/bin/env bash
# Builds on a Flink cluster that has the settings of config.yaml. Arguments go to `preshuffle build`.
#
#   FLINK_MASTER=jobmanager:8081 PARALLELISM=32 templates/flink/submit.sh \
#     --input s3://BUCKET/raw --output s3://BUCKET/shuffled --batch-size 64
#
# FLINK_VERSION   the cluster's version
# JOB_SERVER_JAR  Beam's job server for that version; Beam downloads it if none is given
# WORKER          where templates/worker.py lies on each node
# COMMAND         a Beam program of your own, such as "python pipeline.py", to run instead
set -euo pipefail

# One Python process for each slot. With 0, Beam would go by the cores of the node.
slots=$(sed -n 's/^taskmanager.numberOfTaskSlots: *//p' "$(dirname "$0")/config.yaml")

# Beam keeps handing tasks to a Python process that has died, for as long as any task on the node
# runs. The expiration ends that after a minute, which the retries of config.yaml outlast.
exec ${COMMAND:-preshuffle build} --runner FlinkRunner \
  --flink_master "${FLINK_MASTER:?}" \
  --flink_version "${FLINK_VERSION:-1.20}" \
  ${JOB_SERVER_JAR:+--flink_job_server_jar "$JOB_SERVER_JAR"} \
  --parallelism "${PARALLELISM:?}" \
  --environment_type PROCESS \
  --environment_option "process_command=${WORKER:-/opt/preshuffle/worker.py}" \
  --sdk_worker_parallelism "$slots" \
  --environment_expiration_millis 60000 \
  "$@"
