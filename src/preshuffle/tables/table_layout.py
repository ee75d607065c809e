"""Decides the columns of a table from what the surveys of all its files found."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from preshuffle.errors import DataError, types_flag
from preshuffle.options import ReadOptions
from preshuffle.records.places import Places
from preshuffle.records.rows.flat import flat_columns
from preshuffle.records.rows.row_schema import RowSchema, unite, with_final_text
from preshuffle.sources.layout import SourceLayout
from preshuffle.tables.cell_stats import CellStats, observe
from preshuffle.tables.cell_types import conversions_for, place_of
from preshuffle.tables.column_flags import ColumnFlags
from preshuffle.tables.column_names import Headers, Spelling, gap_warnings
from preshuffle.tables.convert import TYPES, Conversion
from preshuffle.tables.media_columns import MediaColumns
from preshuffle.tables.parsed_block import check_width, file_warnings
from preshuffle.tables.survey import TableFindings


@dataclass(frozen=True, kw_only=True)
class TableLayout(SourceLayout):
    flags: ColumnFlags
    conversions: Mapping[str, Conversion]  # For the columns of cells, as each file spells them.
    media: MediaColumns = field(default_factory=MediaColumns)
    parsed_schema: RowSchema | None = None  # With media, the columns before their files are read.

    def with_media(self, media: MediaColumns) -> Self:
        before = self.parsed_schema or self.row_schema
        for name in media.kinds.keys() & set(before.names) - set(before.arrow.names):
            raise DataError(
                f"{types_flag(media.kinds[name], name)} names a field within a column.\n"
                "Give the paths a column of their own."
            )
        media = replace(
            media, kinds={x: media.kinds[x] for x in before.arrow.names if x in media.kinds}
        )
        if not media.kinds:
            return self
        return replace(
            self,
            row_schema=media.schema(before),
            features=media.features,
            column_names=tuple(dict.fromkeys([*(self.column_names or ()), *media.added])),
            warnings=(*self.warnings, *media.warnings(before)),
            media=media,
            parsed_schema=before,
        )


def settle_table(findings: Sequence[TableFindings], options: ReadOptions) -> TableLayout:
    first_file = next((x for x in findings if x.has_rows), findings[0]).first_file
    names, headers = dict.fromkeys(x for each in findings for x in each.names), _headers(findings)
    check_width(len(names), first_file)
    flags = ColumnFlags(options, spelling := Spelling.of(names, headers, options))
    columns = tuple(dict.fromkeys(map(spelling, names)))

    typed = flags.apply_to_schema(unite(each.typed for each in findings), is_final=True)
    typed = with_final_text(typed.respelled(spelling))
    cells = _kept_cells(findings, flags, columns)
    conversions, warnings = conversions_for(cells, flags)
    types = pa.schema({name: TYPES[conversions[name].to] for name in cells})
    places = {name: place_of(stats) or first_file for name, stats in cells.items()}
    rows = unite([typed, RowSchema(types, places=places)])

    if any(each.has_rows for each in findings) and not rows.arrow.names:
        flags.check_selected(columns, first_file)
        raise DataError(
            f"The rows of {first_file} have no columns to keep.\n"
            "Check the file, --columns and --types."
        )
    if not options.tables.pad:
        warnings += gap_warnings(rows.arrow.names, headers, spelling)
    about_files = {key: text for each in reversed(findings) for key, text in each.warnings.items()}
    in_order = {key: about_files[key] for each in findings for key in each.warnings}
    trained = [each for each in findings if each.split in (None, "train")]
    return TableLayout(
        row_schema=rows,
        column_names=columns,
        distinct_texts=_texts(findings, spelling, rows),
        unsorted=_texts(trained, spelling, rows),
        warnings=(*file_warnings(in_order), *warnings),
        flags=flags,
        conversions={x: conversions[spelling(x)] for x in names if spelling(x) in conversions},
    )


def _headers(findings: Sequence[TableFindings]) -> Headers:
    """A large file has findings for each of its spans, and each may have seen other keys."""
    headers: dict[frozenset[str], str] = {}
    for file, group in itertools.groupby(findings, lambda each: each.first_file):
        first, *rest = group
        whole = frozenset(first.names).union(*(each.names for each in rest))
        for header, path in ({whole: file} if rest else first.headers).items():
            headers.setdefault(header, path)
    return headers


def _kept_cells(
    findings: Sequence[TableFindings], flags: ColumnFlags, names: Sequence[str]
) -> dict[str, CellStats]:
    """Those of these columns that are cells. Each distinct Hive folder counts as one cell."""
    cells, unnamed = defaultdict[str, CellStats](CellStats), set[str]()
    folders: dict[tuple[str, str | None], str] = {}
    for each in findings:
        unnamed.update(map(flags.spelling, each.unnamed))
        for name, stats in each.cells.items():
            cells[flags.spelling(name)].add(stats)
        folders |= {folder: file for folder, file in each.folders.items() if folder not in folders}
    for name in dict.fromkeys(name for name, _ in folders):
        files = {text: file for (other, text), file in folders.items() if other == name}
        texts = flags.cleaned_cells(name, pa.array(list(files), pa.string()))
        places = Places.unnumbered(list(files.values()), len(files))
        observe(
            cells,
            {flags.spelling(name): texts},
            places,
            na_words=flags.na_words,
            decimal_comma=False,
        )
    return {
        name: cells[name]
        for name in names
        if name in cells and flags.keeps(name) and (cells[name].counts or name not in unnamed)
    }


def _texts(
    findings: Sequence[TableFindings], spelling: Spelling, rows: RowSchema
) -> dict[str, set[str]]:
    """The distinct values of the listed columns that have turned out to be text."""
    texts = defaultdict[str, set[str]](set)
    for each in findings:
        for name, some in each.texts.items():
            texts[spelling(name)] |= some
    empty = pa.nulls(0, rows.row_type)
    return {
        name: some
        for name, some in texts.items()
        if some and any(column.kind == "bytes" for column in flat_columns(empty, only=name))
    }
