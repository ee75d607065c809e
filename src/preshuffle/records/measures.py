"""Reads each example's length, and the values for `--unique-by`, from a record, a row or a line."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import listing, suggestion
from preshuffle.formats.defects import Defect, Unwritable
from preshuffle.kernel.arrays import Bools, Ints, bounds_of, ints, stable_order, unpack
from preshuffle.kernel.decode import NotAnExample, columns_of, list_payloads
from preshuffle.kernel.example import features_of
from preshuffle.kernel.hashing import hash_texts
from preshuffle.records.labels import example_at, is_rows
from preshuffle.records.rows import flat, from_json
from preshuffle.records.rows.row_schema import TypeConflict
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.rows.types import is_binary, is_list, is_string

_KINDS = {1: pa.large_binary(), 2: pa.float32(), 3: pa.int64()}
_WORDS = {1: "bytes", 2: "floats", 3: "integers"}
_LONGEST = 1 << 40
_EXCERPT = 32  # The bytes of a value that a message shows.


Kinds: TypeAlias = dict[tuple[str, str], int]
"""For a feature and a kind of value, the first record that has such values."""


class SeveralKinds(Defect):
    def __init__(self, name: str, kinds: Kinds) -> None:
        super().__init__(f"{name!r} has values of several kinds")
        self.kinds = kinds


class Measures:
    """Some features of a run of examples. A method raises `Unwritable` for those that are bad."""

    def __init__(self, examples: pa.Array, names: Sequence[str], *, are_lines: bool) -> None:
        self._examples, self._are_lines = examples, are_lines
        self._are_records = not (are_lines or is_rows(examples))
        self.kinds: Kinds = {}
        if self._are_records:
            self._rows = _from_records(examples, names, self.kinds)
        else:
            self._rows = examples if is_rows(examples) else _from_lines(examples, names)

    def are_lists(self, name: str, *, in_records: bool) -> bool:
        """A record does not tell a list of one value from that value, so `in_records` does."""
        return in_records if self._are_records else is_list(self._column(name).type)

    def lengths(self, name: str, *, as_lists: bool) -> Ints:
        """The values in each list; or else the bytes of each text, or each number rounded up."""
        column = self._column(name)
        if as_lists and not is_list(column.type):
            self._require(np.asarray(column.is_valid()), name)
            return np.ones(len(column), np.int64)
        if is_list(column.type):
            counts = ints(pc.list_value_length(column).fill_null(0))
            self._require(counts > 0, name)
            if as_lists:
                return counts
            _refuse(counts > 1, f"{name!r} has several values, though the first records have one")
            column = column.flatten()
        if is_string(column.type) or is_binary(column.type):
            counts = ints(pc.binary_length(column).fill_null(0))
            self._require(counts > 0, name)
            return counts
        self._require(~np.asarray(column.is_null(nan_is_null=True)), name)
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            column = flat.as_float(column).cast(pa.float32(), safe=False)  # As a record holds it.
        elif not pa.types.is_integer(column.type):
            raise Defect(
                f"{name!r} has the type {column.type}, which has no length",
                "Name a list, a text or a number. --map can make one.",
            )
        numbers = np.asarray(column, np.float64)
        _refuse(numbers < 0, f"the length {name!r} is negative")
        _refuse(numbers > _LONGEST, f"the length {name!r} is over {_LONGEST:,}")
        return np.ceil(numbers).astype(np.int64)

    def items(self, name: str) -> Ints:
        """The values of lists of whole numbers, one list after another."""
        return ints(self._column(name).flatten())

    def sums(self, name: str) -> Ints:
        bounds = bounds_of(self.lengths(name, as_lists=True))
        return np.add.reduceat(self.items(name), bounds[:-1])

    def values(self, names: Sequence[str]) -> tuple[pa.Array, list[int]]:
        """For each example, a list with the hash and the start of each of its values.

        Also gives how many values each feature had. A null, a NaN and an empty text are none.
        """
        texts, owners = zip(*map(self._texts, names), strict=True)
        owner = np.concatenate(owners)
        order = stable_order(owner, len(self._rows))
        hashes = np.concatenate([hash_texts(each) for each in texts]) | np.uint64(1)
        starts = pa.concat_arrays([pc.binary_slice(each, 0, _EXCERPT) for each in texts])
        items = pa.StructArray.from_arrays([hashes, starts], ["hash", "excerpt"]).take(order)
        bounds = bounds_of(np.bincount(owner, minlength=len(self._rows)))
        return pa.LargeListArray.from_arrays(bounds, items), [len(each) for each in texts]

    def _texts(self, name: str) -> tuple[pa.Array, Ints]:
        column = next(flat.flat_columns(self._rows, only=name), None)
        if column is None and not pa.types.is_null(self._column(name).type):
            column = flat.FlatColumn(name, "none", pa.nulls(0), refusal="objects")
        if column and column.refusal not in ("", flat.GAP, flat.OVERFLOW):
            raise Defect(
                f"{name!r} has the type {self._column(name).type}, whose values cannot be compared",
                "Name texts, numbers, images or lists of them. A field of an object is a/b.",
            )
        if column is None or column.kind == "none":
            return pa.nulls(0, pa.large_binary()), np.arange(0)
        values, owners = column.values, column.row_of(np.arange(len(column.values)))
        texts = flat.as_bytes(values)
        there = (np.diff(unpack(texts)[1]) > 0) & ~np.asarray(values.is_null(nan_is_null=True))
        return (texts, owners) if there.all() else (texts.filter(there), owners[there])

    def _column(self, name: str) -> pa.Array:
        rows, rest = self._rows, name
        while is_rows(rows):
            columns = dict(zip(rows.type.names, rows.flatten(), strict=True))
            if rest in columns:
                return columns[rest]
            first, _, rest = rest.partition("/")
            rows = columns.get(first, pa.nulls(0))
        return pa.nulls(len(self._rows))

    def _require(self, present: Bools, name: str) -> None:
        if present.all():
            return
        row = int(present.argmin())
        if self._are_lines and not is_rows(self._examples):
            known = list(from_json.decode_lines([self._examples[row].as_py()])[0])
        elif self._are_records:
            known = sorted(features_of(example_at(self._examples, row)))
        else:
            known = self._rows.type.names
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
        firsts = {kind: int(rows.argmax()) for kind in _KINDS if (rows := own == kind).any()}
        kinds |= {(name, _WORDS[kind]): row for kind, row in firsts.items()}
        kind, *others = firsts or [1]
        if others:
            raise SeveralKinds(name, kinds)
        values = pa.array(found.values(number, kind), _KINDS[kind])
        columns.append(pa.LargeListArray.from_arrays(bounds_of(found.counts[number]), values))
    return pa.StructArray.from_arrays(columns, names)


def _from_lines(lines: pa.Array, names: Sequence[str]) -> pa.StructArray:
    def wants(key: str) -> bool:
        return any(lies_within(name, key) or lies_within(key, name) for name in names)

    try:
        return from_json.JsonToArrow(wants).rows(from_json.decode_lines(lines.to_pylist()))
    except TypeConflict as conflict:
        raise Defect(
            f"{conflict.column!r} has {', but also '.join(map(str, conflict.kinds))}",
            "Give it one type with --types.",
        ) from None
