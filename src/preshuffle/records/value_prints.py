"""Walks nested values, of Arrow or of parsed JSON, and sums the prints of all that they hold.

Each single value enters with its *path*, the keys that lead to it, and with its *place*, a number
that stands for its indices in the lists on the way. A missing value has the print 0.
"""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel import arrays
from preshuffle.kernel.arrays import Bools, Hashes, Ints, ints
from preshuffle.kernel.hashing import Prints, add_byte_prints, add_number_prints, derive, keyed
from preshuffle.options import ELEMENT
from preshuffle.records.content import parsed_json
from preshuffle.records.rows import digests, flat
from preshuffle.records.rows.hugging_face import is_file
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.rows.types import is_binary, is_json, is_list, is_string, items_of

Values: TypeAlias = pa.Array | list[Any]

_DEEPEST = 100  # Deeper JSON counts as its text, or else Python would run out of stack.
_SURE_DIGITS = 15  # A float64 tells apart all decimals of this many digits.
_TILE = 1 << 17  # The items of lists that are walked at once, since each takes temporary room.
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.large_string()}
_NUMBERS = pa.IntegerArray, pa.FloatingPointArray, pa.BooleanArray
# A path does not count beside an image or a recording, which may be renamed.
_STARTS = {
    "image": r"(?s)^(\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\x00\x00)",
    "audio": r"(?s)^(RIFF....WAVE|fLaC|OggS|ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])",
}


