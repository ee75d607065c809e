"""The examples that were read together, in each of the forms that a batch offers."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError
from preshuffle.reader.example_parser import ExampleParser
from preshuffle.records.rows import examples, from_json
from preshuffle.records.rows.types import as_rows

Where: TypeAlias = Callable[[int], str]


class Contents:
    """Serialized Examples. Each method takes the numbers of some consecutive ones."""

    def __init__(self, fetched: Any, inputs: Inputs, parser: ExampleParser) -> None:
        self._fetched, self._inputs, self.parser = fetched, inputs, parser

    def records(self, some: slice) -> list[bytes]:
        return self.examples(some)

    def examples(self, some: slice) -> list[bytes]:
        return cast(list[bytes], self._fetched[some])

    def table(self, some: slice, where: Where) -> pa.Table:
        self.parser.check(found := self.examples(some), where)
        schema = self.parser.described(self._inputs.schema)
        return examples.row_schema_of(schema, "").table(examples.parse(found, schema))


class RowContents(Contents):
    """A table, whose Examples are made only if someone asks for records or features."""

    @functools.cached_property
    def _examples(self) -> list[bytes]:
        rows = as_rows(self._fetched, self._inputs.rows.row_type)
        return list(examples.serialize(rows).to_pylist())

    def examples(self, some: slice) -> list[bytes]:
        return self._examples[some]

    def table(self, some: slice, where: Where) -> pa.Table:
        return self._fetched[some]


class LineContents(Contents):
    """Lines of JSON. Unless the build wrote them, only a sample has told their types."""

    def records(self, some: slice) -> list[bytes]:
        return super().examples(some)

    def examples(self, some: slice) -> list[bytes]:
        rows, mixed = self._rows(some)
        parsed = [f"{name}/" for name in self.parser.schema]
        _refuse([key for key in mixed if any(x.startswith(f"{key}/") for x in parsed)], "A line")
        return list(examples.serialize(rows).to_pylist())

    def table(self, some: slice, where: Where) -> pa.Table:
        rows, mixed = self._rows(some)
        _refuse(mixed, f"{where(0)}, or another of that step,")
        if self._inputs.schema_is_whole:
            return self._inputs.rows.table(rows)
        return pa.Table.from_struct_array(rows)

    def _rows(self, some: slice) -> tuple[pa.StructArray, list[str]]:
        objects, kind = from_json.decode_lines(self.records(some)), self._inputs.rows.row_type
        if self._inputs.schema_is_whole:
            return from_json.typed_rows(objects, kind), []
        return from_json.loose_rows(objects, kind)


def _refuse(mixed: list[str], place: str) -> None:
    if mixed:
        raise DataError(
            f"{place} gives the key {mixed[0]!r} a second type.\n"
            "Use batch.records, or build with --types to give it one."
        )


CONTENTS = {"records": Contents, "rows": RowContents, "lines": LineContents}  # By `PayloadKind`.
