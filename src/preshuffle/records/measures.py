"""Reads each example's length, and the values for `--unique-by`, from a record, a row or a line."""

import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import listing, suggestion
from preshuffle.formats.defects import Defect, Unwritable
from preshuffle.kernel.arrays import (
    Bools,
    Ints,
    bounds_of,
    ints,
    stable_order,
    sums_between,
    unpack,
)
from preshuffle.kernel.decode import NotAnExample, columns_of, list_payloads
from preshuffle.kernel.example import features_of
from preshuffle.kernel.hashing import hash_texts
from preshuffle.order import millionths
from preshuffle.order.millionths import Lengths
from preshuffle.records.labels import example_at, is_rows
from preshuffle.records.list_names import VALUE_TYPES
from preshuffle.records.rows import flat, from_json
from preshuffle.records.rows.row_schema import TypeConflict
from preshuffle.records.rows.to_json import is_quoted
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.rows.types import (
    caseless,
    is_json,
    is_list,
    is_string,
    items_of,
    types_within,
)

_WORDS = {1: "bytes", 2: "floats", 3: "integers"}
_SHAPES = {list: "lists", str: "texts", int: "numbers", float: "numbers", bool: "numbers"}
_LONGEST = 1 << 40
_EXCERPT = 32  # The bytes of a value that a message shows.


Kinds: TypeAlias = dict[tuple[str, str], int]
"""For a feature and a kind of value, the first record that has such values."""


class SeveralKinds(Defect):
    def __init__(self, name: str, kinds: Kinds) -> None:
        super().__init__(f"{name!r} has values of several kinds")
        self.kinds = kinds


