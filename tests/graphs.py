"""Runs graphs in this process as a cluster would: Beam's own shuffle carries every block."""

import json
from pathlib import Path

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from preshuffle.pipelines.settings import Settings
from preshuffle.transforms.site import Site, set_site
from preshuffle.verify import verify


def new_pipeline(workers=1, repeat=0, **site):
    settings = Settings([], direct_num_workers=workers, direct_runner_bundle_repeat=repeat)
    pipeline = beam.Pipeline(FnApiRunner(), settings)
    set_site(pipeline, Site(**site))
    return pipeline


def finish(pipeline, output):
    """Runs the pipeline, insists that `verify` passes, and gives manifest.json."""
    pipeline.run().wait_until_finish()
    assert verify(str(output)).faults == []
    return json.loads((Path(output) / "manifest.json").read_text())
