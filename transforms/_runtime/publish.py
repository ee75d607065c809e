"""The last step of a build: publishes the staged files, and reports the totals."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton

from preshuffle.dataset import commit
from preshuffle.dataset.manifest import Manifest
from preshuffle.dataset.staging import Staging
from preshuffle.storage import storage_of
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.list_files import Share, files_in, key_of, shares
from preshuffle.transforms._runtime.primitives import Each, Gather, transform

_FILES_A_KEY = 64


@transform
def Publish(manifests: beam.PCollection, output: str, own: Any, overwrite: bool) -> Any:
    """Takes the one manifest, and gives it once the dataset is whole.

    `own` is the build's `Staging`, or a side input that gives it.
    """

    def whole(_: int, found: Iterable[Manifest], staging: Staging) -> Iterator[Manifest]:
        (manifest,) = found
        commit.commit(staging, manifest, overwrite=overwrite)
        yield _counted(manifest)

    def begin(_: Any, staging: Staging, manifest: Manifest) -> Iterator[tuple[int, list[str]]]:
        names = commit.persist(lambda: commit.begin(staging, manifest, overwrite=overwrite))
        return ((at, names[at : at + _FILES_A_KEY]) for at in range(0, len(names), _FILES_A_KEY))

    def place(key: int, found: Iterable[tuple[int, list[str]]], staging: Staging) -> list[int]:
        for _, names in found:
            commit.place_all(staging, names)
        return [key]

    def finish(_: Any, staging: Staging, manifest: Manifest, placed: list[int]) -> Iterator[Share]:
        commit.persist(lambda: commit.finish(staging, manifest))
        return shares(storage_of(staging.output).divide(staging.folder))

    def sweep(key: int, found: Iterable[Share]) -> list[int]:
        for share in found:
            for files in files_in(share):
                storage_of(output).delete_all([file.path for file in files])
        return [key]

    def end(_: Any, staging: Staging, manifest: Manifest, swept: list[int]) -> Iterator[Manifest]:
        staging.clear()  # The folders, in a store that has them.
        yield _counted(manifest)

    # Either way the commit has a stage of its own, so that its retry writes no table again.
    pipeline, build = manifests.pipeline, (own, AsSingleton(manifests))
    if not context_of(pipeline).spreads_requests_to(output):
        return manifests | Gather(lambda _: 0, whole, own, gives=Manifest)
    names = pipeline | "First" >> beam.Impulse() | "Begin" >> Each(begin, *build)
    placed = AsList(names | "Place" >> Gather(lambda pair: pair[0], place, own))
    staged = pipeline | "Next" >> beam.Impulse() | "Finish" >> Each(finish, *build, placed)
    swept = AsList(staged | "Sweep" >> Gather(key_of, sweep))
    return pipeline | "Last" >> beam.Impulse() | "End" >> Each(end, *build, swept, gives=Manifest)


def _counted(manifest: Manifest) -> Manifest:
    """Sets Beam's counters from the manifest, so that repeated work never inflates them."""
    for name in ("read", "written", "repeated", "dropped"):
        total = sum(getattr(epoch, name) for _, _, epoch in manifest.epochs())
        Metrics.counter("preshuffle", name).inc(total)
    Metrics.counter("preshuffle", "rejected").inc(manifest.inputs.rejected)
    return manifest
