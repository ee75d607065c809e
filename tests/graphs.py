"""Runs graphs in this process as a cluster would: Beam's own shuffle carries every block."""

import json
from pathlib import Path

from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from preshuffle.pipelines.runners.beam_patches import CachedOptions
from preshuffle.transforms._runtime.context import DrivenPipeline, RunContext
from preshuffle.verify.dataset_checks import verify


def new_pipeline(workers=1, repeat=0, **context):
    settings = CachedOptions([], direct_num_workers=workers, direct_runner_bundle_repeat=repeat)
    return DrivenPipeline(FnApiRunner(), settings, RunContext(**context))


def finish(pipeline, output):
    """Runs the pipeline, insists that `verify` passes, and gives manifest.json."""
    pipeline.run().wait_until_finish()
    assert verify(str(output)).faults == []
    return json.loads((Path(output) / "manifest.json").read_text())
