"""Refuses, before any example is read, options and sources that do not fit together."""

import itertools
from collections.abc import Iterator, Sequence

from preshuffle.errors import DataError, UsageError, listing, suggestion
from preshuffle.options import flag
from preshuffle.options.values import MEDIA_TYPES
from preshuffle.reading.setup import ReadSetup
from preshuffle.reading.surveyed_source import SurveyedSource
from preshuffle.records.rows.types import caseless
from preshuffle.records.schema import Schema
from preshuffle.tables.column_flags import no_such_column
from preshuffle.tables.column_names import with_parents

# The formats that obey each flag which not all tables do. A folder may have a table of metadata.
_CSV, _JSON = {"csv", "tsv", "images", "audio"}, {"json", "jsonl", "images", "audio"}
_FORMATS_OF_FLAGS = {
    "delimiter": _CSV,
    "quote": _CSV,
    "header": _CSV | _JSON,
    "column_names": _CSV | _JSON,
    "json_rows": _JSON,
}


def check_table_flags(sources: Sequence[SurveyedSource], setup: ReadSetup) -> None:
    """Refuses a flag of tables that no source would obey, and a name in one that no table has."""
    options, first = setup.options, sources[0]
    tables = [source.layout.column_names or () for source in sources if source.takes_table_flags]
    types = {
        x: word for x, word in (options.tables.types or {}).items() if not setup.may_keep(word)
    }
    for name in options.class_by or ():  # For records too, this says that -1 is a class.
        if types.get(name) == "int":
            del types[name]
    for name, value in (vars(options.tables) | {"types": types or None}).items():
        if value not in (None, False) and not tables:
            raise UsageError(
                f"{flag(name)} applies to CSV, JSON and Parquet, but {first.first_file} is "
                f"read as {first.format}.\nLeave it out, or check --input-format."
            )
    for name, formats in _FORMATS_OF_FLAGS.items():
        if getattr(options.tables, name) and not any(x.format in formats for x in sources):
            raise UsageError(
                f"{flag(name)} does not apply to {first.first_file}, which is read as "
                f"{first.format}.\nLeave it out, or check --input-format."
            )
    columns = {caseless(name) for source in sources for name in source.column_names}
    if (given := options.tables.column_names) and columns and caseless(given[0]) not in columns:
        raise UsageError(
            f"--column-names does not apply to {first.first_file}, whose objects have their own "
            "keys.\nLeave it out, or rename the columns with --map."
        )
    roles = {x.role for one in sources if not one.is_records for x in one.layout.features.values()}
    if options.resize and roles.isdisjoint(("image", "mask")):
        cure = "name their column with --types F=image" if first.is_table else "use --map"
        raise UsageError(
            f"--resize applies only to image files, and {first.first_file} has none.\n"
            f"Leave it out. To resize images that lie within it, {cure}."
        )
    known = dict.fromkeys(each for names in tables for name in names for each in with_parents(name))
    if known:
        file = next(source.first_file for source in sources if source.layout.column_names)
        setup.flags.check_selected(dict.fromkeys(itertools.chain(*tables)), file)
    for name in types:
        if known and name not in known:
            raise DataError(
                f"--types names {name!r}, but there is no such column.\n"
                f"{suggestion(name, known)}The columns are {listing(known, 50)}."
            )
    unread = [name for name in setup.flags.media_kinds if setup.flags.keeps(name)]
    if known and unread and roles.isdisjoint(MEDIA_TYPES):
        raise UsageError(
            f"--types makes {listing(unread)} files, but only the paths in a table's file are "
            f"read, and not those of {first.first_file}.\nWrite such a table first, or give "
            "the files' bytes in the place of their paths, and leave that out of --types."
        )


def check_key_columns(sources: Sequence[SurveyedSource], setup: ReadSetup) -> None:
    """Each table must have, and keep, the columns that give classes, groups and splits."""
    options = setup.options
    for source, name in itertools.product(sources, options.key_columns()):
        if not (source.is_table and source.layout.column_names):
            continue
        flag_ = "--split-from" if name == options.splits.split_from else "--class-by or --split-by"
        if name not in source.layout.column_names:
            raise no_such_column(flag_, name, source.layout.column_names, source.first_file)
        if not setup.flags.keeps(name):
            raise _left_out(flag_, name)
    # Only some sources may have what --dedup-by names.
    tables = [x.layout.column_names if x.is_table else None for x in sources]
    known = dict.fromkeys(x for names in tables for name in names or () for x in with_parents(name))
    for name in options.dedup_columns if all(tables) else ():
        if name not in known:
            raise no_such_column("--dedup-by", name, known, sources[0].first_file)
        if not setup.flags.keeps(name):
            raise _left_out("--dedup-by", name)


def _left_out(flag_: str, name: str) -> DataError:
    return DataError(
        f"{flag_} names {name!r}, which is left out of the examples.\n"
        "Add it to --columns, and do not skip it in --types."
    )


def compare_with_records(
    sources: Sequence[SurveyedSource], schemas: Sequence[Schema]
) -> Iterator[str]:
    """Copied records take no part in the one schema, so their first ones are compared with it.

    Raises if a feature has two kinds, and yields warnings for lesser differences. Two TFRecord
    sources are never compared, since their payloads may be anything.
    """
    pairs = list(zip(sources, schemas, strict=True))
    distinct = {
        (source.format, repr(features)): (source, features) for source, features in pairs[::-1]
    }
    for (a, ours), (b, theirs) in itertools.permutations(reversed(distinct.values()), 2):
        if not (a.is_copied or b.is_copied) or a.format == b.format == "tfrecord":
            continue
        is_table = a.is_table or b.is_table
        for name, feature in ours.items():
            other = theirs.get(name)
            if other and len({feature.kind, other.kind} - {"none"}) > 1:
                cure = "Give it one type with --types, or convert" if is_table else "Convert"
                raise DataError(
                    f"The feature {name!r} is {feature.kind} in {a.place_of(name)}, but "
                    f"{other.kind} in {b.place_of(name)}.\n{cure} one of the sources."
                )
            # An empty feature reads like an absent one.
            is_expected = feature.min_count if a.is_copied else name in a.layout.row_schema.names
            if not other and is_expected:
                hint = suggestion(name, sorted(theirs.keys() - ours.keys()))
                cause = f"The feature {name!r} is in {a.first_file}, but not in {b.first_file}."
                yield f"{cause} {hint}".strip()
