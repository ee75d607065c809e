#!/usr/bin/env python3
"""Starts a Beam worker on a Flink or Spark node without Docker (`--environment_type=PROCESS`).

Beam's own starter ships only inside its container images. This one installs nothing, so put it on
every node, and make its first line name a Python that has preshuffle.
"""

import argparse
import gc
import importlib.metadata
import os
import socket
import sys
from typing import Any

NO_BEAM = 87  # The engine passes on nothing but this status, and the driver knows what it means.

# Flink starts a new worker for most stages, and collecting garbage is much of the import's time.
gc.disable()
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
try:
    import apache_beam
    import grpc
    from apache_beam.portability.api import (
        beam_fn_api_pb2,
        beam_provision_api_pb2,
        beam_provision_api_pb2_grpc,
    )
    from apache_beam.runners.worker import bundle_processor, sdk_worker, sdk_worker_main
    from google.protobuf import json_format, text_format
except ImportError as error:
    print(f"{sys.executable} cannot run Beam: {error}.", file=sys.stderr)
    sys.exit(NO_BEAM)
gc.freeze()
gc.enable()


class ReportingCache(sdk_worker.BundleProcessorCache):
    """Reports at once that a stage cannot be loaded here, and what this worker has installed.

    Flink and Spark look at a worker's answer only once it has connected for data, which Beam does
    after loading. Left alone, they would wait three minutes, and report nothing but that.
    """

    def get(self, instruction_id: str, stage_id: str) -> Any:
        try:
            return super().get(instruction_id, stage_id)
        except Exception as error:
            for transform in self.fns[stage_id].transforms.values():
                if transform.spec.urn == bundle_processor.DATA_INPUT_URN:
                    port = beam_fn_api_pb2.RemoteGrpcPort.FromString(transform.spec.payload)
                    self.data_channel_factory.create_data_channel(port)
            raise RuntimeError(
                f"The worker on {socket.gethostname()} has {installed()}, "
                f"and cannot load the job: {error!r}"
            ) from error


def installed() -> str:
    found = next(importlib.metadata.distributions(name="preshuffle"), None)
    ours = f"preshuffle {found.version}" if found else "no preshuffle"
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"{ours}, Beam {apache_beam.__version__} and Python {python}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--id", required=True)
    parser.add_argument("--provision_endpoint", required=True)
    given, _ = parser.parse_known_args()

    with grpc.insecure_channel(given.provision_endpoint) as channel:
        service = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel)
        request = beam_provision_api_pb2.GetProvisionInfoRequest()
        job = service.GetProvisionInfo(request, metadata=[("worker_id", given.id)]).info

    os.environ.update(
        WORKER_ID=given.id,
        PIPELINE_OPTIONS=json_format.MessageToJson(job.pipeline_options),
        RUNNER_CAPABILITIES=" ".join(job.runner_capabilities),
        CONTROL_API_SERVICE_DESCRIPTOR=text_format.MessageToString(job.control_endpoint),
        LOGGING_API_SERVICE_DESCRIPTOR=text_format.MessageToString(job.logging_endpoint),
    )
    sdk_worker.BundleProcessorCache = ReportingCache
    sdk_worker_main.main([])


if __name__ == "__main__":
    main()
