"""The examples that were read together, in each of the forms that a batch offers."""

import functools
import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError
from preshuffle.kernel.arrays import slices_within
from preshuffle.kernel.decode import Array
from preshuffle.kernel.example import KINDS, features_of, values_of
from preshuffle.reader.example_parser import ExampleParser
from preshuffle.records import encoder
from preshuffle.records.block import copy_of
from preshuffle.records.rows import examples, from_json
from preshuffle.records.rows.flat import flat_columns
from preshuffle.records.rows.to_python import key_of, lies_within, python_values, value_at
from preshuffle.records.rows.types import JSON, as_rows, conform, with_children

Where: TypeAlias = Callable[[int], str]
Objects: TypeAlias = dict[str, list[Any]]  # For each feature, a Python value for each example.

_PIECE_BYTES = 1 << 30  # An array of Arrow holds only 2 GiB of text.

# The column of a feature that has several kinds. Each example has a list in one of the fields.
_ANY_KIND = pa.struct(
    {"bytes": pa.list_(pa.binary()), "float": pa.list_(pa.float32()), "int64": pa.list_(pa.int64())}
)


class Contents:
    """Serialized Examples."""

    def __init__(self, fetched: Any, inputs: Inputs, parser: ExampleParser) -> None:
        self._fetched, self._inputs, self.parser = fetched, parser.scanned or inputs, parser

    def __len__(self) -> int:
        return len(self._fetched)

    def records(self) -> list[bytes]:
        return cast(list[bytes], self._fetched)

    def examples(self) -> list[bytes]:
        return self.records()

    def features(self, where: Where) -> dict[str, Array]:
        pieces = self.pieces()
        features = self.parser.parse(_joined(x.examples() for x in pieces), where)
        objects = [piece._objects() for piece in pieces]
        for name in objects[0]:
            features[name] = np.fromiter(_joined(x[name] for x in objects), object, len(self))
        return features

    def pieces(self) -> "list[Contents]":
        """Itself, or runs of its examples if it is too large to become one array."""
        if sum(map(len, self._fetched)) <= _PIECE_BYTES:
            return [self]
        sizes = np.array([len(record) for record in self._fetched])
        return [self.only([some]) for some in slices_within(sizes, _PIECE_BYTES)]

    def table(self, where: Where) -> pa.Table:
        self.parser.check(records := self.examples(), where)
        schema = self.parser.described(self._inputs)
        table = examples.row_schema_of(schema, "").table(examples.parse(records, schema))
        if not (messages := self._messages()):
            return table
        columns = {name: _by_kind(each) for name, each in messages.items()}
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)

    def _objects(self) -> Objects:
        return {
            name: [message and values_of(message) for message in messages]
            for name, messages in self._messages().items()
        }

    def _messages(self) -> Objects:
        """For each feature that is an object, its Feature in each Example, if it has a kind."""
        # Examples that have taken the place of a table's rows hold none of its objects.
        if self._inputs.row_schema or not self.parser.objects:
            return {}
        parsed = [
            {name: x for name, x in features_of(record).items() if x.WhichOneof("kind")}
            for record in self.records()
        ]
        return {name: [features.get(name) for features in parsed] for name in self.parser.objects}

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
            elif len(pieces := self.pieces()) > 1:
                self._made = _joined(piece.records() for piece in pieces)
            else:
                self._made = _serialized(as_rows(self._fetched, self._inputs.rows.row_type))
        return self._made

    def table(self, where: Where) -> pa.Table:
        return self._fetched

    def pieces(self) -> list[Contents]:
        if self._fetched.get_total_buffer_size() <= _PIECE_BYTES:
            return [self]
        tables = [pa.table(batch) for batch in self._fetched.to_batches()]
        return [RowContents(table, self._inputs, self.parser) for table in tables] or [self]

    def _objects(self) -> Objects:
        if not self.parser.objects:
            return {}
        return _objects_in(as_rows(self._fetched, self._inputs.rows.row_type), self.parser.objects)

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


class WrittenLines(Contents):
    """Lines of JSON that the build has written from rows, whose types it knows."""

    def examples(self) -> list[bytes]:
        return _serialized(self._rows())

    def table(self, where: Where) -> pa.Table:
        return self._inputs.rows.table(self._rows())

    def _objects(self) -> Objects:
        return _objects_in(self._rows(), self.parser.objects) if self.parser.objects else {}

    def _rows(self) -> pa.StructArray:
        return from_json.rows_as_written(self.records(), self._inputs.rows.row_type)


