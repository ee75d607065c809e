"""The last step of a build: publishes the staged files, and reports the totals."""

import functools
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
def Publish(manifests: beam.PCollection, staging: Staging, overwrite: bool) -> Any:
    """Takes the one manifest, and gives it once the dataset is whole."""

    def whole(_: int, found: Iterable[Manifest]) -> Iterator[Manifest]:
        (manifest,) = found
        commit.commit(staging, manifest, overwrite=overwrite)
        yield _counted(manifest)

    def begin(_: Any, manifest: Manifest) -> Iterator[tuple[int, list[str]]]:
        names = commit.begin(staging, manifest, overwrite=overwrite)
        return ((at, names[at : at + _FILES_A_KEY]) for at in range(0, len(names), _FILES_A_KEY))

    def place(key: int, found: Iterable[tuple[int, list[str]]]) -> list[int]:
        for _, names in found:
            storage_of(staging.output).each(functools.partial(commit.place, staging), names)
        return [key]

    def finish(_: Any, manifest: Manifest, placed: list[int]) -> Iterator[Share]:
        commit.finish(staging, manifest)
        return shares(storage_of(staging.output).divide(staging.folder))

    def sweep(key: int, found: Iterable[Share]) -> list[int]:
        for share in found:
            for files in files_in(share):
                storage_of(staging.output).delete_all([file.path for file in files])
        return [key]

    def end(_: Any, manifest: Manifest, swept: list[int]) -> Iterator[Manifest]:
        staging.clear()  # The folders, in a store that has them.
        yield _counted(manifest)

    # Either way the commit has a stage of its own, so that its retry writes no table again.
    pipeline, manifest = manifests.pipeline, AsSingleton(manifests)
    if not context_of(pipeline).spreads_requests_to(staging.output):
        return manifests | Gather(lambda _: 0, whole, gives=Manifest)
    names = pipeline | "First" >> beam.Impulse() | "Begin" >> Each(begin, manifest)
    placed = AsList(names | "Place" >> Gather(lambda pair: pair[0], place))
    staged = pipeline | "Next" >> beam.Impulse() | "Finish" >> Each(finish, manifest, placed)
    swept = AsList(staged | "Sweep" >> Gather(key_of, sweep))
    return pipeline | "Last" >> beam.Impulse() | "End" >> Each(end, manifest, swept, gives=Manifest)


def _counted(manifest: Manifest) -> Manifest:
    """Sets Beam's counters from the manifest, so that repeated work never inflates them."""
    for name in ("read", "written", "repeated", "dropped"):
        total = sum(getattr(epoch, name) for _, _, epoch in manifest.epochs())
        Metrics.counter("preshuffle", name).inc(total)
    Metrics.counter("preshuffle", "rejected").inc(manifest.inputs.rejected)
    return manifest
