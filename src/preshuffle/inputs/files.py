"""Finds the files of a source, and notices when they change."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence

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
        matches = _matches(path)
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
    matches = _matches(path)
    literal = matches == [path]
    root = path if literal else WILDCARD.split(path)[0]
    if not literal or storage.stat(path):
        root = root.rpartition("/")[0]
    stats: dict[str, FileStat] = {}
    if not literal:
        matches = [x for x in matches if not any(map(_is_litter, x.removeprefix(root).split("/")))]
    for match, stat in zip(matches, storage.each(storage.stat, matches), strict=True):
        stats |= {s.path: s for s in ([stat] if stat else storage.walk(match, _is_litter))}
    paths = sorted(stats.keys() - set(_bookkeeping(stats)))
    if not paths:
        folder, _, name = path.rpartition("/")
        raise DataError(
            f"No input files {'are in' if literal else 'match'} {source.path}.\n"
            f"{'' if literal else suggestion(name, storage.children(folder))}"
            "Check the path. Hidden files and markers such as _SUCCESS do not count."
        )
    return [File(*stats[p], p.removeprefix(root).lstrip("/"), i) for i, p in enumerate(paths)]


def _is_litter(name: str) -> bool:
    return bool(_LITTER.fullmatch(name))


def _matches(path: str) -> list[str]:
    """Expands a glob. A path that exists is not expanded, even if its name has wildcards."""
    storage = storage_of(path)
    return [path] if storage.stat(path) or storage.children(path) else storage.glob(path)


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
