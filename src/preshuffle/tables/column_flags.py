"""Applies `--columns`, `--types` and `--na-values`."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError, listing, suggestion
from preshuffle.formats.defects import Defect
from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.text import trim
from preshuffle.options import ReadOptions
from preshuffle.options.values import MEDIA_TYPES
from preshuffle.records.rows.other_readers import carried
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.rows.types import caseless, with_leaves
from preshuffle.tables.column_names import Spelling, with_parents
from preshuffle.tables.convert import Conversion, convert, misfit, without_words


@dataclass(frozen=True)
class ColumnFlags:
    """Until the survey has found the `spelling`, --types must spell a name as the file does."""

    options: ReadOptions
    spelling: Spelling = field(default_factory=lambda: Spelling({}))

    @property
    def na_words(self) -> bool:
        """Whether words such as NA are missing values among numbers."""
        return self.options.tables.na_values is None

    @property
    def change_values(self) -> bool:
        tables = self.options.tables
        return bool(tables.columns or tables.types or tables.na_values)

    @functools.cached_property
    def json_columns(self) -> list[str]:
        """The columns of the type json, without those that lie within another."""
        names = [name for name, word in (self.options.tables.types or {}).items() if word == "json"]
        return [name for name in names if not any(x in names for x in with_parents(name)[1:])]

    @functools.cached_property
    def media_kinds(self) -> dict[str, str]:
        """The columns that --types makes images, masks or audio."""
        types = self.options.tables.types or {}
        return {name: word for name, word in types.items() if word in MEDIA_TYPES}

    def given_type(self, name: str) -> str | None:
        """The type from --types. A value of the type json has become its text as it was parsed."""
        if not (types := self.options.tables.types):
            return None
        return next((types[x] for x in with_parents(self.spelling(name)) if x in types), None)

    def wants(self, name: str) -> bool:
        """False if the flags leave this column or object out in any spelling."""
        if self.given_type(name) == "skip":
            return False
        return not self._selected or _is_related(caseless(name), self._selected)

    def keeps(self, name: str) -> bool:
        """The same for the spelling that it ends up with."""
        selected = self.options.tables.columns
        return self.wants(name) and (not selected or _is_related(self.spelling(name), selected))

    def cleans(self, name: str) -> bool:
        """Whether `cleaned_cells` may change this column."""
        return bool(self.options.tables.na_values or (self._keys and caseless(name) in self._keys))

    def cleaned_cells(self, name: str, cells: pa.Array) -> pa.Array:
        """Makes nulls of --na-values. A class, group or split loses the spaces around it."""
        if self._keys and caseless(name) in self._keys:
            cells = trim(cells)
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        return without_words(cells, self.options.tables.na_values)

    def converted(
        self, name: str, values: pa.Array, rows: Ints, defects: dict[int, Defect]
    ) -> pa.Array:
        """The single values of a typed column. It adds a defect for the row of each misfit."""
        values = without_words(values, self.options.tables.na_values)
        if not (word := self.given_type(name)):
            return values
        conversion = Conversion(word, self.options.tables.decimal or "point", self.na_words)
        try:
            result, misfits = convert(values, conversion)
        except pa.ArrowInvalid:
            raise DataError(
                f"The column {name!r} has bytes that are not UTF-8, and so no text.\n"
                "Leave it out of --types."
            ) from None
        for index in misfits.tolist():
            defects.setdefault(int(rows[index]), misfit(name, conversion, values.slice(index, 1)))
        return result

    def apply(
        self, rows: pa.StructArray, defects: dict[int, Defect], *, is_final: bool
    ) -> pa.Array:
        """The rows of typed columns after the flags. Other columns keep even their encoding."""
        if not self.change_values:
            return rows
        change = functools.partial(self.converted, defects=defects)
        return with_leaves(rows, change, self._may_change, self.keeps if is_final else self.wants)

    def apply_to_schema(self, schema: RowSchema, *, is_final: bool) -> RowSchema:
        if not self.change_values:
            return schema
        rows = self.apply(pa.nulls(0, pa.struct(schema.arrow)), {}, is_final=is_final)
        fields = [self._encoded(field, schema.arrow.field(field.name)) for field in rows.type]
        arrow = carried(pa.schema(fields), [schema.arrow])
        encoded = {x.name for x in arrow if pa.types.is_dictionary(x.type)}
        categories = {name: x for name, x in schema.categories.items() if name in encoded}
        return RowSchema(arrow, categories, schema.places)

    def check_selected(self, names: Collection[str], file: str) -> None:
        objects = {each for name in names for each in with_parents(name)}
        for name in self.options.tables.columns or ():
            if name not in objects:
                raise no_such_column("--columns", name, names, file)

    def _encoded(self, changed: pa.Field, own: pa.Field) -> pa.Field:
        """--na-values alone leaves a column its categories, extension type or fixed size."""
        kind = own.type
        if pa.types.is_fixed_size_list(kind) and kind.value_field.nullable:
            kind = kind.value_type
        is_kept = not (pa.types.is_nested(kind) or self._is_named(own.name))
        return changed.with_type(own.type) if is_kept else changed

    def _may_change(self, name: str) -> bool:
        return bool(self.options.tables.na_values) or self._is_named(name)

    def _is_named(self, name: str) -> bool:
        """Whether --types gives it or a part of it a type, or --columns selects a part."""
        selects_within = any(
            x != caseless(name) and lies_within(x, caseless(name)) for x in self._selected
        )
        return selects_within or _is_related(self.spelling(name), self.options.tables.types or ())

    @functools.cached_property
    def _selected(self) -> set[str]:
        return {caseless(name) for name in self.options.tables.columns or ()}

    @functools.cached_property
    def _keys(self) -> set[str]:
        return {caseless(name) for name in self.options.key_columns()}


def _is_related(name: str, others: Collection[str]) -> bool:
    """Whether it is one of the others, lies within one, or holds one."""
    if any(each in others for each in with_parents(name)):
        return True
    return any(other.startswith(f"{name}/") for other in others)


def no_such_column(flag: str, name: str, names: Collection[str], file: str) -> DataError:
    return DataError(
        f"{flag} names {name!r}, but {file} has no such column.\n"
        f"{suggestion(name, names)}Its columns are {listing(names, 50)}."
    )
