"""The base class of the tables that are read as they are, with their own types and nesting."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.formats.defects import BadRecord, Defect
from preshuffle.inputs.base import File, InputFormat, RecordRun, SourceLayout, Span
from preshuffle.inputs.tables.columns import Caveat, RowBlock
from preshuffle.inputs.tables.table_input import TableInput, interleave, partitions_of
from preshuffle.kernel.arrays import Ints
from preshuffle.records.rows.flat import flatten
from preshuffle.records.rows.row_schema import RowSchema, unite
from preshuffle.records.rows.types import conform, is_list, items_of, nest, plain_type, types_within
from preshuffle.tables.column_names import check_flags, given_type
from preshuffle.tables.convert import FeatureRecipe, clean, convert_values
from preshuffle.tables.settle import Caveats, TableLayout, damaged_utf8_files, file_warnings

_GIVEN = {
    "int": ("int64", pa.int64()),
    "float": ("float", pa.float64()),
    "text": ("bytes", pa.string()),
    "bytes": ("bytes", pa.binary()),
}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


@dataclass
class RowFindings:
    """What the survey found in some spans."""

    first_file: str
    schema: RowSchema = field(default_factory=RowSchema)  # After --columns and --types.
    names: dict[str, None] = field(default_factory=dict)  # Of all the columns and their fields.
    has_rows: bool = False
    caveats: Caveats = field(default_factory=dict)
    partitions: dict[str, bool] = field(default_factory=dict)  # Whether all are integers.
    headers: dict[frozenset[str], str] = field(default_factory=dict)  # The first file with each.


@dataclass(frozen=True, kw_only=True)
class _RowLayout(TableLayout):
    partitions: dict[str, bool]


class RowInput(TableInput):
    @abstractmethod
    def survey_file(self, span: Span, found: RowFindings) -> None:
        """Adds the span's columns, as `with_flags` leaves them, to the findings."""

    @abstractmethod
    def tables(self, span: Span, *, is_utf8: bool) -> Iterator[tuple[RowBlock, pa.Array] | Caveat]:
        """Blocks without `columns`, each with its rows as a struct array."""

    def survey(self, spans: Sequence[Span]) -> RowFindings:
        found = RowFindings(spans[0].file.path)
        for span in spans:
            self.survey_file(span, found)
            for name, value in partitions_of(span.file).items():
                is_integer = value is None or bool(_INTEGER.fullmatch(value))
                found.partitions[name] = found.partitions.get(name, True) and is_integer
        return found

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        first, schema = findings[0].first_file, unite(found.schema for found in findings)
        names = {name: None for found in findings for name in found.names}
        partitions = {
            name: all(found.partitions.get(name, True) for found in findings)
            for name in (name for found in findings for name in found.partitions)
            if name not in names
        }
        kinds = {name: pa.int64() if whole else pa.string() for name, whole in partitions.items()}
        schema = unite([schema, self.schema_with_flags(pa.schema(kinds), first)])
        if names:
            check_flags([*names, *partitions], self.options, self.demands, first)
        if (names or any(found.has_rows for found in findings)) and not schema.arrow.names:
            raise DataError(
                f"The rows of {first} have no columns to keep.\nCheck --columns and --types."
            )
        self.check_width(len(schema.arrow), first)
        caveats: Caveats = {}
        for found in findings:
            caveats |= {k: v for k, v in found.caveats.items() if k not in caveats}
        headers = {k: v for found in reversed(findings) for k, v in found.headers.items()}
        return _RowLayout(
            schema={},
            whole=True,
            columns=(*names, *partitions),
            rows=schema,
            warnings=(*file_warnings(caveats), *gap_warnings(headers, pad=self.options.tables.pad)),
            utf8_files=damaged_utf8_files(caveats),
            partitions=partitions,
        )

    read_all = InputFormat.read_all  # Each file by itself.

    def read(self, span: Span, layout: SourceLayout) -> Iterator[RecordRun | BadRecord]:
        assert isinstance(layout, _RowLayout)
        for found in self.tables(span, is_utf8=span.file.path in layout.utf8_files):
            if not isinstance(found, Caveat):
                (block, rows), defects = found, dict[int, Defect]()
                rows = self.with_flags(_with_partitions(rows, span.file, layout), defects)
                yield from interleave(block, [rows], defects)

    def schema_with_flags(self, arrow: pa.Schema, file: str) -> RowSchema:
        changed = self.with_flags(pa.nulls(0, pa.struct(arrow)), {})
        return RowSchema.of(pa.schema(changed.type, arrow.metadata), file)

    def with_flags(self, rows: pa.Array, defects: dict[int, Defect]) -> pa.StructArray:
        """Applies --columns, --types and --na-values. Other columns keep even their encoding."""
        tables = self.options.tables
        if not (tables.columns or tables.types or tables.na_values):
            return rows
        return self._changed("", rows, np.arange(len(rows)), defects)

    def _changed(
        self, name: str, array: pa.Array, rows: Ints, defects: dict[int, Defect]
    ) -> pa.Array:
        """`rows` says in which row each value lies."""
        inside = [path for path, _ in types_within(name, plain_type(array.type))]
        is_named = any(given_type(path, self.options) or not self.wants(path) for path in inside)
        if (name and not (is_named or self.options.tables.na_values)) or pa.types.is_map(
            array.type
        ):
            return array
        array = conform(array, kind := plain_type(array.type)) if name else array
        if pa.types.is_struct(array.type):
            kept = [
                (x, self._changed(path, array.field(number), rows, defects))
                for number, x in enumerate(array.type)
                if self.wants(path := f"{name}/{x.name}" if name else x.name)
            ]
            fields = [_holding(x, child) for x, child in kept]
            return nest(pa.struct(fields), array, [child for _, child in kept])
        if is_list(kind):
            items, bounds = items_of(array)
            items = self._changed(name, items, rows.repeat(np.diff(bounds)), defects)
            return nest(pa.list_(items.type), array, [items], bounds)
        ((_, column),), na_values = flatten(name, array), self.options.tables.na_values
        column = clean(column, na_values, is_class=False)
        if not (given := given_type(name, self.options)):
            return conform(column.parts[0], kind) if column.parts else array
        recipe = FeatureRecipe(name, (), _GIVEN[given][0], self.options.tables.decimal or "point")
        values, wrong = convert_values(
            column, len(array), recipe._replace(wide=True), None, na_words=na_values is None
        )
        for index, defect in wrong.items():
            defects.setdefault(int(rows[index]), defect)
        try:
            return values.cast(_GIVEN[given][1])
        except pa.ArrowInvalid:
            raise DataError(
                f"The column {name!r} has bytes that are not UTF-8, and so no text.\n"
                "Leave it out of --types."
            ) from None


def _holding(field: pa.Field, values: pa.Array) -> pa.Field:
    return field.with_type(values.type).with_nullable(True)


def _with_partitions(rows: pa.Array, file: File, layout: _RowLayout) -> pa.Array:
    added = {
        name: pa.repeat(pa.scalar(value, pa.string()), len(rows))
        for name, value in partitions_of(file).items()
        if name in layout.partitions
    }
    if not added:
        return rows
    typed = [x.cast(pa.int64()) if layout.partitions[name] else x for name, x in added.items()]
    return pa.StructArray.from_arrays([*rows.flatten(), *typed], [*rows.type.names, *added])


def gap_warnings(headers: dict[frozenset[str], str], *, pad: bool) -> Iterator[str]:
    """A column that only some files have may be a misspelt one. `headers` gives a file for each."""
    for name in [] if pad else sorted(frozenset[str]().union(*headers))[:1000]:
        if lacking := sorted(file for header, file in headers.items() if name not in header):
            having = min(file for header, file in headers.items() if name in header)
            yield (
                f"The column {name!r} is in {having}, but not in {lacking[0]}, where it is left "
                "empty. --pad accepts that, and --columns selects the shared columns."
            )
            return
