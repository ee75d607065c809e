"""Shares the listing of the input's folders among the workers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter

from preshuffle.inputs.files import Found, first_level, stats_below
from preshuffle.kernel.hashing import derive
from preshuffle.options.source import Source
from preshuffle.storage import FileStat
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import Each, Gather

_AT_ONCE = 1000  # Files in one element.


def listed_files(pipeline: beam.Pipeline, sources: Sequence[Source], *after: Any) -> Any:
    """A side input of `Found` files, or None where one worker may as well list them all.

    The listing starts once the side inputs `after` are ready.
    """
    if not any(context_of(pipeline).spreads_requests_to(source.path) for source in sources):
        return None

    def begin(*_: Any) -> Iterator[tuple[Source, list[FileStat] | str]]:
        for source in sources:
            entries = first_level(source)
            yield from ((source, entry) for entry in entries if isinstance(entry, str))
            yield from _pieces(source, [entry for entry in entries if not isinstance(entry, str)])

    def walk(_: int, tasks: Iterable[tuple[Source, list[FileStat] | str]]) -> Found:
        for source, task in tasks:
            yield from _pieces(source, stats_below(task) if isinstance(task, str) else task)

    tasks = pipeline | "StartListing" >> beam.Impulse() | "FirstLevel" >> Each(begin, *after)
    return AsIter(tasks | "Folders" >> Gather(_key, walk))


def _pieces(source: Source, stats: list[FileStat]) -> Found:
    return ((source, stats[at : at + _AT_ONCE]) for at in range(0, len(stats), _AT_ONCE))


def _key(task: tuple[Source, list[FileStat] | str]) -> int:
    return derive(ascii(task[1][:1] if isinstance(task[1], list) else task[1])) >> 1
