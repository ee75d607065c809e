"""Gathers the elements of one source into blocks of rows or records, in the types they have."""

import functools
import itertools
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import UsageError
from preshuffle.formats.defects import BadRecord, Defect, too_large
from preshuffle.inputs.elements.keys import class_name, sort_key
from preshuffle.inputs.elements.plain_values import BYTES, fields_of, plain_fields, size_of
from preshuffle.inputs.elements.to_arrow import PythonToArrow, common_shapes
from preshuffle.inputs.json.items import MAX_KEYS
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Ints, slices_within
from preshuffle.options.memory import Budget
from preshuffle.records.block import ManyExamples, in_groups
from preshuffle.records.input_block import InputBlock
from preshuffle.records.labels import TEXT
from preshuffle.records.places import Places
from preshuffle.records.rejects import Rejects
from preshuffle.records.rows import digests
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.to_python import python_values
from preshuffle.records.rows.types import as_rows
from preshuffle.records.schema import Shape
from preshuffle.tables.column_flags import ColumnFlags
from preshuffle.tables.objects import parse_objects
from preshuffle.tables.parsed_block import ParsedBlock, check_distinct, check_width

Function = Callable[[Any], Any]

_GROWTH = 8  # Python's objects take about so many times the memory of their values.
_COLUMN_BYTES = 1024  # What a column of a table takes beside its values.


@dataclass(frozen=True)
class Collected:
    """Rows or records in no order. They carry `class` and `key`, from the user's functions."""

    source: int
    parsed: ParsedBlock
    shapes: dict[str, Shape] = field(default_factory=dict)  # Of the arrays that all of them have.

    @property
    def nbytes(self) -> int:
        return int(self.parsed.block.examples.nbytes)


class BadElement(NamedTuple):
    source: int
    record: BadRecord


class _Held(NamedTuple):
    values: list[Any]
    keys: list[tuple[str, bytes]]


