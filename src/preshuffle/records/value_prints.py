"""Walks nested values, of Arrow or of parsed JSON, and sums the prints of all that they hold.

Each single value enters with its *path*, the keys that lead to it, and with its *place*, a number
that stands for its indices in the lists on the way. A missing value has the print 0.
"""

import decimal
import functools
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import (
    Bools,
    Hashes,
    Ints,
    bounds_of,
    ints,
    members,
    ranks_in_runs,
    sums_between,
    unpack,
)
from preshuffle.kernel.hashing import Prints, add_byte_prints, add_number_prints, derive, keyed
from preshuffle.records.content import parsed_json
from preshuffle.records.rows import flat
from preshuffle.records.rows.digests import fixed_bytes, nulls_in
from preshuffle.records.rows.from_json import from_text
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.rows.types import (
    conform,
    is_binary,
    is_json,
    is_list,
    is_string,
    items_of,
    plain_type,
)

_DEEPEST = 100  # Deeper JSON counts as its text, or else Python would run out of stack.
_SURE_DIGITS = 15  # A float64 tells apart all decimals of this many digits.
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.large_string()}


@dataclass(frozen=True)
class Walk:
    """Where some values lie, and the rules by which they count."""

    is_strict: bool = False  # Whether to keep apart even what a record cannot.
    only: str = ""  # The feature that counts, with all that is within it.
    written: Mapping[str, pa.DataType] = field(default_factory=dict)  # What JSON stands for.
    path: tuple[str, ...] = ()
    in_list: bool = False  # Whether the values are themselves the items of lists.
    depth: int = 0

    def of_columns(self, columns: Iterable[tuple[str, pa.Array]], length: int) -> Prints:
        places, sums = np.zeros(length, np.uint64), np.zeros((2, length), np.uint64)
        for name, column in columns:
            self._within(name)._add(column, places, sums)
        return sums

    def of_objects(self, objects: list[dict[str, Any]]) -> Prints:
        return self._prints(objects, np.zeros(len(objects), np.uint64))

    def _prints(self, values: pa.Array | list[Any], places: Hashes) -> Prints:
        self._add(values, places, sums := np.zeros((2, len(values)), np.uint64))
        return sums

    @property
    def _name(self) -> str:
        return "/".join(self.path)

    @property
    def _counts(self) -> bool:
        return bool(self.path) and (not self.only or lies_within(self._name, self.only))

    def _add(self, values: pa.Array | list[Any], places: Hashes, sums: Prints) -> None:
        if self.path and not (self._counts or lies_within(self.only, self._name)):
            return
        if isinstance(values, list):
            self._add_parsed(values, places, sums)
        elif values.null_count < len(values):
            self._add_array(values, places, sums)

    def _add_array(self, array: pa.Array, places: Hashes, sums: Prints) -> None:
        kind = array.type
        if is_json(kind):
            texts = conform(array, pa.large_binary()).fill_null(b"null").to_pylist()
            self._add(list(map(parsed_json, texts)), places, sums)
        elif isinstance(kind, pa.BaseExtensionType) or pa.types.is_dictionary(kind):
            self._add(conform(array, plain_type(kind)), places, sums)
        elif pa.types.is_struct(kind):
            fields = dict(zip(kind.names, array.flatten(), strict=True))
            if is_image(kind) and self._counts:
                self._add(data := fields.pop("bytes"), places, sums)
                fields["path"] = unless(np.asarray(data.is_valid()), fields["path"])
            elif self.is_strict:
                self._mark("object", np.asarray(array.is_valid()), places, sums)
            for key, child in fields.items():
                self._within(key)._add(child, places, sums)
        elif pa.types.is_map(kind) and is_string(kind.key_type):  # In a line, it is an object.
            entries, bounds = items_of(array)
            keys, values = entries.flatten()
            keys, owners = keys.dictionary_encode(), np.arange(len(array)).repeat(np.diff(bounds))
            for number, some in members(ints(keys.indices)):
                inner = self._within(keys.dictionary[number].as_py())
                inner._add_at(owners[some], values.take(some), places, sums)
            if self.is_strict:
                self._mark("object", np.asarray(array.is_valid()), places, sums)
        elif is_list(kind):
            self._add_lists(*items_of(array), np.asarray(array.is_valid()), places, sums)
        elif self._counts:
            self._add_singles(array, places, sums)

    def _add_lists(
        self, items: Any, bounds: Ints, are_valid: Bools, places: Hashes, sums: Prints
    ) -> None:
        lengths, is_exact = np.diff(bounds), self.is_strict or self.in_list
        if is_exact:
            self._mark("empty", are_valid & (lengths == 0), places, sums)
        is_single = (lengths == 1) & (not is_exact)  # It stands for its one value.
        firsts = np.where(is_single, places, keyed(1 + self.in_list, places))
        if isinstance(items, pa.IntegerArray | pa.FloatingPointArray) and not items.null_count:
            if self._counts:  # Tokens, which need no temporary array.
                add_number_prints(_numbers(items), bounds, self._keys("value"), firsts, sums)
            return
        inner = firsts.repeat(lengths) + ranks_in_runs(lengths).view(np.uint64)
        each = replace(self, in_list=True, depth=self.depth + 1)._prints(items, inner)
        self._mark("gap", ~each.any(axis=0) & ~is_single.repeat(lengths), inner, each)
        sums += [sums_between(lane, bounds) for lane in each]

    def _add_singles(
        self, array: pa.Array, places: Hashes, sums: Prints, sort: str = "value"
    ) -> None:
        kind = array.type
        if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
            # As in a record, a time is its microseconds. What those lose counts beside them.
            ticks = ints(array.view(f"int{kind.bit_width}").fill_null(0))
            array = flat.as_integer(whole := array)
            if getattr(kind, "unit", "") == "ns" or array.null_count > whole.null_count:
                rest = ticks % 1000 if array.null_count == whole.null_count else ticks
                fits = np.asarray(array.is_valid()) & (getattr(kind, "unit", "") != "ns")
                self._add_singles(pa.array(rest, mask=fits | (rest == 0)), places, sums, "ticks")
        elif pa.types.is_decimal(kind) and kind.precision - min(kind.scale, 0) <= _SURE_DIGITS:
            array = flat.as_float(array)
        elif pa.types.is_decimal(kind):
            self._add(list(map(_plain_number, array.to_pylist())), places, sums)
            return
        elif pa.types.is_boolean(kind):
            array, sort = array.cast(pa.int32()), "boolean" if self.is_strict else sort
        before = sums[:, nulls := nulls_in(array)]
        if isinstance(array, pa.IntegerArray | pa.FloatingPointArray):
            add_number_prints(_numbers(array), None, self._keys(sort), places, sums)
        elif is_string(kind) or is_binary(kind):
            add_byte_prints(*unpack(array), self._keys(sort), places, sums)
        else:
            self._add([x if x is None else (x,) for x in array.to_pylist()], places, sums)
        sums[:, nulls] = before

    def _add_parsed(self, values: list[Any], places: Hashes, sums: Prints) -> None:
        if len(kinds := set(map(type, values))) != 1:
            types = list(map(type, values))
            for kind in kinds - {type(None)}:
                rows = [n for n, x in enumerate(types) if x is kind]
                self._add_at(rows, [values[n] for n in rows], places, sums)
        elif kinds == {dict} and self.depth < _DEEPEST:
            if self.is_strict:
                self._mark("object", np.ones(len(values), bool), places, sums)
            for key, (owners, inner) in _by_key(values):
                self._within(key)._add_at(owners, inner, places, sums)
        elif kinds == {list} and self.depth < _DEEPEST:
            items = list(itertools.chain.from_iterable(values))
            bounds = bounds_of(np.fromiter(map(len, values), np.int64, len(values)))
            typed = self._typed(items) if len(set(map(type, items))) == 1 else None
            valid = np.ones(len(values), bool)
            self._add_lists(items if typed is None else typed, bounds, valid, places, sums)
        elif kinds == {type(None)} or not self._counts:
            return
        elif (typed := self._typed(values)) is not None:
            self._add_singles(typed, places, sums)
        elif kinds == {str}:  # Some have half of a surrogate pair.
            texts = [text.encode(errors="surrogatepass") for text in values]
            self._add_singles(pa.array(texts, pa.large_binary()), places, sums)
        elif kinds == {int}:  # Some are beyond int64.
            self._add_singles(
                pa.array([x if 0 <= x < 2**64 else None for x in values], pa.uint64()), places, sums
            )
            self._add([None if 0 <= x < 2**64 else _vast(x) for x in values], places, sums)
        else:
            texts = [json.dumps(x, sort_keys=True, default=str).encode() for x in values]
            self._add_singles(pa.array(texts, pa.large_binary()), places, sums, "other")

    def _typed(self, values: list[Any]) -> pa.Array | None:
        """Single values of one Python type as an array, if one holds them."""
        try:
            array = pa.array(values, _TYPES[type(values[0])])
        except (KeyError, OverflowError, UnicodeError):
            return None
        return from_text(array, self.written[self._name]) if self._name in self.written else array

    def _add_at(
        self, rows: Ints | Sequence[int], values: Any, places: Hashes, sums: Prints
    ) -> None:
        rows = np.asarray(rows)
        for lane, added in zip(sums, self._prints(values, places[rows]), strict=True):
            np.add.at(lane, rows, added)

    def _mark(self, sort: str, where: Bools, places: Hashes, sums: Prints) -> None:
        """Adds that something is there which has no value."""
        if self._counts and where.any():
            self._add_singles(pa.array(np.zeros(len(where), "i4"), mask=~where), places, sums, sort)

    def _within(self, key: str) -> "Walk":
        return Walk(
            self.is_strict, self.only, self.written, (*self.path, key), False, self.depth + 1
        )

    def _keys(self, sort: str) -> tuple[int, int]:
        ends = itertools.accumulate(len(key) + 1 for key in self.path)
        # How the feature itself is nested does not count, since its name leaves that open.
        nesting = [end for end in ends if end > len(self.only)] if self.is_strict else ()
        return _keys_of(sort, self._name, *nesting)


