"""Parquet as input."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.inputs.base import TableInput
from preshuffle.inputs.parquet.declared_types import categories_in, int96_unit
from preshuffle.inputs.parquet.footer import groups_in, open_parquet, row_group_starts
from preshuffle.inputs.parquet.foreign_types import check_types
from preshuffle.inputs.parquet.json_columns import with_json_columns
from preshuffle.inputs.parquet.partition_columns import with_partition
from preshuffle.inputs.parquet.row_groups import RowGroupReader
from preshuffle.kernel.arrays import slices_within
from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.records.rows.other_readers import carried, lasting, with_range_index
from preshuffle.records.rows.row_schema import RowSchema, unite
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.rows.types import caseless, types_within
from preshuffle.sources.files import File, Span, spans_from
from preshuffle.sources.layout import SourceLayout
from preshuffle.tables import kept_blocks
from preshuffle.tables.parsed_block import ParsedBlock, check_distinct, check_width
from preshuffle.tables.survey import TableFindings, TableSurvey


class ParquetInput(TableInput):
    name = "parquet"

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        with open_parquet(file.path) as parquet:
            offsets, firsts = row_group_starts(parquet.metadata, file)
        starts = [some.start for some in slices_within(np.diff(offsets), spacing)] or [0]
        spans = spans_from(file, [(int(firsts[group]), int(offsets[group])) for group in starts])
        return [span for span in spans if span.start < span.stop]

    def survey(self, spans: Sequence[Span]) -> TableFindings:
        """The footers tell the types, so the rows need not be parsed."""
        survey = TableSurvey(spans[0].file, self.flags, self.mode.listed)
        crowding = list[Span]()
        for span in spans:
            outline = self._outline(span, crowding)
            survey.look_at(span, (with_partition(x, span.file, self.flags) for x in outline))
        if crowding and (path := self.mode.scratch_file):
            # Huge pages are decoded now, while no rows are held, and `read` finds the result.
            with kept_blocks.keeping(path, with_originals=self.options.max_bad_records > 0) as keep:
                for span in spans:
                    for parsed in self.parse(span):
                        keep(span.file, parsed)
        return survey.findings

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        layout = super().settle(findings)
        # pandas keeps an index without a name as a column.
        index = [
            name for name in layout.row_schema.arrow.names if name.startswith("__index_level_")
        ]
        return replace(layout, index_columns=index)

    def parse(self, span: Span) -> Iterator[ParsedBlock]:
        with open_parquet(span.file.path, int96_unit(span, self.budget)) as parquet:
            names = _schema_of(parquet)[0].names
            for block in self._blocks(parquet, span, list(filter(self.flags.wants, names))):
                yield with_partition(ParsedBlock(block, names), span.file, self.flags)

    def _outline(self, span: Span, crowding: list[Span]) -> Iterator[ParsedBlock]:
        """A block without rows for the footer, and then the values of the listed columns.

        Adds the span to `crowding` if its pages are huge.
        """
        path = span.file.path
        with open_parquet(path, int96_unit(span, self.budget)) as parquet:
            if not (groups := groups_in(parquet, span)):
                return
            check_width(parquet.metadata.num_columns, path)
            check_types(parquet, self.flags, path)
            whole = RowSchema(lasting(_schema_of(parquet)[0]))
            for _, kind in types_within("", whole.row_type):
                check_distinct([kind.field(n).name for n in range(kind.num_fields)], path)
            arrow = self._after_json_flags(whole.arrow, path)
            if RowGroupReader(parquet, path, arrow.names, self.budget).is_crowding(groups):
                crowding.append(span)
            declared = RowSchema.of(arrow, path, categories_in(parquet, arrow, span))
            if declared.categories:  # So that an index is widened if one file has too many for it.
                declared = unite([declared, declared])
            nothing = InputBlock(pa.array([], pa.struct([])), Places.unnumbered([path], 0))
            yield ParsedBlock(nothing, whole.names, declared)
            keys = [caseless(name) for name in self.mode.listed]
            listed = [x for x in arrow.names if any(lies_within(key, caseless(x)) for key in keys)]
            for block in self._blocks(parquet, span, listed) if listed else ():
                yield ParsedBlock(block, (), declared)

    def _after_json_flags(self, arrow: pa.Schema, path: str) -> pa.Schema:
        """The wanted columns, with those of the type json as text."""
        wanted = pa.schema([x for x in arrow if self.flags.wants(x.name)])
        if self.flags.json_columns:
            empty = pa.record_batch([pa.nulls(0, kind) for kind in wanted.types], wanted)
            wanted = with_json_columns(empty, self.flags.json_columns, lambda _: path).schema
        return carried(wanted, [arrow])

    def _blocks(self, parquet: Any, span: Span, names: list[str]) -> Iterator[InputBlock]:
        path, first, groups = span.file.path, span.first, groups_in(parquet, span)
        if not groups:
            return
        arrow, index = _schema_of(parquet)
        index = index if arrow.names[-1] in names else None
        stored = [name for name in names if not index or name != arrow.names[-1]]
        reader = RowGroupReader(parquet, path, stored, self.budget)
        for batch in reader.batches(groups):
            if index:
                ids = index[first] + index.step * np.arange(len(batch))
                batch = batch.append_column(arrow.names[-1], pa.array(ids))
            places = Places.counted(path, "row", first, len(batch))
            originals = batch.to_struct_array()
            rows = with_json_columns(batch, self.flags.json_columns, places).to_struct_array()
            yield InputBlock(rows, places, originals)
            first += len(batch)
        if first != span.first + sum(parquet.metadata.row_group(x).num_rows for x in groups):
            raise pa.ArrowInvalid("it has other rows than its footer counts")


def _schema_of(parquet: Any) -> tuple[pa.Schema, range | None]:
    return with_range_index(parquet.schema_arrow, parquet.metadata.num_rows)