class Walk(NamedTuple):
    """The rules by which values count, and how far into the examples the walk has come."""

    is_strict: bool = False  # Whether to keep apart even what a record cannot.
    only: str = ""  # The feature that counts, with all that is within it.
    path: tuple[str, ...] = ()
    in_list: bool = False  # Whether the values are themselves the items of lists.
    depth: int = 0

    def prints(self, values: Values, places: Hashes) -> Prints:
        self._add(values, places, sums := np.zeros((2, len(values)), np.uint64))
        return sums

    @property
    def _name(self) -> str:
        return "/".join(self.path)

    @property
    def _counts(self) -> bool:
        return bool(self.path) and (not self.only or lies_within(self._name, self.only))

    def _within(self, key: str) -> "Walk":
        return self._replace(path=(*self.path, key), in_list=False, depth=self.depth + 1)

    def _add(self, values: Values, places: Hashes, sums: Prints) -> None:
        if self.path == (ELEMENT,):  # Equal elements may differ in these bytes.
            return
        if self.path and not (self._counts or lies_within(self.only, self._name)):
            return
        if isinstance(values, list):
            self._add_parsed(values, places, sums)
        elif values.null_count < len(values):
            self._add_array(values, places, sums)

    def _add_at(
        self, rows: Sequence[int] | Ints, values: Values, places: Hashes, sums: Prints
    ) -> None:
        for lane, added in zip(sums, self.prints(values, places[rows := ints(rows)]), strict=True):
            np.add.at(lane, rows, added)

    def _add_array(self, array: pa.Array, places: Hashes, sums: Prints) -> None:
        kind = array.type
        if is_json(kind):
            texts = flat.as_bytes(array.storage).fill_null(b"null").to_pylist()
            self._add(list(map(parsed_json, texts)), places, sums)
        elif pa.types.is_struct(kind):
            fields = list(zip(kind.names, array.flatten(), strict=True))
            if is_file(kind) and self._counts:
                self._add(data := pc.struct_field(array, "bytes"), places, sums)
                fields = [("path", _unless(data.is_valid(), pc.struct_field(array, "path")))]
            elif self.is_strict:
                self._mark("object", array.is_valid(), places, sums)
            for key, child in fields:
                for media in () if self.path or self.only else _STARTS:
                    if key in ("path", f"{media}/path"):
                        child = _unless(_have_media(dict(fields), media, len(array)), child)
                self._within(key)._add(child, places, sums)
        elif pa.types.is_map(kind) and is_string(kind.key_type):  # In a line, it is an object.
            entries, bounds = items_of(array)
            keys, values = entries.flatten()
            keys, owners = keys.dictionary_encode(), np.arange(len(array)).repeat(np.diff(bounds))
            for number, some in arrays.members(ints(keys.indices)):
                inner = self._within(keys.dictionary[number].as_py())
                inner._add_at(owners[some], values.take(some), places, sums)
            if self.is_strict:
                self._mark("object", array.is_valid(), places, sums)
        elif is_list(kind):
            self._add_lists(*items_of(array), np.asarray(array.is_valid()), places, sums)
        elif self._counts:
            self._add_singles(array, places, sums)

    def _add_lists(
        self, items: Values, bounds: Ints, are_valid: Bools, places: Hashes, sums: Prints
    ) -> None:
        lengths, is_exact = np.diff(bounds), self.is_strict or self.in_list
        self._mark("empty", are_valid & (lengths == 0) & is_exact, places, sums)
        is_single = (lengths == 1) & (not is_exact)  # It stands for its one value.
        firsts = np.where(is_single, places, keyed(1 + self.in_list, places))
        inner = self._replace(in_list=True, depth=self.depth + 1)
        for some in arrays.slices_within(lengths, _TILE):
            tile, counts = items[bounds[some.start] : bounds[some.stop]], lengths[some]
            cuts, added = arrays.bounds_of(counts), np.zeros((2, len(counts)), np.uint64)
            if isinstance(tile, _NUMBERS) and not tile.null_count and self._counts:
                self._add_numbers(tile, cuts, firsts[some], added)  # The same sums, but quicker.
            else:
                own = firsts[some].repeat(counts) + arrays.ranks_in_runs(counts).view(np.uint64)
                each = inner.prints(tile, own)
                self._mark("gap", ~each.any(axis=0) & ~is_single[some].repeat(counts), own, each)
                added[:] = [arrays.sums_between(lane, cuts) for lane in each]
            sums[:, some] += added

    def _add_singles(
        self, array: pa.Array, places: Hashes, sums: Prints, sort: str = "value"
    ) -> None:
        kind = array.type
        if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
            # As in a record, a time is its microseconds. What those lose counts beside them.
            ticks = ints(array.view(f"int{kind.bit_width}").fill_null(0))
            array = flat.as_integer(array)
            lost = ticks % 1000 if getattr(kind, "unit", "") == "ns" else ticks * array.is_null()
            self._add_singles(pa.array(lost, mask=lost == 0), places, sums, "ticks")
        elif pa.types.is_decimal(kind):
            is_long = ints(pc.binary_length(flat.as_bytes(array)).fill_null(0)) > _SURE_DIGITS
            long = list(map(_exactly, array.filter(is_long).to_pylist()))
            self._add_at(np.flatnonzero(is_long), long, places, sums)
            array = flat.as_float(_unless(is_long, array))
        before = sums[:, nulls := digests.nulls_in(array)]
        if isinstance(array, _NUMBERS):
            self._add_numbers(array, None, places, sums, sort)
        elif is_string(kind) or is_binary(kind):
            add_byte_prints(*arrays.unpack(array), self._keys(sort), places, sums)
        else:
            self._add([(x,) for x in array.to_pylist()], places, sums)
        sums[:, nulls] = before

    def _add_numbers(
        self,
        array: pa.Array,
        bounds: Ints | None,
        places: Hashes,
        sums: Prints,
        sort: str = "value",
    ) -> None:
        numbers = np.asarray(digests.bits_of(array)).view(np.asarray(array[:0]).dtype)
        keys = self._keys("boolean" if self.is_strict and numbers.dtype == bool else sort)
        add_number_prints(numbers, bounds, keys, places, sums)

    def _add_parsed(self, values: list[Any], places: Hashes, sums: Prints) -> None:
        kinds = set(map(type, values))
        if len(kinds) != 1 or type(None) in kinds:
            for kind in kinds - {type(None)}:
                rows = [n for n, x in enumerate(values) if type(x) is kind]
                self._add_at(rows, [values[n] for n in rows], places, sums)
        elif kinds == {dict} and self.depth < _DEEPEST:
            self._add_objects(values, places, sums)
        elif kinds == {list} and self.depth < _DEEPEST:
            bounds = arrays.bounds_of(np.fromiter(map(len, values), np.int64, len(values)))
            items = list(itertools.chain.from_iterable(values))
            self._add_lists(items, bounds, np.ones(len(values), bool), places, sums)
        elif self._counts and kinds <= _TYPES.keys():
            self._add_plain(values, places, sums)
        elif self._counts:
            texts = [json.dumps(x, sort_keys=True, default=str) for x in values]
            self._add_singles(pa.array(texts, _TYPES[str]), places, sums, "other")

    def _add_objects(self, objects: list[dict[str, Any]], places: Hashes, sums: Prints) -> None:
        self._mark("object", np.full(len(objects), self.is_strict), places, sums)
        counts = Counter(itertools.chain.from_iterable(objects))
        for key in (common := {key for key, count in counts.items() if count == len(objects)}):
            self._within(key)._add([each[key] for each in objects], places, sums)
        having: dict[str, list[int]] = {key: [] for key in counts.keys() - common}
        for row, each in enumerate(objects if having else ()):
            for key in each.keys() - common:
                having[key].append(row)
        for key, rows in having.items():
            self._within(key)._add_at(rows, [objects[n][key] for n in rows], places, sums)

    def _add_plain(self, values: list[Any], places: Hashes, sums: Prints) -> None:
        """Adds single values of one Python type."""
        try:
            array = pa.array(values, _TYPES[type(values[0])])
        except UnicodeError:
            array = pa.array([x.encode(errors="surrogatepass") for x in values], pa.large_binary())
        except OverflowError:
            array = pa.array([x if 0 <= x < 2**64 else None for x in values], pa.uint64())
            self._add([None if 0 <= x < 2**64 else _exactly(x) for x in values], places, sums)
        self._add_singles(array, places, sums)

    def _mark(self, sort: str, where: Bools, places: Hashes, sums: Prints) -> None:
        """Adds that something is there which has no value."""
        if self._counts and (where := np.asarray(where)).any():
            self._add_singles(pa.array(np.zeros(len(where), "i4"), mask=~where), places, sums, sort)

    def _keys(self, sort: str) -> tuple[int, int]:
        ends = itertools.accumulate(len(key) + 1 for key in self.path)
        # How the feature itself is nested does not count, since its name leaves that open.
        nesting = [end for end in ends if end > len(self.only)] if self.is_strict else ()
        return _keys_of(sort, self._name, *nesting)


