#!/usr/bin/env bash
# Launches the template that build.sh stored. Each argument is a parameter from metadata.json.
#
#   IMAGE=... TEMPLATE=... REGION=us-central1 templates/dataflow/run.sh \
#     'input=web=gs://BUCKET/web;books=gs://BUCKET/books' output=gs://BUCKET/mixed \
#     batch_size=64 batching=stratified weights=web=3,books=1
set -euo pipefail
: "${IMAGE:?}" "${TEMPLATE:?}" "${REGION:?}"

# gcloud would cut the values at their commas, unless ^...^ names another separator.
parameters="^~~^sdk_container_image=$IMAGE"
for parameter in "$@"; do parameters+="~~$parameter"; done

gcloud dataflow flex-template run "preshuffle-$(date -u +%Y%m%d-%H%M%S)" \
  --template-file-gcs-location "$TEMPLATE" --region "$REGION" --parameters "$parameters"
