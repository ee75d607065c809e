"""Finds the Hive folders that lie at or above the path of a source, as `kind=owl` may."""

import itertools
from collections.abc import Collection, Iterator, Sequence

from preshuffle.inputs.base import File, SurveyedSource
from preshuffle.options import ReadOptions
from preshuffle.tables.column_names import class_columns, types_flag


def with_hive_folders(files: Sequence[File], options: ReadOptions) -> Sequence[File]:
    """The files, with names that start at the first Hive folder whose column a flag names."""
    named = _named_columns(options)
    above = _folders_above(files[0].path.removesuffix(files[0].name))
    used = list(itertools.dropwhile(lambda folder: folder.partition("=")[0] not in named, above))
    return [x._replace(name="/".join([*used, x.name])) for x in files] if used else files


def hive_warnings(sources: Sequence[SurveyedSource], options: ReadOptions) -> Iterator[str]:
    """A warning if Hive folders tell the sources apart, and their column is lost."""
    tables = [x for x in sources if x.layout.columns is not None and x.format != "images"]
    if options.tables.columns or len(tables) < 2:
        return
    known = {*_named_columns(options), *(name for x in tables for name in x.layout.columns or ())}
    known |= {name for x in tables for line in x.layout.sample or () for name in line}
    found = [_partitions(x.first_file) for x in tables]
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
    return {*class_columns(options), *(options.tables.columns or ()), *(options.tables.types or ())}


def _folders_above(root: str) -> list[str]:
    return list(itertools.takewhile(_is_hive, root.rstrip("/").split("/")[::-1]))[::-1]


def _is_hive(folder: str) -> bool:
    return "=" in folder[1:]
