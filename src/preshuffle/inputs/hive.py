"""Finds the Hive folders that lie at or above the path of a source, as `kind=owl` may."""

import itertools
import re
from collections.abc import Sequence

from preshuffle.inputs.base import File
from preshuffle.inputs.tables.column_names import class_columns, types_flag
from preshuffle.inputs.tables.table_input import partitions_of
from preshuffle.options import ReadOptions

# Each source decides its own types, and would give values of these two forms different ones.
_FORMS = re.compile(r"(?P<whole>0|-?[1-9]\d{0,17})|(?P<fraction>-?(0|[1-9]\d*)\.\d+)")


def with_hive_folders(
    tables: Sequence[Sequence[File]], options: ReadOptions
) -> tuple[list[Sequence[File]], list[str]]:
    """Each source's files, with names that start at the first Hive folder of use, and warnings.

    One is of use if a flag names its column, or if it tells the sources apart.
    """
    above = [_folders_above(files[0]) for files in tables]
    found = [
        partitions_of(files[0]._replace(name="/".join([*folders, files[0].name])))
        for files, folders in zip(tables, above, strict=True)
    ]
    wanted = {
        *class_columns(options),
        *(options.tables.columns or ()),
        *(options.tables.types or ()),
    }
    warnings = []
    for key in sorted({folder.partition("=")[0] for x in above for folder in x} - wanted):
        if all(key in own for own in found) and len(texts := {own[key] for own in found}) > 1:
            if len({(form := _FORMS.fullmatch(x)) and form.lastgroup for x in texts if x}) == 1:
                wanted.add(key)
                continue
            warnings.append(
                f"The inputs lie in different Hive folders of {key!r}, which is not among the "
                f"features. {types_flag('text', key)} adds it."
            )
    named = list(tables)
    for index, folders in enumerate(above):
        if used := list(itertools.dropwhile(lambda x: x.partition("=")[0] not in wanted, folders)):
            named[index] = [x._replace(name="/".join([*used, x.name])) for x in tables[index]]
    return named, warnings


def _folders_above(file: File) -> list[str]:
    folders = file.path.removesuffix(file.name).rstrip("/").split("/")
    return list(itertools.takewhile(lambda folder: "=" in folder[1:], folders[::-1]))[::-1]
