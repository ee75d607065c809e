"""Notes the names and types of a table's columns, block by block."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from preshuffle.kernel.csv_cells import Cells, RowLayout
from preshuffle.records.input_block import InputBlock
from preshuffle.records.rejects import Rejects
from preshuffle.records.rows import hugging_face
from preshuffle.records.rows.flat import distinct_texts
from preshuffle.records.rows.row_schema import RowSchema, unite
from preshuffle.records.rows.types import caseless, first_rows
from preshuffle.sources.files import File, Span
from preshuffle.sources.hive import partitions_of
from preshuffle.tables.cell_stats import CellStats, observe, observe_in_place
from preshuffle.tables.column_flags import ColumnFlags
from preshuffle.tables.parsed_block import FileWarning, ParsedBlock, check_width


@dataclass
class TableFindings:
    """What the survey found in some spans, which are all of one split."""

    first_file: str
    split: str | None
    has_rows: bool = False
    names: dict[str, None] = field(default_factory=dict)  # Of all the columns and their fields.
    headers: dict[frozenset[str], str] = field(default_factory=dict)
    typed: RowSchema = field(default_factory=RowSchema)  # The columns that have types of their own.
    cells: dict[str, CellStats] = field(default_factory=dict)  # The others, as in CSV.
    # The name and the value of each Hive folder, with the first file within it.
    folders: dict[tuple[str, str | None], str] = field(default_factory=dict)
    unnamed: set[str] = field(default_factory=set)
    texts: dict[str, set[str]] = field(default_factory=dict)  # Of the columns that are listed.
    warnings: dict[tuple[str, str], str] = field(default_factory=dict)  # By topic and file.


class TableSurvey:
    def __init__(self, first: File, flags: ColumnFlags, listed: Sequence[str]) -> None:
        """`listed` are the columns whose distinct texts are wanted."""
        self.findings = TableFindings(first.path, first.split)
        self._flags, self._listed = flags, {caseless(name) for name in listed}
        self._rejects = Rejects(flags.options.max_bad_records)
        self._last_type: object = None

    def look_at(self, span: Span, blocks: Iterable[ParsedBlock | FileWarning]) -> None:
        findings, path = self.findings, span.file.path
        header, has_rows = dict[str, None](), False
        folders, partitions = partitions_of(span.file), dict[str, str | None]()
        for parsed in blocks:
            if isinstance(parsed, FileWarning):
                findings.warnings.setdefault((parsed.topic, path), parsed.text)
                continue
            for _, bad in parsed.block.bad:
                self._rejects.add(bad)  # Raises at --max-bad-records, which saves reading the rest.
            if len(parsed.block) or parsed.declared:
                header, has_rows = header | dict.fromkeys(parsed.names), True
                partitions |= {name: x for name, x in folders.items() if parsed.lacks(name)}
                self._look_at_block(parsed)
        if not has_rows:
            return
        for name, text in partitions.items():
            findings.folders.setdefault((name, text), path)
            cell = self._flags.cleaned_cells(name, pa.array([text], pa.string()))
            self._list_cells({name: cell})
        header |= dict.fromkeys(partitions)
        findings.has_rows = True
        findings.names |= header
        findings.headers.setdefault(frozenset(header), path)
        check_width(len(findings.names), path)

    def _look_at_block(self, parsed: ParsedBlock) -> None:
        block, rows = parsed.block, parsed.block.examples
        if parsed.cells:
            self._look_at_cells(parsed, parsed.cells)
            return
        if parsed.declared or rows.type != self._last_type:
            self._last_type = rows.type
            schema = self._after_flags(parsed.declared or _schema_of(block))
            self.findings.typed = unite([self.findings.typed, schema])
        if self._listed:
            self._list_texts(self._flags.apply(rows, {}, is_final=False))

    def _look_at_cells(self, parsed: ParsedBlock, layout: RowLayout) -> None:
        known, flags, places = self.findings.cells, self._flags, parsed.block.places
        self.findings.unnamed.update(parsed.unnamed)
        known |= {name: CellStats() for name in layout.columns if name not in known}
        cells, comma = Cells(parsed.block.examples, layout), parsed.decimal_comma
        as_written = [x for x in layout.columns if not (flags.cleans(x) or self._is_listed(x))]
        done = observe_in_place(known, cells, as_written, places, decimal_comma=comma)
        rest = cells.texts([name for name in layout.columns if name not in done])
        rest = {name: flags.cleaned_cells(name, texts) for name, texts in rest.items()}
        observe(known, rest, places, na_words=flags.na_words, decimal_comma=comma)
        self._list_cells(rest)

    def _is_listed(self, name: str) -> bool:
        return bool(self._listed) and caseless(name) in self._listed

    def _list_cells(self, columns: Mapping[str, pa.Array]) -> None:
        for name in filter(self._is_listed, columns):
            self._list_texts(pa.StructArray.from_arrays([columns[name]], [name]))

    def _after_flags(self, schema: RowSchema) -> RowSchema:
        schema = self._flags.apply_to_schema(schema, is_final=False)
        for name in hugging_face.label_names(schema.arrow):
            if self._flags.given_type(name):  # The user wants the plain values.
                arrow = hugging_face.without_feature(schema.arrow, name)
                schema = dataclasses.replace(schema, arrow=arrow)
        return schema

    def _list_texts(self, rows: pa.StructArray) -> None:
        for name in RowSchema(pa.schema(rows.type)).names:
            if caseless(name) in self._listed:
                self.findings.texts.setdefault(name, set()).update(distinct_texts(rows, name))


def _schema_of(block: InputBlock) -> RowSchema:
    """The types of a block, each with the place of its first value."""
    firsts = first_rows("", block.examples, np.arange(len(block)))
    places = {name: block.places(row) for name, row in firsts if name}
    return RowSchema(pa.schema(block.examples.type), places=places)