class CopiedLines(Contents):
    """Lines of JSON as the input had them. A batch's own types are joined with the known ones."""

    def examples(self) -> list[bytes]:
        return self._flattened(from_json.decode_lines(self.records()))[0]

    def features(self, where: Where) -> dict[str, Array]:
        pieces = [from_json.decode_lines(piece.records()) for piece in self.pieces()]
        flat = [self._flattened(some) for some in pieces]
        lines, unfit = _joined(pieces), _joined(keys for _, keys in flat)
        features = self.parser.parse(_joined(records for records, _ in flat), where)
        # What a sample has missed is given all the same, since it fits no other feature's array.
        for name in [*self.parser.objects, *(unfit if self.parser.sampled else ())]:
            # A line that lacks the key "a/b" must not give what it has under "a".
            lacking = {key: None} if (key := key_of(name, self._keys)) is not None else {}
            values = (value_at(lacking | line, name) for line in lines)
            features[name] = np.fromiter(values, object, len(lines))
        return features

    def table(self, where: Where) -> pa.Table:
        lines, kind = from_json.decode_lines(self.records()), self._inputs.rows.row_type
        rows, mixed = from_json.loose_rows(lines, kind, json_keys=self._inputs.json_keys)
        if mixed:
            raise DataError(
                f"{where(0)}, or another of that step, gives the key {mixed[0]!r} a second type.\n"
                "Use batch.records, or pass schema='scan' to load if the schema is from a sample."
            )
        if self._inputs.json_keys:
            rows = conform(rows, _with_json_keys_as(JSON, rows.type))
        return pa.Table.from_struct_array(rows)

    def _flattened(self, lines: list[dict[str, Any]]) -> tuple[list[bytes], list[str]]:
        """The lines as Examples, and the keys that these cannot hold, other than the objects."""
        if not lines:  # A rank's slice of a short batch may be empty.
            return [], []
        kind = self._inputs.rows.row_type
        objects = {name for name in self.parser.objects if not self._holds_an_array(name)}
        if self._inputs.json_keys:  # Each batch decides on their types.
            kind = _with_json_keys_as(pa.null(), kind)
        rows, unfit = from_json.loose_rows(lines, kind, objects)
        columns, reasons = list(flat_columns(rows)), dict.fromkeys(unfit, "a second type")
        reasons |= {x.name: x.refusal for x in columns if x.refusal}
        for key, reason in reasons.items():
            if self._holds_an_array(key):
                raise DataError(f"A line gives the key {key!r} {reason}.\n{self.parser.cure}")
        records = encoder.serialize_columns(columns, len(rows)).to_pylist()
        return records, [key for key in reasons if key not in objects]

    def _holds_an_array(self, key: str) -> bool:
        names = (name for name in self.parser.arrays if lies_within(name, key))
        return any(key_of(name, self._keys) == key_of(key, self._keys) for name in names)

    @functools.cached_property
    def _keys(self) -> set[str]:
        return set(self._inputs.rows.arrow.names)


def _with_json_keys_as(new: pa.DataType, kind: pa.DataType) -> pa.DataType:
    """The type of copied lines, with another one for the keys that stay JSON."""
    if kind == from_json.JSON_TEXT:
        return new
    return with_children(kind, functools.partial(_with_json_keys_as, new))


def _lines(fetched: Any, inputs: Inputs, parser: ExampleParser) -> Contents:
    is_copied = inputs.copied_lines or not inputs.schema_is_whole
    return (CopiedLines if is_copied else WrittenLines)(fetched, inputs, parser)


def _objects_in(rows: pa.StructArray, names: list[str]) -> Objects:
    keys = [key for key in rows.type.names if any(lies_within(name, key) for name in names)]
    columns = {key: python_values(rows.field(key)) for key in keys}
    dicts = [{key: column[row] for key, column in columns.items()} for row in range(len(rows))]
    return {name: [value_at(each, name) for each in dicts] for name in names}


def _by_kind(messages: list[Any]) -> pa.StructArray:
    return pa.array(
        [x and {KINDS[x.WhichOneof("kind")]: values_of(x)} for x in messages], _ANY_KIND
    )


def _joined(lists: Iterable[list[Any]]) -> list[Any]:
    return functools.reduce(operator.add, lists)


def _serialized(rows: pa.StructArray) -> list[bytes]:
    # A rank's slice of a short batch may be empty.
    return list(encoder.serialize_leniently(rows).to_pylist()) if len(rows) else []


CONTENTS: dict[str, Callable[[Any, Inputs, ExampleParser], Contents]] = {  # By `PayloadKind`.
    "records": Contents,
    "rows": RowContents,
    "lines": _lines,
}