class Measures:
    """Some features of a run of examples. A method raises `Unwritable` for those that are bad.

    `written_as` is the type of the rows that lines were written from. It tells which of their
    texts are decimals or times.
    """

    def __init__(
        self,
        examples: pa.Array,
        names: Sequence[str],
        written_as: pa.StructType | None = None,
        *,
        are_lines: bool,
    ) -> None:
        self._examples, self._are_lines = examples, are_lines and not is_rows(examples)
        self._become_lines = are_lines and is_rows(examples)
        self.are_records = not (are_lines or is_rows(examples))
        self.kinds: Kinds = {}  # Of records.
        self._json: dict[str, list[Any]] = {}
        self._columns: dict[str, pa.Array] = {}
        if self._are_lines:
            written = flat.unnested(pa.nulls(0, written_as or pa.struct([])), names).type
            self._types = {field.name: field.type for field in written}
            lines = from_json.decode_lines(examples.to_pylist())
            self._json = {name: [_value_in(line, name) for line in lines] for name in names}
            return
        rows = _from_records(examples, names, self.kinds) if self.are_records else examples
        rows = flat.unnested(rows, names)
        self._columns = dict(zip(rows.type.names, rows.flatten(), strict=True))

    def shapes(self, name: str) -> dict[str, int]:
        """Which of lists, texts and numbers the rows or lines have, and the first with each."""
        if self._are_lines:
            types = list(map(type, self._json[name]))
            return {_SHAPES[x]: types.index(x) for x in set(types) & _SHAPES.keys()}
        if (column := self.column(name)).null_count == len(column):
            return {}
        is_text = self._flat(name).kind == "bytes"
        shape = "lists" if is_list(column.type) else "texts" if is_text else "numbers"
        return {shape: int(np.asarray(column.is_valid()).argmax())}

    def column(self, name: str) -> pa.Array:
        """A feature with all its nesting. Of records, it is always lists."""
        if self._are_lines and name not in self._columns:
            self._columns[name] = _from_json(name, self._json[name], self._parsed)
        return self._columns.get(name, pa.nulls(len(self._examples)))

    def lengths(self, name: str, *, as_lists: bool) -> Lengths:
        """The values in each list, however nested; or else each text's bytes, or each number."""
        if self._become_lines and is_json(self._innermost(name)):
            raise Defect(
                f"{name!r} has the type JSON, and is no text in a line",
                "Use --format parquet, or add a column with the length in --map.",
            )
        column = self._flat(name)
        bounds = np.arange(len(column.values) + 1) if column.bounds is None else column.bounds
        counts = present = np.diff(bounds)
        if column.values.null_count or not as_lists:  # Or else no token needs a look.
            is_value = ~np.asarray(column.values.is_null(nan_is_null=not as_lists))
            present = sums_between(is_value.astype(np.int64), bounds)
        self._require(present > 0, name)
        if as_lists:
            return counts
        _refuse(counts > 1, f"{name!r} has several values")
        if column.kind == "bytes":
            counts = ints(pc.binary_length(column.values))
            self._require(counts > 0, name)
            return counts
        numbers = _numbers(column)
        _refuse(numbers < 0, f"the length {name!r} is negative")
        _refuse(numbers > _LONGEST, f"the length {name!r} is over {_LONGEST:,}")
        return millionths.rounded_up(numbers)

    def texts(self, name: str) -> pa.LargeBinaryArray | None:
        """The values of a feature of texts or bytes."""
        column = self._flat(name)
        return flat.as_bytes(column.values) if column.kind == "bytes" else None

    def item_counts(self, name: str) -> Ints:
        """The items of each outermost list. A single value counts as a list of one."""
        column = self.column(name)
        counts = np.diff(items_of(column)[1]) if is_list(column.type) else ints(column.is_valid())
        self._require(counts > 0, name)
        return counts

    def items(self, name: str) -> Ints:
        """The values of lists of whole numbers, one list after another."""
        return ints(self.column(name).flatten())

    def sums(self, name: str) -> Ints:
        bounds = bounds_of(self.item_counts(name))
        return np.add.reduceat(self.items(name), bounds[:-1])

    def values(self, names: Sequence[str]) -> tuple[pa.Array, list[int]]:
        """For each example, a list with the hash and the start of each of its values.

        Also gives how many values each feature had. A null, a NaN and an empty text are none.
        """
        texts, owners = zip(*map(self._compared, names), strict=True)
        owner = np.concatenate(owners)
        order = stable_order(owner, len(self._examples))
        hashes = np.concatenate([hash_texts(each) for each in texts]) | np.uint64(1)
        starts = pa.concat_arrays([pc.binary_slice(each, 0, _EXCERPT) for each in texts])
        items = pa.StructArray.from_arrays([hashes, starts], ["hash", "excerpt"]).take(order)
        bounds = bounds_of(np.bincount(owner, minlength=len(self._examples)))
        return pa.LargeListArray.from_arrays(bounds, items), [len(each) for each in texts]

    def _compared(self, name: str) -> tuple[pa.Array, Ints]:
        """A text for each value, which is the same in every format, and the row that has it."""
        if self._are_lines:  # A key may have numbers in some lines and texts in others.
            values = self._json[name]
            if is_json(self._innermost(name)):
                values = [_as_json(value, self._types[name]) for value in values]
            self._columns[name] = _from_json(
                name, values, lambda *cells: _as_texts(self._parsed(*cells))
            )
        column = self._flat(name)
        if column.kind == "none":
            return pa.nulls(0, pa.large_binary()), np.arange(0)
        texts, owners = _as_texts(column.values), column.row_of(np.arange(len(column.values)))
        there = (np.diff(unpack(texts)[1]) > 0) & np.asarray(texts.is_valid())
        return (texts, owners) if there.all() else (texts.filter(there), owners[there])

    def _flat(self, name: str) -> flat.FlatColumn:
        """The feature's innermost values. Refuses objects, which have no length or single value."""
        rows = pa.StructArray.from_arrays([self.column(name)], [name])
        first, *_ = columns = list(flat.flat_columns(rows, tensors=[name]))
        if first.name != name:
            raise Defect(
                f"{name!r} holds objects, which have no length and cannot be compared",
                f"Name one of their fields: {listing([column.name for column in columns], 20)}. "
                "In a list of objects, its length is their number. --map can add another length.",
            )
        if first.refusal not in ("", flat.GAP, flat.OVERFLOW):
            raise Defect(
                f"{name!r} holds {first.refusal}, which have no length and cannot be compared",
                "Name texts, numbers or lists of them. --map can make such a column.",
            )
        return first

    def _innermost(self, name: str) -> pa.DataType:
        kind = self._types.get(name, pa.null()) if self._are_lines else self.column(name).type
        return dict(types_within(name, kind))[name]

    def _parsed(self, name: str, values: pa.Array, _: Ints) -> pa.Array:
        if is_string(values.type) and is_quoted(kind := self._innermost(name)):
            with contextlib.suppress(pa.ArrowInvalid):
                return from_json.from_text(values, kind)
        return values

    def _require(self, present: Bools, name: str) -> None:
        if present.all():
            return
        row = int(present.argmin())
        if self._are_lines:
            known = list(from_json.decode_lines([self._examples[row].as_py()])[0])
        elif self.are_records:
            known = sorted(features_of(example_at(self._examples, row)))
        else:
            known = list(self._columns)
        if name in known or present.any():
            _refuse(~present, f"{name!r} is missing or empty")
        cure = f"{suggestion(name, known)}Its features are {listing(known, 50)}."
        raise Unwritable(np.flatnonzero(~present), Defect(f"{name!r} is missing or empty", cure))


