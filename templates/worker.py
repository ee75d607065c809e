#!/usr/bin/env python3
"""Starts a Beam worker on a Flink or Spark node without Docker (`--environment_type=PROCESS`).

Beam's own starter ships only inside its container images. This one installs nothing, so put it on
every node, and make its first line name a Python that has preshuffle.
"""

import argparse
import contextlib
import gc
import importlib.metadata
import os
import socket
import sys
from typing import Any

NO_BEAM = 87  # The engine passes on nothing but this status, and the driver knows what it means.
DATA_INPUT_URN = "beam:runner:source:v1"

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
    from apache_beam.runners.worker import sdk_worker_main
    from google.protobuf import json_format, text_format
except ImportError as error:
    print(f"{sys.executable} cannot run Beam: {error}.", file=sys.stderr)
    sys.exit(NO_BEAM)
gc.freeze()
gc.enable()


def report_load_failures() -> None:
    """Reports at once that a stage cannot be loaded here, and what this worker has installed.

    Flink and Spark look at a worker's answer only once it has connected for data, which Beam does
    after loading. Left alone, they would wait three minutes, and report nothing but that.
    This reaches into Beam, so if a name there is gone, only the report is lost.
    """
    try:
        from apache_beam.runners.worker.sdk_worker import BundleProcessorCache

        load = BundleProcessorCache.get
    except (ImportError, AttributeError):
        return

    def load_or_report(cache: Any, *arguments: Any, **named: Any) -> Any:
        try:
            return load(cache, *arguments, **named)
        except Exception as error:
            with contextlib.suppress(Exception):
                for transform in cache.fns[arguments[1]].transforms.values():
                    if transform.spec.urn == DATA_INPUT_URN:
                        port = beam_fn_api_pb2.RemoteGrpcPort.FromString(transform.spec.payload)
                        cache.data_channel_factory.create_data_channel(port)
            raise RuntimeError(
                f"The worker on {socket.gethostname()} has {installed()}, "
                f"and cannot load the job: {error!r}"
            ) from error

    BundleProcessorCache.get = load_or_report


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
    report_load_failures()
    sdk_worker_main.main([])


if __name__ == "__main__":
    main()
