#!/usr/bin/env bash
# Builds and pushes the image, and stores the Flex Template that names it.
#
#   IMAGE=REGION-docker.pkg.dev/PROJECT/REPOSITORY/preshuffle:0.1.0 \
#   TEMPLATE=gs://BUCKET/templates/preshuffle.json templates/dataflow/build.sh
set -euo pipefail
: "${IMAGE:?}" "${TEMPLATE:?}"
cd "$(dirname "$0")/../.."

docker build --platform linux/amd64 --file templates/dataflow/Dockerfile --tag "$IMAGE" .
docker push "$IMAGE"
gcloud dataflow flex-template build "$TEMPLATE" --image "$IMAGE" --sdk-language PYTHON \
  --metadata-file templates/dataflow/metadata.json
