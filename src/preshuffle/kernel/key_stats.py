"""Statistics of the keys in many lines of JSON: `survey_keys` of json_syntax.c, and its twin."""

import decimal
import functools
import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import Bytes, unpack
from preshuffle.kernel.feature_stats import MAX_FEATURES, TooManyFeatures
from preshuffle.kernel.hash_tables import stretches_of

MOST_PATHS = 10_000  # Within one key of the lines. With more, its objects are maps, not records.
MOST_COLUMNS = 30_000  # Of a schema of lines, in which each takes several kilobytes of memory.
DEEPEST = 60  # Arrow stores no schema of more than 64 levels.

_UNSET = 1 << 62
_EXACT = 1 << 53  # A float holds every integer up to this.
_ROW_WIDTH = 12


class Held:
    """Flags for the types that a key's values have had."""

    BOOLEAN = 1
    INTEGER = 2
    LONG = 4  # An integer that fits int64, but not a float.
    FLOAT = 8
    TEXT = 16
    LIST = 32
    OBJECT = 64
    UNFIT = 128  # What Arrow cannot hold: a larger integer, half a surrogate pair, deep nesting.
    MANY = 256  # Over `MOST_PATHS` keys within it, which have been forgotten.
    UNSIGNED = 512  # An integer that fits only uint64.
    NEGATIVE = 1024  # Beside INTEGER or LONG.


@dataclass(slots=True)
class KeyStats:
    """The values at one place in the lines. json_syntax.c fills in the numbers, in this order."""

    values: int = 0  # Without the nulls.
    held: int = 0
    items: int = 0  # Of all its lists together, with the nulls.
    shortest: int = _UNSET
    longest: int = 0
    nulls: int = 0
    # The keys of its objects in the order of their first use. None stands for its lists' items.
    within: "dict[str | None, KeyStats]" = field(default_factory=dict, kw_only=True)

    def add_lines(self, later: "KeyStats") -> None:
        """Takes over the statistics of the next lines. How they were grouped does not matter."""
        self._add(later)
        _check_count(len(self.within), MOST_COLUMNS)
        total = 0
        for column in self.within.values():
            if column.held & Held.MANY or (paths := column._paths()) > MOST_PATHS:
                column.held, column.within, paths = column.held | Held.MANY, {}, MOST_PATHS + 1
            total += 1 + paths
        _check_count(total, MAX_FEATURES)

    def _add(self, other: "KeyStats") -> None:
        self.values += other.values
        self.nulls += other.nulls
        self.held |= other.held
        self.items += other.items
        self.shortest = min(self.shortest, other.shortest)
        self.longest = max(self.longest, other.longest)
        for key, inner in other.within.items():
            if key in self.within:
                self.within[key]._add(inner)
            else:
                self.within[key] = inner

    def _inner(self, key: str | None) -> "KeyStats":
        if key not in self.within:
            self.within[key] = KeyStats()
        return self.within[key]

    def _paths(self) -> int:
        return sum(1 + inner._paths() for inner in self.within.values())

    def _note_line(self, line: dict[str, Any]) -> int:
        """Gives the number of new paths."""
        _check_count(len(line), MOST_COLUMNS)
        self.values, self.held, new = self.values + 1, Held.OBJECT, 0
        for key, value in line.items():
            new += key not in self.within
            new += min(self._inner(key)._note(value, 1), MOST_PATHS + 1)
            _check_count(new, MAX_FEATURES)
        return new

    def _note(self, value: Any, depth: int) -> int:
        """Gives the number of new paths within. It stops at so many that all will be forgotten."""
        if value is None:
            self.nulls += 1
            return 0
        self.values += 1
        members: Iterable[tuple[str | None, Any]] = ()
        if depth > DEEPEST:
            self.held |= Held.UNFIT
        elif isinstance(value, dict):
            self.held |= Held.OBJECT
            members = value.items()
        elif isinstance(value, list):
            self._add(KeyStats(0, Held.LIST, len(value), len(value), len(value)))
            if set(map(type, value)) == {int} and max(map(abs, value)) <= _EXACT:
                self._inner(None).values += len(value) - 1  # The least stands for all.
                value = [min(value)]
            members = zip(itertools.repeat(None), value)
        else:
            self.held |= held_by(value)
        new = 0
        for key, member in members:
            new += key not in self.within
            if (new := new + self._inner(key)._note(member, depth + 1)) > MOST_PATHS:
                break
        return new


def _check_count(paths: int, limit: int) -> None:
    if paths > limit:
        raise TooManyFeatures(f"The lines have over {limit:,} different keys.")


def key_stats_of(lines: pa.Array) -> KeyStats:
    """The statistics of lines that are known to be JSON objects."""
    fill = functools.partial(kernel.compiled.survey_keys, MOST_PATHS) if kernel.compiled else None
    total = KeyStats()
    for _, some, rows, _ in stretches_of(lines, fill, _ROW_WIDTH):
        if not len(some):
            continue
        if rows is None or (stats := _from_table(rows, unpack(some)[0], len(some))) is None:
            stats, paths = KeyStats(), 0
            for line in some.to_pylist():
                if (paths := paths + stats._note_line(decode_line(line))) > MOST_PATHS:
                    total.add_lines(stats)
                    stats, paths = KeyStats(), 0
        total.add_lines(stats)
    return total


def decode_line(line: bytes) -> Any:
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:  # Python's json module writes NaN, which msgspec refuses.
        return json.loads(line, strict=False, parse_int=_integer)


def _integer(digits: str) -> int:
    """`int` itself refuses thousands of digits."""
    return int(decimal.Decimal(digits))


def _from_table(rows: dict[int, list[int]], data: Bytes, lines: int) -> KeyStats | None:
    """None if the lines spell one key in two ways, which the C code takes for two keys."""
    by_row = {0: KeyStats(lines, Held.OBJECT)}
    in_order = sorted(rows.items(), key=lambda pair: pair[1][0])
    for number, (at, length, parent, _, _, _, *counts) in in_order:
        key = None if length < 0 else decode_line(b'"%b"' % data[at : at + length].tobytes())
        if key in by_row[parent].within:
            return None
        by_row[number] = by_row[parent].within[key] = KeyStats(*counts)
    return by_row[0]


def held_by(value: str | float) -> int:
    if isinstance(value, str):
        return Held.TEXT if is_unicode(value) else Held.TEXT | Held.UNFIT
    if isinstance(value, bool):
        return Held.BOOLEAN
    if isinstance(value, float):
        return Held.FLOAT
    if -(1 << 63) <= value < 1 << 63:
        sign = Held.NEGATIVE if value < 0 else 0
        return (Held.INTEGER if abs(value) <= _EXACT else Held.LONG) | sign
    return Held.UNSIGNED if 0 < value < 1 << 64 else Held.UNFIT


def is_unicode(text: str) -> bool:
    """An escape in JSON can stand for half of a surrogate pair, which UTF-8 cannot hold."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
