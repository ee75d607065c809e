"""Decides the features of a table from what the surveys of all its files found."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import pyarrow as pa

from preshuffle.dataset.demands import Demands
from preshuffle.errors import DataError
from preshuffle.inputs.base import SourceLayout
from preshuffle.inputs.tables.columns import HAS_UTF8, NOT_UTF8
from preshuffle.kernel.text import Kind
from preshuffle.options import ReadOptions
from preshuffle.records.rows.examples import row_schema_of
from preshuffle.records.schema import FeatureInfo, value_names
from preshuffle.tables import cell_types as type_inference
from preshuffle.tables import column_names
from preshuffle.tables.cell_stats import ColumnStats
from preshuffle.tables.column_names import given_type, with_parents
from preshuffle.tables.convert import FeatureRecipe

Caveats: TypeAlias = dict[tuple[str, str], str]  # By topic and file.

_PLAIN = {
    "int64": {Kind.INTEGER},
    "float": {Kind.INTEGER, Kind.FLOAT, Kind.POINT, Kind.POINT_THREE},
}


@dataclass
class TableFindings:
    """What the survey found in some spans."""

    first_file: str
    split: str | None = None  # The spans of a chunk are all of one split.
    rows: int = 0
    columns: dict[str, ColumnStats] = field(default_factory=dict)
    headers: dict[tuple[str, ...], str] = field(default_factory=dict)  # The first file with each.
    caveats: Caveats = field(default_factory=dict)
    trained: dict[str, set[bytes]] = field(default_factory=dict)  # The `texts` within `train`.

    def trained_texts(self, columns: Sequence[str]) -> set[str]:
        return {x.decode(errors="replace") for name in columns for x in self.trained.get(name, ())}


@dataclass(frozen=True, kw_only=True)
class TableLayout(SourceLayout):
    features: tuple[FeatureRecipe, ...] = ()
    utf8_files: frozenset[str]  # UTF-8 files with damaged rows, which are not Windows-1252.


def decide_layout(
    found: TableFindings, options: ReadOptions, labels: Collection[str], demands: Demands
) -> TableLayout:
    """`labels` are the columns whose text becomes an index into a list of names."""
    spelled = column_names.spellings(_real_columns(found.columns), found.headers, options)
    if found.rows:
        column_names.check_flags(spelled, options, demands, found.first_file)
    columns = _kept_columns(found, spelled, options)
    marks = type_inference.decimals_of(columns.values())
    features, schema, typed, wide = [], {}, demands.typed_features, not demands.wants_records
    for name, stats in sorted(columns.items()):
        given, decimal = given_type(name, options), options.tables.decimal
        if not decimal:
            is_text = given in ("text", "bytes")
            decimal = "point" if is_text else type_inference.decimal_of(name, stats, marks, given)
        kind = type_inference.kind_of(name, stats, decimal, given)
        # TFDS needs a kind for every feature, and takes only an absent one for a missing value.
        kind = "bytes" if typed and kind == "none" else kind
        omit_empty = typed and not stats.has_lists
        schema[name] = _describe(name, kind, stats, found.rows, options, name in labels)
        plain = stats.counts.keys() <= _PLAIN.get(kind, set())
        features.append(FeatureRecipe(name, spelled[name], kind, decimal, omit_empty, wide, plain))
    origins = {name: _origin(columns[name]) or found.first_file for name in schema}
    rows = row_schema_of({x: schema[x] for x in columns}, "", pa.float64()) if wide else None
    names = value_names(schema)
    return TableLayout(
        schema=schema,
        whole=True,
        relabel=tuple(names),
        trained={name: found.trained_texts(spelled[name]) for name in names},
        columns=tuple(spelled),
        origins=origins,
        rows=rows and replace(rows, origins=origins),
        warnings=(*file_warnings(found.caveats), *_type_warnings(features, columns, options)),
        features=tuple(x._replace(kind=schema[x.name].kind) for x in features),
        utf8_files=damaged_utf8_files(found.caveats),
    )


def _kept_columns(
    found: TableFindings, spelled: dict[str, tuple[str, ...]], options: ReadOptions
) -> dict[str, ColumnStats]:
    """The statistics of each column that the flags keep, over all the spellings of its name."""
    kept = {name: spelled[name] for name in spelled if column_names.is_kept(name, options)}
    if found.rows and not kept:
        raise DataError(
            f"The rows of {found.first_file} have no columns to keep.\n"
            "Check the file, --columns and --types."
        )
    if not options.tables.pad:
        column_names.check_headers(kept, found.headers)
    columns = {name: ColumnStats() for name in kept}
    for name, spellings in kept.items():
        for spelling in spellings:
            columns[name].add(found.columns[spelling])
    return columns


def _describe(
    name: str, kind: str, stats: ColumnStats, rows: int, options: ReadOptions, is_label: bool
) -> FeatureInfo:
    has_gaps = kind != "bytes" and stats.counts.keys() & {Kind.BLANK, Kind.NA}
    counts = (0 if has_gaps or stats.rows < rows else stats.min_count), stats.max_count
    if name in column_names.class_columns(options):
        counts = 1, 1  # A row with any other number of values is a bad record.
    if kind != "bytes":
        return FeatureInfo(kind, *counts)
    if is_label and stats.texts:
        names = sorted(text.decode(errors="replace") for text in stats.texts)
        return FeatureInfo("int64", *counts, names=tuple(names))
    given = given_type(name, options)
    is_binary = given == "bytes" or (not given and Kind.BYTES in stats.counts)
    return FeatureInfo(kind, *counts, role="" if is_binary else "text")


def _type_warnings(
    features: list[FeatureRecipe], columns: dict[str, ColumnStats], options: ReadOptions
) -> Iterator[str]:
    inferred = [x for x in features if not given_type(x.name, options)]
    found = [
        warning
        for x in inferred
        for warning in type_inference.type_warnings(x, columns[x.name], options.tables.decimal)
    ]
    yield from found[:10]
    if len(found) > 10:
        yield f"{len(found) - 10:,} more columns have such doubtful types."
    for feature in features:
        yield from type_inference.similar_class_warnings(feature.name, columns[feature.name])
    floats = {x.name: columns[x.name] for x in inferred if x.kind == "float" and not x.wide}
    yield from type_inference.rounding_warnings(floats)


def join_findings(findings: Sequence[TableFindings]) -> TableFindings:
    joined = TableFindings(next((x for x in findings if x.rows), findings[0]).first_file)
    for found in findings:
        joined.rows += found.rows
        joined.headers |= {k: v for k, v in found.headers.items() if k not in joined.headers}
        joined.caveats |= {k: v for k, v in found.caveats.items() if k not in joined.caveats}
        for name, stats in found.columns.items():
            joined.columns.setdefault(name, ColumnStats()).add(stats)
            if stats.texts and found.split in (None, "train"):
                joined.trained.setdefault(name, set()).update(stats.texts)
    return joined


def _real_columns(columns: dict[str, ColumnStats]) -> list[str]:
    """Leaves out the empty columns that only a null JSON object or a trailing comma made."""
    objects = {each for name in columns for each in with_parents(name)[1:]}
    return [
        name
        for name, stats in columns.items()
        if stats.counts or stats.refused or not (name in objects or stats.unnamed)
    ]


def _origin(stats: ColumnStats) -> str | None:
    """The file with the value that decided a feature's kind."""
    telling = stats.first.keys() - {Kind.BLANK, Kind.NA, Kind.INTEGER} or stats.first.keys()
    return stats.first[min(telling)].file if telling else None


def damaged_utf8_files(caveats: Caveats) -> frozenset[str]:
    return frozenset(x for topic, x in caveats if topic == NOT_UTF8 and (HAS_UTF8, x) in caveats)


def file_warnings(caveats: Caveats) -> Iterator[str]:
    by_topic: dict[str, list[str]] = {}
    utf8_files = damaged_utf8_files(caveats)
    for (topic, path), text in caveats.items():
        if topic != HAS_UTF8 and not (topic == NOT_UTF8 and path in utf8_files):
            by_topic.setdefault(topic, []).append(text)
    for _, (first, *rest) in sorted(by_topic.items()):
        yield first + (f" The same goes for {len(rest):,} more of the files." if rest else "")