@functools.lru_cache(maxsize=1 << 16)
def _keys_of(*parts: str | int) -> tuple[int, int]:
    text = json.dumps(parts)  # It escapes half of a surrogate pair.
    return derive(0, text), derive(1, text)


def _exactly(number: Decimal | int) -> int | float | tuple[str, ...]:
    """The integer of 64 bits or the float that stands for a number, or else its fraction."""
    if (is_whole := number == int(number)) and -(2**63) <= number < 2**64:
        return int(number)
    near = float(Decimal(number))
    is_float = near == number if is_whole else Decimal(repr(near)) == number
    return near if is_float else tuple(map(hex, number.as_integer_ratio()))


def _have_media(columns: Mapping[str, pa.Array], name: str, length: int) -> Bools:
    """Their own bytes tell, since what a schema knows of them changes while the input is read."""
    column = columns.get(name, columns.get(f"{name}/bytes", pa.nulls(length)))
    data, bounds = items_of(column) if is_list(column.type) else (column, np.arange(length + 1))
    data = pc.struct_field(data, "bytes") if is_file(data.type) else data
    if not is_binary(data.type):
        return np.zeros(length, bool)
    matches = pc.match_substring_regex(pc.binary_slice(data, 0, 12), _STARTS[name])
    return arrays.sums_between(ints(matches.fill_null(False)), bounds) > 0


def media_kinds(files: pa.StructArray) -> set[str]:
    """Which of "image" and "audio" a `FILE` column has."""
    return {kind for kind in _STARTS if _have_media({kind: files}, kind, len(files)).any()}


def _unless(mask: Bools, values: pa.Array) -> pa.Array:
    return values.take(pa.array(np.arange(len(values)), mask=np.asarray(mask)))
