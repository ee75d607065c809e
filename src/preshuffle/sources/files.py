"""Finds the files of a source, and notices when they change."""

import hashlib
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from preshuffle.dataset.filenames import MANIFEST, REJECTS, TABLES
from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError, UsageError, suggestion
from preshuffle.options import DestinationOptions
from preshuffle.options.source import Source
from preshuffle.records.pointers import changed
from preshuffle.sources.delta import Partition
from preshuffle.sources.table_logs import live_files
from preshuffle.storage import FileStat, join, storage_of

# Files that other tools leave beside data. Other names with a leading underscore may be real data.
_LITTER = re.compile(
    r"\..*|_+SUCCESS.*|_+FAILED|_+DONE|_temporary|_(common_)?metadata|_(started|committed)_\d+"
    r"|_delta_log|_spark_metadata|_logs|.*_\$folder\$|beam-temp-.*|__MACOSX|__pycache__"
    r"|Thumbs\.db|desktop\.ini|@eaDir|\$RECYCLE\.BIN|lost\+found|Icon\r",
    re.IGNORECASE | re.DOTALL,
)
DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)"
    r"(?:(?:[-_/]|/month=)([01]?\d)(?:[-_/]|/day=)([0-3]?\d)(?!\d)|([01]\d)([0-3]\d)(?![\da-f]))"
)
WILDCARD = re.compile(r"[*?\[]")
_RANGE = re.compile(r"\{\d+\.\.\d+\}")  # As the users of WebDataset write it.


class File(NamedTuple):
    path: str
    size: int
    stamp: str  # Changes when the file does.
    name: str  # The path within its source.
    number: int  # Its index among the files of its source.
    split: str | None = None  # The split that its name or the options give it.
    alone: bool = False  # Whether no other file of its source has its split.
    partition: Partition = ()


class Span(NamedTuple):
    """The part of a file from one byte up to another, and how many records lie before it."""

    file: File
    start: int
    stop: int
    first: int = 0


def spans_from(file: File, cuts: Sequence[tuple[int, int]]) -> list[Span]:
    """Spans that cover a file. Each cut is a number of records and the offset that follows them."""
    stops = [offset for _, offset in cuts[1:]] + [file.size]
    return [Span(file, at, stop, first) for (first, at), stop in zip(cuts, stops, strict=True)]


Found: TypeAlias = Iterable[tuple[Source, list[FileStat]]]
"""What workers have listed, each piece with its source."""


def list_sources(sources: Sequence[Source], found: Found | None = None) -> Iterator[list[File]]:
    """The files of each source. This process lists those of which nothing was `found`."""
    stats = defaultdict[Source, list[FileStat]](list)
    for source, some in found or ():
        stats[source] += some
    return (files_of(source, stats.get(source)) for source in sources)


def check_unchanged(inputs: Inputs, sources: Sequence[Source], found: Found | None = None) -> None:
    """Records are read twice, or in place, so the files must be as they were when listed."""
    listed = list_sources(sources, found)
    for source, info in zip(sources, inputs.sources, strict=False):
        try:
            same = stamp_of(next(listed)) == info.stamp
        except DataError:
            same = False
        if not same:
            raise changed(source.path)


def check_apart(options: DestinationOptions) -> None:
    """Refuses an output that a source would read, now or in the next build."""
    if options.continue_from:
        check_spared(options.continue_from, (), options.output, None)
    for source in _reaching(options.output, options.input):
        raise UsageError(
            f"The output {options.output} lies inside the input {source.path}.\n"
            "Choose a folder outside it, so that no build reads its own output."
        )


def check_spared(old: str, sources: Iterable[Source], output: str | None, temp: str | None) -> None:
    """Refuses a continuation that would write to the dataset `old`, or read it by accident."""
    written = {"--output": [output], "--temp-dir": [temp]}
    if output and storage_of(output).local:  # A folder in it may be a link.
        output = _real(output)
        inner = (join(output, name) for name in storage_of(output).children(output))
        written["--output"] += [path for path in inner if os.path.isdir(path)]
    for name, folders in written.items():
        for folder in filter(None, folders):
            if _holds(old, folder) or (folder == output and _holds(folder, old)):
                raise UsageError(
                    f"{name} {folders[0]} overlaps with {old}, which a continuation only reads.\n"
                    "Choose a folder beside it."
                )
    for source in _reaching(old, (x for x in sources if _real(x.path) != _real(old))):
        raise UsageError(
            f"{old} lies inside the input {source.path}, so its shards would be read as new "
            "examples.\nMove it out of there, or select the files with a glob."
        )


def _reaching(folder: str, sources: Iterable[Source]) -> Iterator[Source]:
    """The sources that would read the files in a folder."""
    folder = storage_of(folder).absolute(folder)
    for source in sources:
        path = storage_of(source.path).absolute(source.path)
        if not storage_of(path).local and not folder.startswith(WILDCARD.split(path)[0]):
            continue  # A store has no links, and its listing may be long.
        matches = _matches(path)
        if WILDCARD.search(path) and matches != [path] and re.match(_as_regex(path), folder):
            matches.append(folder)
        if any(_holds(match, folder) for match in matches):
            yield source


def _real(path: str) -> str:
    storage = storage_of(path)
    return os.path.realpath(storage.absolute(path)) if storage.local else storage.absolute(path)


