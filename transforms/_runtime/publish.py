"""The last step of a build: publishes the staged files, and reports the totals."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList

from preshuffle.dataset import commit
from preshuffle.dataset.manifest import Manifest
from preshuffle.dataset.staging import Staging
from preshuffle.storage import storage_of
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.list_files import Share, files_in, key_of, shares
from preshuffle.transforms._runtime.primitives import Each, Gather, transform

_FILES_A_KEY = 64
_Names: TypeAlias = tuple[int, list[str]]  # Some files, after the number of the first.


@transform
def Publish(manifests: beam.PCollection, output: str, own: Any, overwrite: bool) -> Any:
    """Takes the one manifest, and gives it once the dataset is whole.

    `own` is the build's `Staging`, or a side input that gives it.
    """

    def whole(_: int, found: Iterable[Manifest], staging: Staging) -> Iterator[Manifest]:
        (manifest,) = found
        commit.commit(staging, manifest, overwrite=overwrite)
        yield _counted(manifest)

    def begin(_: int, found: Iterable[Manifest], staging: Staging) -> Iterator[Manifest | _Names]:
        (manifest,) = found
        names = commit.persist(lambda: commit.begin(staging, manifest, overwrite=overwrite))
        yield from (
            (at, names[at : at + _FILES_A_KEY]) for at in range(0, len(names), _FILES_A_KEY)
        )
        yield manifest

    def place(_: int, found: Iterable[Manifest | _Names], staging: Staging) -> Iterator[Manifest]:
        for each in found:
            if isinstance(each, Manifest):
                yield each
            else:
                commit.place_all(staging, each[1])

    def finish(_: Any, staging: Staging, placed: list[Manifest]) -> Iterator[Manifest | Share]:
        commit.persist(lambda: commit.finish(staging, placed[0]))
        yield from shares(storage_of(staging.output).divide(staging.folder))
        yield placed[0]

    def sweep(_: int, found: Iterable[Manifest | Share]) -> Iterator[Manifest]:
        for each in found:
            if isinstance(each, Manifest):
                yield each
            else:
                for files in files_in(each):
                    storage_of(output).delete_all([file.path for file in files])

    def end(_: Any, staging: Staging, swept: list[Manifest]) -> Iterator[Manifest]:
        staging.clear()  # The folders, in a store that has them.
        yield _counted(swept[0])

    # Either way the commit has a stage of its own, so that its retry writes no table again.
    pipeline = manifests.pipeline
    if not context_of(pipeline).spreads_requests_to(output):
        return manifests | Gather(lambda _: 0, whole, own, gives=Manifest)
    # The manifest travels with the work. As a side input of each step, it would triple the paths
    # through the graph.
    names = manifests | "Begin" >> Gather(lambda _: 0, begin, own)
    placed = names | "Place" >> Gather(lambda x: 0 if isinstance(x, Manifest) else x[0], place, own)
    staged = pipeline | "Next" >> beam.Impulse() | "Finish" >> Each(finish, own, AsList(placed))
    swept = staged | "Sweep" >> Gather(lambda x: 0 if isinstance(x, Manifest) else key_of(x), sweep)
    return (
        pipeline | "Last" >> beam.Impulse() | "End" >> Each(end, own, AsList(swept), gives=Manifest)
    )


def _counted(manifest: Manifest) -> Manifest:
    """Sets Beam's counters from the manifest, so that repeated work never inflates them."""
    for name in ("read", "written", "repeated", "dropped"):
        total = sum(getattr(epoch, name) for _, _, epoch in manifest.epochs())
        Metrics.counter("preshuffle", name).inc(total)
    Metrics.counter("preshuffle", "rejected").inc(manifest.inputs.rejected)
    return manifest
