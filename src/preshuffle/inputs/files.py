"""Finds the files of a source, and notices when they change."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from preshuffle.dataset.filenames import MANIFEST, REJECTS, TABLES
from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError, UsageError, suggestion
from preshuffle.inputs.base import File
from preshuffle.options import DestinationOptions
from preshuffle.options.source import Source
from preshuffle.records.pointers import changed
from preshuffle.storage import FileStat, join, storage_of

# Files that other tools leave beside data. Other names with a leading underscore may be real data.
_LITTER = re.compile(
    r"\..*|_+SUCCESS.*|_+FAILED|_+DONE|_temporary|_(common_)?metadata|_(started|committed)_\d+"
    r"|_delta_log|_spark_metadata|_logs|.*_\$folder\$|beam-temp-.*|__MACOSX|__pycache__"
    r"|Thumbs\.db|desktop\.ini|@eaDir|\$RECYCLE\.BIN|lost\+found|Icon\r",
    re.IGNORECASE | re.DOTALL,
)
WILDCARD = re.compile(r"[*?\[]")


def check_unchanged(inputs: Inputs, sources: Sequence[Source]) -> None:
    """Records are read twice, or in place, so the files must be as they were when listed."""
    for source, info in zip(sources, inputs.sources, strict=False):
        try:
            same = stamp_of(files_of(source)) == info.stamp
        except DataError:
            same = False
        if not same:
            raise changed(source.path)


def check_apart(options: DestinationOptions) -> None:
    """Refuses an output that a source would read, now or in the next build."""
    storage = storage_of(options.output)
    output = storage.absolute(options.output)
    resolve: Callable[[str], str] = os.path.realpath if storage.local else str
    target = resolve(output)
    for source in options.input:
        path = storage_of(source.path).absolute(source.path)
        matches = [path] if _exists(path) else storage_of(path).glob(path)
        if WILDCARD.search(path) and matches != [path] and re.match(_as_regex(path), output):
            matches.append(output)
        for match in map(resolve, matches):
            if target == match or target.startswith(join(match, "")):
                raise UsageError(
                    f"The output {options.output} lies inside the input {source.path}.\n"
                    "Choose a folder outside it, so that no build reads its own output."
                )


def files_of(source: Source) -> list[File]:
    """The files of a source in sorted order, without hidden files and markers."""
    storage = storage_of(source.path)
    path = storage.absolute(source.path)
    # One process lists a whole folder with fewer requests than it lists each of its entries.
    return files_from(source, stats_under([path] if _exists(path) else entries_of(source)))


def entries_of(source: Source) -> list[str]:
    """The file that a source names, its folder's direct children, or the matches of its glob."""
    storage = storage_of(source.path)
    path = storage.absolute(source.path)
    if storage.stat(path):
        return [path]
    if children := storage.children(path):
        return [join(path, name) for name in children if not _is_litter(name)]
    root = _above_wildcards(path)
    return [
        match
        for match in storage.glob(path)
        if not any(map(_is_litter, match.removeprefix(root).split("/")))
    ]


def stats_under(entries: Sequence[str]) -> list[FileStat]:
    """The files at or below some entries of one source. Workers may each take a few entries."""
    if not entries:
        return []
    storage = storage_of(entries[0])

    def below(entry: str) -> list[FileStat]:
        stat = storage.stat(entry)
        return [stat] if stat else list(storage.walk(entry, _is_litter))

    return [stat for stats in storage.each(below, entries) for stat in stats]


def files_from(source: Source, found: Iterable[FileStat]) -> list[File]:
    """Sorts and numbers all the files that were found under a source's entries, in any order."""
    storage = storage_of(source.path)
    path = storage.absolute(source.path)
    stats, literal = {stat.path: stat for stat in found}, _exists(path)
    paths = sorted(stats.keys() - set(_bookkeeping(stats)))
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
    return [File(*stats[p], p.removeprefix(root).lstrip("/"), i) for i, p in enumerate(paths)]


def _above_wildcards(pattern: str) -> str:
    return WILDCARD.split(pattern)[0].rpartition("/")[0]


def _is_litter(name: str) -> bool:
    return bool(_LITTER.fullmatch(name))


def _exists(path: str) -> bool:
    """A path that exists is not expanded as a glob, even if its name has wildcards."""
    storage = storage_of(path)
    is_folder = os.path.isdir(path) if storage.local else storage.children(path)
    return bool(is_folder or storage.stat(path))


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
    return hashlib.sha256(ascii([tuple(file) for file in files]).encode()).hexdigest()