def _refuse(bad: Bools, reason: str) -> None:
    if bad.any():
        raise Unwritable(np.flatnonzero(bad), Defect(reason, "Correct it, or filter with --map."))


def _from_records(records: pa.Array, names: Sequence[str], kinds: Kinds) -> pa.StructArray:
    """A list for each feature. It adds to `kinds`."""
    try:
        found, columns = columns_of(list_payloads(*unpack(records)), names), []
    except NotAnExample as error:
        defect = Defect("it is no tf.train.Example", "Only an Example has features to look at.")
        raise Unwritable(np.array([error.row]), defect) from None
    for number, name in enumerate(names):
        own = found.kinds[number] * (found.counts[number] > 0)
        firsts = {kind: int(rows.argmax()) for kind in VALUE_TYPES if (rows := own == kind).any()}
        kinds |= {(name, _WORDS[kind]): row for kind, row in firsts.items()}
        kind, *others = firsts or [1]
        if others:
            raise SeveralKinds(name, kinds)
        values = pa.array(found.values(number, kind), VALUE_TYPES[kind])
        columns.append(pa.LargeListArray.from_arrays(bounds_of(found.counts[number]), values))
    return pa.StructArray.from_arrays(columns, names)


def _numbers(column: flat.FlatColumn) -> Lengths:
    """As a record holds them, so that every format has the same batches."""
    if column.kind == "int64":
        return np.asarray(flat.as_integer(column.values).fill_null(_LONGEST + 1), np.float64)
    narrow = flat.as_float(column.values).cast(pa.float32(), safe=False)
    numbers = np.array(narrow, np.float64)
    # The float32 for 0.1 is 0.100000001. Its shortest digits are what was meant.
    has_fraction = np.floor(numbers) != numbers
    numbers[has_fraction] = narrow.filter(has_fraction).cast(pa.string()).cast(pa.float64())
    return numbers


def _as_texts(values: pa.Array) -> pa.LargeBinaryArray:
    """Booleans, times and decimals are the numbers that they are in a record. NaN is a null."""
    kind = values.type
    if pa.types.is_floating(kind):
        wide = values.cast(pa.float32()) if pa.types.is_float16(kind) else values
        return flat.as_bytes(pc.if_else(pc.is_nan(wide), None, wide))
    texts = flat.as_bytes(values)
    if pa.types.is_decimal(kind):
        return pc.replace_substring_regex(texts, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    if pa.types.is_boolean(kind) or pa.types.is_temporal(kind):
        return pc.coalesce(flat.as_bytes(flat.as_integer(values)), texts)
    return texts


def _value_in(value: Any, name: str) -> Any:
    """A feature of a line. A key in another letter case stands in for it, as it does in rows."""
    if isinstance(value, list):
        return [_value_in(item, name) for item in value]
    if not isinstance(value, dict):
        return None
    if (own := value.get(name)) is not None:
        return own
    keys = [key for key in value if lies_within(name, key)]
    for key in keys or [key for key in value if lies_within(caseless(name), caseless(key))]:
        rest = name.split("/")[key.count("/") + 1 :]
        if (inner := _value_in(value[key], "/".join(rest)) if rest else value[key]) is not None:
            return inner
    return None


def _as_json(value: Any, kind: pa.DataType) -> Any:
    """A row has an object or a list of the JSON type as its text."""
    if is_list(kind) and isinstance(value, list):
        return [_as_json(item, kind.value_type) for item in value]
    return json.dumps(value) if value and isinstance(value, dict | list) else value or None


def _from_json(
    name: str, values: list[Any], convert: Callable[[str, pa.Array, Ints], pa.Array]
) -> pa.Array:
    reader = from_json.JsonToArrow(has_type=lambda _: True, convert=convert)
    try:
        return reader.rows([{name: value} for value in values]).field(0)
    except TypeConflict as conflict:
        raise Defect(
            f"{conflict.column!r} has {', but also '.join(map(str, conflict.kinds))}",
            "Give it one type with --types.",
        ) from None