@dataclass
class Collector:
    source: int
    place: str
    class_by: Function | None
    order_by: Function | None
    converter: PythonToArrow
    flags: ColumnFlags
    budget: Budget

    def __post_init__(self) -> None:
        self._rejects = Rejects(self.flags.options.max_bad_records)
        self._names: set[str] = set()
        self._wants = functools.lru_cache(MAX_KEYS)(self.flags.wants)
        self._hold_nothing()

    def _hold_nothing(self) -> None:
        self._objects, self._records, self._bytes = _Held([], []), _Held([], []), 0
        self._tables: list[pa.Table] = []

    def add(self, element: Any) -> list[Collected | BadElement]:
        """Gives the blocks that this element fills, if it does."""
        if type(element) is not dict and isinstance(element, pa.Table | pa.RecordBatch):
            self._tables += [pa.table(element)] if len(element) else []
            self._bytes += element.get_total_buffer_size() + _COLUMN_BYTES * element.num_columns
            return list(self.take()) if self._bytes >= self.budget.block_bytes else []
        try:
            held, value, size = self._converted(element)
            if size > self.flags.options.max_record_size:
                raise too_large(size, self.flags.options.max_record_size)
            held.keys.append(self._keys_of(element))
        except Defect as defect:
            content = element if isinstance(element, bytes) else ascii(element).encode()
            return [self._bad(defect.record(self.place, content))]
        held.values.append(value)
        self._bytes += size * (_GROWTH if held is self._objects else 1)
        full = self._bytes >= self.budget.block_bytes or len(held.values) >= self.budget.block_rows
        return list(self.take()) if full else []

    def take(self) -> Iterator[Collected | BadElement]:
        """What has been gathered so far."""
        objects, records, tables = self._objects, self._records, self._tables
        self._hold_nothing()
        for _, alike in itertools.groupby(tables, lambda table: table.schema.serialize()):
            yield from self._table(pa.concat_tables(alike))
        if records.values:
            framed = frames.frame(pa.array(records.values, pa.large_binary()))
            yield Collected(self.source, ParsedBlock(self._block(framed, records.keys), ()))
        if objects.values:
            block = self._block(pa.nulls(len(objects.values)), objects.keys)
            shapes = common_shapes(objects.values)
            for parsed in parse_objects(
                block, objects.values, self.converter, self.flags, self.budget
            ):
                self._names.update(parsed.names)
                check_keys(len(self._names), self.place)
                yield from self._sound(parsed, shapes)

    def _converted(self, element: Any) -> tuple[_Held, Any, int]:
        """Where the element belongs, its copy, and its size."""
        if isinstance(element, ManyExamples):
            raise no_examples(self.place, type(element))
        fields = element if type(element) is dict else fields_of(element)
        if fields is not None:
            if self.flags.change_values:  # A field that is left out may hold anything.
                fields = {key: x if self._wants(str(key)) else None for key, x in fields.items()}
            plain = plain_fields(fields)
            return self._objects, plain, size_of(plain)
        if hasattr(element, "SerializeToString"):
            # Without `deterministic`, the order of the features differs between processes.
            element = element.SerializeToString(deterministic=True)
        if not isinstance(element, BYTES):
            raise Defect(
                f"the element {reprlib.repr(element)} is no dict, row, Arrow table, "
                "tf.train.Example or bytes",
                "Map each element to one of these first, or use PlanBatches, which takes any.",
            )
        return self._records, (payload := bytes(element)), len(payload)

    def _keys_of(self, element: Any) -> tuple[str, bytes]:
        name = class_name(self.class_by(element)) if self.class_by else ""
        return name, sort_key(self.order_by(element)) if self.order_by else b""

    def _table(self, table: pa.Table) -> Iterator[Collected | BadElement]:
        check_distinct(table.column_names, self.place)
        declared = RowSchema.of(table.schema, self.place, _ordered_categories(table))
        batches = table.to_batches(self.budget.block_rows)
        for some in in_groups(batches, lambda x: np.array(x.nbytes), self.budget.block_bytes):
            rows = as_rows(pa.Table.from_batches(some), declared.row_type)
            sizes = digests.sizes(rows)
            weights = sizes.clip(self.budget.block_bytes // self.budget.block_rows)
            for part in slices_within(weights, self.budget.block_bytes):
                # A copy, since a slice would take the whole table along to the next worker.
                block = self._rows(pa.concat_arrays([rows[part]]), sizes[part])
                yield from self._sound(ParsedBlock(block, declared.names, declared), {})

    def _rows(self, rows: pa.StructArray, sizes: Ints) -> InputBlock:
        limit = self.flags.options.max_record_size
        defects = {int(n): too_large(int(sizes[n]), limit) for n in np.flatnonzero(sizes > limit)}
        keys = [("", b"")] * len(rows)
        for row, fields in enumerate(python_values(rows) if self.class_by or self.order_by else ()):
            try:
                keys[row] = self._keys_of(fields)
            except Defect as defect:
                defects[row] = defect
        return replace(self._block(rows, keys), originals=rows).rejecting(defects)

    def _block(self, examples: pa.Array, keys: list[tuple[str, bytes]]) -> InputBlock:
        carried = {
            "class": pa.array([name for name, _ in keys], TEXT),
            "key": pa.array([key for _, key in keys], pa.large_binary()),
        }
        return InputBlock(examples, Places.unnumbered([self.place], len(keys)), carried=carried)

    def _sound(
        self, parsed: ParsedBlock, shapes: dict[str, Shape]
    ) -> Iterator[Collected | BadElement]:
        yield from (self._bad(record) for _, record in parsed.block.bad)
        if len(parsed.block):
            block = replace(parsed.block, bad=(), originals=None)
            yield Collected(self.source, parsed._replace(block=block), shapes)

    def _bad(self, record: BadRecord) -> BadElement:
        self._rejects.add(record)
        return BadElement(self.source, record)


def check_keys(count: int, place: str) -> None:
    cure = "Or pass tf.train.Examples, or keep such a dict as JSON text with --types NAME=json."
    check_width(count, place, MAX_KEYS, cure)


def no_examples(place: str, kind: type) -> UsageError:
    return UsageError(
        f"This transform expects examples, and {place} holds {kind.__name__}s.\n"
        "Apply the remaining steps to it, one by one."
    )


def _ordered_categories(table: pa.Table) -> dict[str, pa.Array]:
    """Only these dictionaries have a meaning. Others differ with how a table was cut."""
    ordered = [x.name for x in table.schema if pa.types.is_dictionary(x.type) and x.type.ordered]
    return {x: pa.chunked_array(c.dictionary for c in table[x].chunks).unique() for x in ordered}
