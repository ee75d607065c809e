"""Reports a build's totals as Beam counters, which a runner's console shows."""

from collections.abc import Iterator

import apache_beam as beam
from apache_beam.metrics import Metrics

from preshuffle.dataset.manifest import Manifest
from preshuffle.transforms._runtime.beam_internals import UnhintedTransform
from preshuffle.transforms._runtime.primitives import Each


class ReportCounts(UnhintedTransform):
    """Passes the manifest on, and sets five counters in the namespace `preshuffle`.

    They come from the manifest and not from the work, so repeated work never inflates them.
    """

    def expand(self, manifests: beam.PCollection) -> beam.PCollection:
        return manifests | Each(_report, gives=Manifest)


def _report(manifest: Manifest) -> Iterator[Manifest]:
    for name in ("read", "written", "repeated", "dropped"):
        total = sum(getattr(epoch, name) for _, _, epoch in manifest.epochs())
        Metrics.counter("preshuffle", name).inc(total)
    Metrics.counter("preshuffle", "rejected").inc(manifest.inputs.rejected)
    yield manifest