@functools.lru_cache(maxsize=1 << 16)
def _keys_of(*parts: str | int) -> tuple[int, int]:
    text = json.dumps(parts)  # It escapes half of a surrogate pair.
    return derive(0, text), derive(1, text)


def is_image(kind: pa.DataType) -> bool:
    """Whether it is how Hugging Face's `datasets` holds a file."""
    return set(getattr(kind, "names", ())) == {"bytes", "path"} and is_binary(kind["bytes"].type)


def unless(mask: Bools, values: pa.Array) -> pa.Array:
    return values.take(pa.array(np.arange(len(values)), mask=mask))


def _numbers(array: pa.Array) -> np.ndarray:
    return fixed_bytes(array).view(array.type.to_pandas_dtype())


def _by_key(objects: list[dict[str, Any]]) -> Iterable[tuple[str, tuple[list[int], list[Any]]]]:
    """For each key, the objects that have it, and its values."""
    found: Mapping[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for owner, each in enumerate(objects):
        for key, value in each.items():
            owners, values = found[key]
            owners.append(owner)
            values.append(value)
    return found.items()


def _plain_number(number: decimal.Decimal | None) -> Any:
    """The integer or float that is written with these digits, or else their fraction."""
    if number is None or number == int(number):
        return None if number is None else int(number)
    is_float = decimal.Decimal(repr(float(number))) == number and float(number) % 1
    return float(number) if is_float else number.as_integer_ratio()


def _vast(number: int) -> Any:
    """A negative or vast integer as an int64 or a float, if either holds it, or else its digits."""
    if -(2**63) <= number < 0:
        return number
    return (
        float(number) if number.bit_length() < 1024 and float(number) == number else (hex(number),)
    )
