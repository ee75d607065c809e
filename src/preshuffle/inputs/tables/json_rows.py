"""JSON as input to an output with types: objects become structs, and arrays become lists."""

from collections.abc import Iterator

import pyarrow as pa

from preshuffle.inputs.base import Span
from preshuffle.inputs.json.input import JSONInput, Objects
from preshuffle.inputs.tables.columns import Caveat, RowBlock
from preshuffle.inputs.tables.row_input import RowFindings, RowInput
from preshuffle.records.rejects import Rejects
from preshuffle.records.rows.from_json import infer_rows
from preshuffle.records.rows.row_schema import (
    RowSchema,
    TypeConflict,
    conflict_error,
    unite,
    unite_types,
)
from preshuffle.tables.column_names import given_type


class JSONRowInput(RowInput, JSONInput):
    def survey_file(self, span: Span, found: RowFindings) -> None:
        path, rejects = span.file.path, Rejects(self.options.max_bad_records)
        for each in self.objects(span, is_utf8=False):
            if isinstance(each, Caveat):
                found.caveats.setdefault((each.topic, path), each.text)
                continue
            block, objects = each
            found.has_rows |= bool(objects)
            for _, bad in block.bad:
                rejects.add(bad)  # Raises at --max-bad-records, which saves reading the rest.
            try:
                schema = self._schema_of(objects, found, path)
            except TypeConflict as conflict:
                self._blame(block, objects, found)
                raise conflict_error(conflict, block.where(0), "a later line") from None
            found.schema = unite([found.schema, schema])

    def tables(self, span: Span, *, is_utf8: bool) -> Iterator[tuple[RowBlock, pa.Array] | Caveat]:
        for each in self.objects(span, is_utf8=is_utf8):
            if not isinstance(each, Caveat):
                yield each[0], infer_rows(each[1], self.wants, self._has_type)

    def _has_type(self, name: str) -> bool:
        return given_type(name, self.options) is not None

    def _schema_of(self, objects: Objects, found: RowFindings, place: str) -> RowSchema:
        """Raises `TypeConflict` if the objects disagree with each other or with the findings."""

        def wants(name: str) -> bool:
            found.names[name] = None
            self.check_width(len(found.names), place)
            return self.wants(name)

        rows = infer_rows(objects, wants, self._has_type)
        schema = self.schema_with_flags(pa.schema(rows.type), place)
        unite_types(found.schema.row_type, schema.row_type)
        return schema

    def _blame(self, block: RowBlock, objects: Objects, found: RowFindings) -> None:
        """Goes through the rows one by one, to raise an error that names the first at fault."""
        for row, one in enumerate(objects):
            place = block.where(row)
            try:
                found.schema = unite([found.schema, self._schema_of([one], found, place)])
            except TypeConflict as conflict:
                first = found.schema.origins.get(conflict.column, place)
                raise conflict_error(conflict, first, place) from None
