"""Finds the Hive folders, such as `kind=owl`, that give the rows within them a column."""

import itertools
import urllib.parse
from collections.abc import Collection, Iterator, Sequence

from preshuffle.errors import types_flag
from preshuffle.options import ReadOptions
from preshuffle.sources.files import File

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(file: File) -> dict[str, str | None]:
    """The columns and values in a file's name, as in `year=2024/part-0.parquet`."""
    pairs = (folder.split("=", 1) for folder in file.name.split("/")[:-1] if _is_hive(folder))
    unquote = urllib.parse.unquote
    return {
        unquote(key): None if value in ("", _NULL) else unquote(value)
        for key, value in pairs
        if key
    }


def with_hive_folders(files: Sequence[File], options: ReadOptions) -> Sequence[File]:
    """The files, with names that start at the first Hive folder whose column a flag names."""
    named = _named_columns(options)
    above = _folders_above(files[0].path.removesuffix(files[0].name))
    used = list(itertools.dropwhile(lambda folder: folder.partition("=")[0] not in named, above))
    return [x._replace(name="/".join([*used, x.name])) for x in files] if used else files


def hive_warnings(
    files: Sequence[str], columns: Collection[str], options: ReadOptions
) -> Iterator[str]:
    """A warning if Hive folders tell tables apart, and their column is lost.

    `files` has one of each table, and `columns` are those of them all.
    """
    if options.tables.columns or len(files) < 2:
        return
    known, found = {*_named_columns(options), *columns}, [_partitions(file) for file in files]
    for key in (key for key in found[0] if key not in known):
        if all(key in own for own in found) and len(texts := {own[key] for own in found}) > 1:
            word = "int" if all(x.isdecimal() and x == str(int(x)) for x in texts) else "text"
            yield (
                f"The inputs lie in different Hive folders of {key!r}, which is not among the "
                f"features. {types_flag(word, key)} adds it, and {types_flag('skip', key)} "
                "confirms that it is not wanted."
            )


def _partitions(path: str) -> dict[str, str]:
    return dict(x.split("=", 1) for x in _folders_above(path.rpartition("/")[0]))


def _named_columns(options: ReadOptions) -> Collection[str]:
    keys, tables = options.key_columns(), options.tables
    return {*keys, *(tables.columns or ()), *(tables.types or ())}


def _folders_above(root: str) -> list[str]:
    return list(itertools.takewhile(_is_hive, root.rstrip("/").split("/")[::-1]))[::-1]


def _is_hive(folder: str) -> bool:
    return "=" in folder[1:]
