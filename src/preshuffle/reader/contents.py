"""The examples that were read together, in each of the forms that a batch offers."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, cast

import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError
from preshuffle.reader.example_parser import ExampleParser
from preshuffle.records.block import copy_of
from preshuffle.records.rows import examples, from_json
from preshuffle.records.rows.types import as_rows

Where: TypeAlias = Callable[[int], str]


class Contents:
    """Serialized Examples."""

    def __init__(self, fetched: Any, inputs: Inputs, parser: ExampleParser) -> None:
        self._fetched, self._inputs, self.parser = fetched, inputs, parser

    def __len__(self) -> int:
        return len(self._fetched)

    def records(self) -> list[bytes]:
        return cast(list[bytes], self._fetched)

    def examples(self) -> list[bytes]:
        return self.records()

    def table(self, where: Where) -> pa.Table:
        self.parser.check(found := self.examples(), where)
        schema = self.parser.described(self._inputs.schema)
        return examples.row_schema_of(schema, "").table(examples.parse(found, schema))

    def part(self, some: slice) -> "Contents":
        """Consecutive examples, which do not keep the others in memory."""
        return self.with_records(self._fetched[some])

    def only(self, slices: Iterable[slice]) -> "Contents":
        return self.with_records([record for some in slices for record in self._fetched[some]])

    def with_records(self, records: list[bytes]) -> "Contents":
        return type(self)(records, self._inputs, self.parser)


class RowContents(Contents):
    """A table, whose Examples are made only if someone asks for records or features."""

    _made: list[bytes] | None = None
    # Making Examples has a high cost for each call, so a part asks the whole while that lasts.
    _whole: "tuple[weakref.ref[RowContents], slice] | None" = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_whole": None}

    def records(self) -> list[bytes]:
        if self._made is None:
            if self._whole and (whole := self._whole[0]()) is not None:
                self._made = whole.records()[self._whole[1]]
            else:
                self._made = _serialized(as_rows(self._fetched, self._inputs.rows.row_type))
        return self._made

    def table(self, where: Where) -> pa.Table:
        return self._fetched

    def part(self, some: slice) -> Contents:
        copies = list(map(copy_of, self._fetched[some].to_batches()))
        table = pa.Table.from_batches(copies, self._schema)
        part = RowContents(table, self._inputs, self.parser)
        part._whole = weakref.ref(self), some
        return part

    def only(self, slices: Iterable[slice]) -> Contents:
        table = pa.concat_tables(self._fetched[some] for some in slices)
        return RowContents(table, self._inputs, self.parser)

    def with_records(self, records: list[bytes]) -> Contents:
        return self if records == self.records() else Contents(records, self._inputs, self.parser)

    @functools.cached_property
    def _schema(self) -> pa.Schema:
        """The table's, without what the shard's footer says about the shard itself."""
        return self._fetched.schema.with_metadata(self._inputs.rows.arrow.metadata or {})


class LineContents(Contents):
    """Lines of JSON. Unless the build wrote them, only a sample has told their types."""

    def examples(self) -> list[bytes]:
        rows, mixed = self._rows()
        parsed = [f"{name}/" for name in self.parser.schema]
        _refuse([key for key in mixed if any(x.startswith(f"{key}/") for x in parsed)], "A line")
        return _serialized(rows)

    def table(self, where: Where) -> pa.Table:
        rows, mixed = self._rows()
        _refuse(mixed, f"{where(0)}, or another of that step,")
        if self._inputs.schema_is_whole:
            return self._inputs.rows.table(rows)
        return pa.Table.from_struct_array(rows)

    def _rows(self) -> tuple[pa.StructArray, list[str]]:
        objects, kind = from_json.decode_lines(self.records()), self._inputs.rows.row_type
        if self._inputs.schema_is_whole:
            return from_json.typed_rows(objects, kind), []
        return from_json.loose_rows(objects, kind)


def _serialized(rows: pa.StructArray) -> list[bytes]:
    # A rank's slice of a short batch may be empty.
    return list(examples.serialize(rows).to_pylist()) if len(rows) else []


def _refuse(mixed: list[str], place: str) -> None:
    if mixed:
        raise DataError(
            f"{place} gives the key {mixed[0]!r} a second type.\n"
            "Use batch.records, or build with --types to give it one."
        )


CONTENTS = {"records": Contents, "rows": RowContents, "lines": LineContents}  # By `PayloadKind`.
