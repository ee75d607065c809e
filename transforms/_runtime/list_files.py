"""Shares the listing of large folders in a store among the workers."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.pvalue import AsIter

from preshuffle.kernel.hashing import derive
from preshuffle.options.source import Source
from preshuffle.sources.files import Found
from preshuffle.sources.store_listing import Listing
from preshuffle.storage import FileStat, Section, storage_of
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import Each, Gather

_AT_ONCE = 1000  # Files in one element.

Share: TypeAlias = Section | list[FileStat]
"""One worker's part of a folder: a section, or files that have been listed already."""


def listed_files(pipeline: beam.Pipeline, sources: Sequence[Source], *after: Any) -> Any:
    """A side input of `Found` files, or None where one worker may as well list them all.

    The listing starts once the side inputs `after` are ready.
    """
    if not any(context_of(pipeline).spreads_requests_to(source.path) for source in sources):
        return None

    def begin(*_: Any) -> Iterator[tuple[Listing, Share]]:
        for listing in map(Listing, sources):
            yield from ((listing, share) for share in shares(listing.divide()))

    def walk(_: int, tasks: Iterable[tuple[Listing, Share]]) -> Found:
        for listing, share in tasks:
            yield from ((listing.source, list(listing.select(x))) for x in files_in(share))

    tasks = pipeline | "StartListing" >> beam.Impulse() | "Divide" >> Each(begin, *after)
    return AsIter(tasks | "Sections" >> Gather(lambda task: key_of(task[1]), walk))


def shares(divided: Iterable[FileStat | Section]) -> Iterator[Share]:
    """Takes what `Storage.divide` gives."""
    files = []
    for entry in divided:
        if isinstance(entry, Section):
            yield entry
        else:
            files.append(entry)
    yield from _pieces(files)


def files_in(share: Share) -> Iterator[list[FileStat]]:
    """A share's files, an element's worth at a time."""
    return _pieces(share if isinstance(share, list) else storage_of(share.folder).files_in(share))


def key_of(share: Share) -> int:
    return derive(ascii(share[0] if isinstance(share, list) else share)) >> 1


def _pieces(files: Iterable[FileStat]) -> Iterator[list[FileStat]]:
    rest = iter(files)
    while some := list(itertools.islice(rest, _AT_ONCE)):
        yield some
