"""Matches the columns of a source's files with each other, and with the names in flags."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from preshuffle.dataset.demands import Demands
from preshuffle.errors import DataError, listing, suggestion
from preshuffle.inputs.tables.columns import caseless
from preshuffle.options import CONTENT, SOURCE, ReadOptions


def class_columns(options: ReadOptions) -> list[str]:
    """The columns that --class-by, --split-by and --split-from name."""
    names = *(options.class_by or ()), *(options.splits.split_by or ()), options.splits.split_from
    return [name for name in names if name and name not in (SOURCE, CONTENT)]


def with_parents(name: str) -> list[str]:
    """For `a/b/c`, also `a/b` and `a`: a flag that names an object applies to all its keys."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]


def given_type(name: str, options: ReadOptions) -> str | None:
    """The type from --types. A value of the type json has become text as soon as it was read."""
    types = options.tables.types or {}
    given = next((types[each] for each in with_parents(name) if each in types), None)
    return "text" if given == "json" else given


def json_columns(options: ReadOptions) -> list[str]:
    """The columns of the type json, without those that lie within another."""
    names = [name for name, word in (options.tables.types or {}).items() if word == "json"]
    return [name for name in names if not any(x in names for x in with_parents(name)[1:])]


def types_flag(word: str, *names: str) -> str:
    """The flag that gives these columns a type, safe to paste into a shell."""
    return "--types " + shlex.quote(",".join(f"{name}={word}" for name in names))


def is_kept(name: str, options: ReadOptions) -> bool:
    selected = options.tables.columns is None or any(
        each in options.tables.columns for each in with_parents(name)
    )
    return selected and given_type(name, options) != "skip"


def spellings(
    columns: Iterable[str], headers: Collection[Sequence[str]], options: ReadOptions
) -> dict[str, tuple[str, ...]]:
    """Maps each feature's name to its column's names, whose letter case may differ by file.

    Names that differ only in case stay apart if one file has both, or if they are keys of JSON.
    """
    alike = defaultdict(list)
    for name in columns:
        alike[caseless(name)].append(name)
    flagged = (
        *(options.tables.types or ()),
        *(options.tables.columns or ()),
        *class_columns(options),
    )
    preferred = {caseless(name): name for name in flagged}
    features: dict[str, tuple[str, ...]] = {}
    for folded, names in alike.items():
        if len(names) > 1 and (not headers or any(len({*names} & {*h}) > 1 for h in headers)):
            features |= {name: (name,) for name in names}
        else:
            features[preferred.get(folded, names[0])] = tuple(names)
    return features


def check_flags(known: Collection[str], options: ReadOptions, demands: Demands, file: str) -> None:
    # --map may make the columns of classes and splits.
    classes = {
        name: "--split-from" if name == options.splits.split_from else "--class-by or --split-by"
        for name in ([] if demands.wants_tables else class_columns(options))
    }
    objects = {each for name in known for each in with_parents(name)}
    for flag, names, present in (
        ("--columns", options.tables.columns or (), objects),
        *((flag, [name], known) for name, flag in classes.items()),
    ):
        for name in names:
            if name not in present:
                raise DataError(
                    f"{flag} names {name!r}, but {file} has no such column.\n"
                    f"{suggestion(name, known)}Its columns are {listing(known, 50)}."
                )
    for name, flag in classes.items():
        if not is_kept(name, options):
            raise DataError(
                f"{flag} names {name!r}, which is left out of the examples.\n"
                "Add it to --columns, and do not skip it in --types."
            )


def check_headers(
    features: Mapping[str, Sequence[str]], headers: Mapping[tuple[str, ...], str]
) -> None:
    """Every file must have every column. `headers` gives a file for each header that was seen."""
    files = {frozenset(header): file for header, file in headers.items()}
    for name, columns in features.items():
        has = {not header.isdisjoint(columns): file for header, file in reversed(files.items())}
        if len(has) > 1:
            raise DataError(
                f"The column {name!r} is in {has[True]}, but not in {has[False]}.\n"
                "Select the shared columns with --columns, or add --pad to leave it empty there."
            )
