"""Makes one schema of several sources, or says where they disagree."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from preshuffle.errors import DataError, UsageError, listing, suggestion
from preshuffle.formats.defects import Defect
from preshuffle.inputs.base import SourceLayout, SurveyedSource
from preshuffle.inputs.tables.row_input import gap_warnings
from preshuffle.options import ReadOptions, flag
from preshuffle.records import schema
from preshuffle.records.payloads import PayloadKind
from preshuffle.records.rows import hugging_face
from preshuffle.records.rows.examples import row_schema_of
from preshuffle.records.rows.row_schema import RowSchema, unite
from preshuffle.tables.column_names import with_parents


def check_features(sources: Sequence[SurveyedSource]) -> Iterator[str]:
    """Raises if two sources' features conflict, and yields warnings for lesser differences.

    Two TFRecord sources are never compared, since their payloads may be anything.
    """
    distinct = list({(s.format, repr(s.layout.schema)): s for s in reversed(sources)}.values())
    for a, b in itertools.permutations(reversed(distinct), 2):
        if a.format == b.format == "tfrecord":
            continue
        is_table = any(x.layout.columns is not None and x.format != "images" for x in (a, b))
        for name, ours in a.layout.schema.items():
            theirs = b.layout.schema.get(name)
            if theirs and len({ours.kind, theirs.kind} - {"none"}) > 1:
                raise DataError(
                    f"The feature {name!r} is {ours.kind} in {a.file_of(name)}, but {theirs.kind} "
                    f"in {b.file_of(name)}.\n"
                    + ("Give it one type with --types, or convert" if is_table else "Convert")
                    + " one of the sources."
                )
            if name in a.layout.relabel and theirs and theirs.max_count and not theirs.names:
                cause = (
                    f"The label {name!r} is a name in {a.file_of(name)}, but a number in "
                    f"{b.file_of(name)}."
                )
                if is_table:
                    raise DataError(f"{cause}\nGive it one type with --types, or convert a source.")
                yield f"{cause} The numbers are taken as indices into the sorted names."
            # An empty feature reads like an absent one, and an empty source has its own message.
            if not theirs and ours.min_count and (b.layout.schema or not b.layout.whole):
                cause = f"The feature {name!r} is in {a.file_of(name)}, but not in {b.first_file}."
                if not is_table:
                    yield cause
                    continue
                others = b.layout.schema.keys() - a.layout.schema.keys()
                raise DataError(
                    f"{cause}\n{suggestion(name, sorted(others))}Give the sources the same "
                    "features; --columns selects those of a table."
                )


def check_table_flags(sources: Sequence[SurveyedSource], options: ReadOptions) -> None:
    """Refuses a flag that applies to no source, and a name in --types that no table has."""
    tables = [source.layout.columns for source in sources if source.layout.columns is not None]
    for name, value in vars(options.tables).items():
        if value not in (None, False) and not tables:
            raise UsageError(
                f"{flag(name)} applies to CSV, JSON and Parquet, but {sources[0].first_file} is "
                f"read as {sources[0].format}.\nLeave it out, or check --input-format."
            )
    if (
        options.resize
        and len(tables) == len(sources)
        and all(x.format != "images" for x in sources)
    ):
        raise UsageError(
            f"--resize applies to image folders, but {sources[0].first_file} is a table.\n"
            "Leave it out."
        )
    known = dict.fromkeys(each for names in tables for name in names for each in with_parents(name))
    for name in options.tables.types or ():
        if known and name not in known:
            raise DataError(
                f"--types names {name!r}, but there is no such column.\n"
                f"{suggestion(name, known)}The columns are {listing(known, 50)}."
            )


def unite_rows(
    sources: Sequence[SurveyedSource], layouts: list[SourceLayout], payloads: PayloadKind, pad: bool
) -> tuple[list[SourceLayout], RowSchema, list[str]]:
    """The layouts, the columns that all their rows get, and warnings. Lines of JSON have no say."""
    # A feature is a list in every source of records if it is one in any.
    of_records = [x.rows is None and x.sample is None for x in layouts]
    merged = schema.merge(x.schema for x, own in zip(layouts, of_records, strict=True) if own)
    united, schemas = [], {}
    for source, layout, is_records in zip(sources, layouts, of_records, strict=True):
        if is_records:
            own = {
                k: v if merged[k].kind == "mixed" else merged[k] for k, v in layout.schema.items()
            }
            layout = dataclasses.replace(layout, schema=own)
            schemas[source.first_file] = row_schema_of(own, source.first_file)
        elif layout.rows is not None:
            schemas[source.first_file] = layout.rows
        united.append(layout)
    rows, named = unite(schemas.values()), schema.merge(x.schema for x in layouts)
    rows = dataclasses.replace(rows, arrow=hugging_face.with_features(rows.arrow, named))
    for column in rows.arrow:
        try:
            payloads.check_column(column)
        except Defect as defect:
            raise defect.error(rows.origins.get(column.name, sources[0].first_file)) from None
    headers = {frozenset(found.arrow.names): file for file, found in schemas.items()}
    return united, rows, list(gap_warnings(headers, pad=pad))
