"""Finds the Hive folders, such as `kind=owl`, that give the rows within them a column."""

import itertools
import urllib.parse
from collections import Counter
from collections.abc import Iterator, Sequence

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


def with_hive_folders(
    tables: Sequence[Sequence[File]], options: ReadOptions
) -> Iterator[Sequence[File]]:
    """The files of each source, with names that start at the first Hive folder that matters.

    One above a source matters if a flag names its column, or if it tells the sources apart.
    """
    folders = [_folders_above(files[0].path.removesuffix(files[0].name)) for files in tables]
    keys = Counter(folder.partition("=")[0] for folder in set(itertools.chain(*folders)))
    wanted = {*options.flagged_columns(), *(key for key, values in keys.items() if values > 1)}
    for files, above in zip(tables, folders, strict=True):
        used = list(itertools.dropwhile(lambda x: x.partition("=")[0] not in wanted, above))
        yield [x._replace(name="/".join([*used, x.name])) for x in files] if used else files


def _folders_above(root: str) -> list[str]:
    return list(itertools.takewhile(_is_hive, root.rstrip("/").split("/")[::-1]))[::-1]


def _is_hive(folder: str) -> bool:
    return "=" in folder[1:]