def _holds(outer: str, inner: str) -> bool:
    return join(_real(inner), "").startswith(join(_real(outer), ""))


def _matches(path: str) -> list[str]:
    return [path] if _exists(path) else list(storage_of(path).glob(path))


def has_files(path: str) -> bool:
    """Whether a file, a folder or a glob has any. It stops at the first."""
    storage = storage_of(path)
    matches = _matches(storage.absolute(path))
    return any(storage.stat(x) or next(storage.walk(x, is_litter), None) for x in matches)


def files_of(source: Source, found: Iterable[FileStat] | None = None) -> list[File]:
    """The files of a source in sorted order, without hidden files, markers and dead files.

    Workers may have `found` them already, in any order, in the sections of a `Listing`.
    """
    storage = storage_of(source.path)
    path = storage.absolute(source.path)
    literal = _exists(path)
    if found is None:
        found = stats_below(path) if literal else _matching(path)
    stats = {stat.path: stat for stat in found}
    paths = sorted(stats.keys() - set(_bookkeeping(stats)))
    if not (paths or literal) and "[" in path and _matching(path.replace("[", "[[]")):
        escaped = shlex.quote(source.path.replace("[", "[[]"))
        raise DataError(
            f"No input files match {source.path}, because in a glob, brackets mean a choice of "
            f"characters.\nWrite [[] for a bracket itself: {escaped}."
        )
    if not (paths or literal) and _RANGE.search(path):
        raise DataError(
            f"No input files match {source.path}, because a glob has no ranges in braces.\n"
            f"Write {shlex.quote(_RANGE.sub('*', source.path))} for all of them, or choose each "
            "digit in brackets, as in 00[0-4]?."
        )
    if not paths:
        folder, _, name = path.rpartition("/")
        raise DataError(
            f"No input files {'are in' if literal else 'match'} {source.path}.\n"
            f"{'' if literal else suggestion(name, storage.children(folder))}"
            "Check the path. Hidden files and markers such as _SUCCESS do not count."
        )
    root = path if literal else _above_wildcards(path)
    if literal and path in stats:
        root = path.rpartition("/")[0]
    live = live_files(paths, path if literal else None)
    names = {own: own.removeprefix(root).lstrip("/") for own in live}
    if source.before:
        names = {own: name for own, name in names.items() if _date_of(name) < source.before}
        if not any(map(_date_of, names.values())):
            raise DataError(
                f"No path within {source.path} has a date before {source.before}.\nPut each day's "
                "files in a folder like 2026-03-01, give a later --input-before, or leave it out."
            )
    return [
        File(*stats[own], names[own], number, partition=live[own])
        for number, own in enumerate(names)
    ]


def dates_in(name: str) -> list[str]:
    # Eight digits may be an id, so they count only as the first date, and without a clearer one.
    dates = [parts for parts in DATE.findall(name) if parts[1]] or DATE.findall(name)[:1]
    return ["{}-{:0>2}-{:0>2}".format(*filter(None, parts)) for parts in dates]


def _date_of(name: str) -> str:
    """Empty if there is none. Folders go first, since a file's own name may tell of a rewrite."""
    dates = set(dates_in(name))
    return max(dates.intersection(dates_in(name.rpartition("/")[0])) or dates, default="")


def is_folder(source: Source) -> bool:
    """Whether a source stands for all that lies there. A glob or a file selects a part."""
    storage = storage_of(source.path)
    return storage.is_folder(storage.absolute(source.path))


def stats_below(path: str) -> list[FileStat]:
    """The file at this path, or the files in the folder at any depth."""
    storage = storage_of(path)
    return [stat] if (stat := storage.stat(path)) else list(storage.walk(path, is_litter))


def _matching(pattern: str) -> list[FileStat]:
    storage, root = storage_of(pattern), _above_wildcards(pattern)
    matches = [
        x for x in storage.glob(pattern) if not any(map(is_litter, x.removeprefix(root).split("/")))
    ]
    return [stat for stats in storage.each(stats_below, matches) for stat in stats]


def _above_wildcards(pattern: str) -> str:
    return WILDCARD.split(pattern)[0].rpartition("/")[0]


def is_litter(name: str) -> bool:
    return bool(_LITTER.fullmatch(name))


def _exists(path: str) -> bool:
    """A path that exists is not expanded as a glob, even if its name has wildcards."""
    storage = storage_of(path)
    return bool(storage.stat(path)) or storage.is_folder(path)


def _as_regex(pattern: str) -> str:
    wildcards = {r"\*\*/": "(.*/)?", r"\*\*": ".*", r"\*": "[^/]*", r"\?": "[^/]"}
    return re.sub(r"\\\*\\\*/?|\\\*|\\\?", lambda m: wildcards[m[0]], re.escape(pattern)) + "(/|$)"


def _bookkeeping(stats: dict[str, FileStat]) -> Iterator[str]:
    """The manifest and tables of any dataset that preshuffle wrote, which are not examples."""
    for path in stats:
        folder, found, _ = path.rpartition(f"/{TABLES}/")
        if found and join(folder, MANIFEST) in stats:
            yield from (path, join(folder, MANIFEST), join(folder, REJECTS))


def stamp_of(files: Sequence[File]) -> str:
    """Covers what the listing gives, and not the split, which follows from it."""
    return hashlib.sha256(ascii([file[:5] for file in files]).encode()).hexdigest()
