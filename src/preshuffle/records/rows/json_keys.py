"""Decides which values of JSON rows stay JSON, because columns would not hold them as written.

What is noted only grows, so the decision is the same however the rows were cut up.
"""

import functools
import itertools
import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pyarrow as pa

from preshuffle.errors import DataError, digits_cure, types_flag
from preshuffle.kernel.key_stats import MOST_PATHS, Held
from preshuffle.records.rows.types import JSON, caseless, is_list, with_children

KeyPath: TypeAlias = tuple[str | None, ...]
"""The keys that lead from a row to some values. None stands for the items of a list."""

_NESTED = Held.OBJECT | Held.LIST
_SINGLE_TYPES = (  # Each with all that it can hold.
    (pa.null(), 0),
    (pa.bool_(), Held.BOOLEAN),
    (pa.string(), Held.TEXT),
    (pa.int64(), Held.INTEGER | Held.LONG | Held.NEGATIVE),
    (pa.uint64(), Held.INTEGER | Held.LONG | Held.UNSIGNED),
    (pa.float64(), Held.INTEGER | Held.FLOAT | Held.NEGATIVE),
)


def single_type(held: int) -> pa.DataType | None:
    """The type that holds single values of all these kinds without changing one."""
    return next((kind for kind, holds in _SINGLE_TYPES if not held & ~holds), None)


def name_of(path: KeyPath) -> str:
    return "/".join(key for key in path if key is not None)


@dataclass
class KeyNotes:
    """What the rows so far have held at each path. Nothing is noted within what stays JSON."""

    named: Collection[str] = ()  # The keys that options need as columns, in `caseless` form.
    held: dict[KeyPath, int] = field(default_factory=dict)
    keys: dict[KeyPath, set[str]] = field(default_factory=dict)  # Of any object at a path.
    shared: dict[KeyPath, set[str]] = field(default_factory=dict)  # Of every one.
    json_paths: set[KeyPath] = field(default_factory=set)
    # Objects that were too wide to look into, with the error if they do not come to stay JSON.
    too_wide: dict[KeyPath, str] = field(default_factory=dict)

    def stays_json(self, path: KeyPath) -> bool:
        """Whether these values do, or those that they lie in."""
        outer_paths = (path[:length] for length in range(1, len(path) + 1))
        return bool(self.json_paths) and not self.json_paths.isdisjoint(outer_paths)

    def note_values(self, path: KeyPath, held: int) -> None:
        if not held & ~self.held.get(path, 0):
            return
        self.held[path] = held = held | self.held.get(path, 0)
        key = _without_items(path)
        if self._is_named(key):
            return
        if len(key) == 1:
            # Texts among the numbers of a column are more often a mistake, so they are refused.
            if self._has_objects_and_more(key):
                self.json_paths.add(key)
        elif held not in (Held.OBJECT, Held.LIST) and single_type(held) is None:
            self.json_paths.add(key if self._is_named(key[:-1]) else key[:-1])

    def note_objects(self, path: KeyPath, objects: list[Any], keys: Collection[str]) -> None:
        """`keys` are those that any of the objects has."""
        shared = {key for key in self.shared.get(path, keys) if key in keys}
        if sum(map(len, objects)) < len(objects) * len(keys):
            shared = {
                x for x in shared if all(map(operator.contains, objects, itertools.repeat(x)))
            }
        self._note_keys(path, keys, shared)

    def add(self, other: "KeyNotes") -> None:
        self.too_wide = other.too_wide | self.too_wide
        for path, held in other.held.items():
            self.note_values(path, held)
        for path, keys in other.keys.items():
            self._note_keys(path, keys, other.shared[path])

    def check_columns(self) -> None:
        """Refuses what a single block would have refused, had it held those values together."""
        for path in itertools.filterfalse(self.stays_json, sorted(self.too_wide, key=name_of)):
            raise DataError(self.too_wide[path])
        for path in sorted(path for path in self.held if len(path) == 1):
            name, levels = name_of(path), self._levels(path)
            singles = _union(levels) & ~_NESTED
            if singles & Held.UNSIGNED and singles & Held.NEGATIVE:
                raise DataError(
                    f"The column {name!r} has negative integers, and others beyond 63 bits.\n"
                    + digits_cure(name)
                )
            is_unfit = single_type(singles) is None or _union(levels[1:]) & Held.LIST
            if singles and is_unfit and self._has_objects_and_more(path):
                raise DataError(
                    f"The column {name!r} has objects, and values of several other types.\n"
                    f"{types_flag('json', name)} keeps them all as they are."
                )

    @property
    def unsigned(self) -> set[str]:
        return {name_of(path) for path, held in self.held.items() if held & Held.UNSIGNED}

    def _note_keys(self, path: KeyPath, keys: Collection[str], shared: set[str]) -> None:
        self.keys.setdefault(path, set()).update(keys)
        self.shared[path] = shared = shared & self.shared.get(path, shared)
        if (not shared or len(self.keys[path]) > MOST_PATHS) and not self._is_named(path):
            self.json_paths.add(path)

    def _is_named(self, path: KeyPath) -> bool:
        return bool(self.named) and caseless(name_of(path)) in self.named

    def _has_objects_and_more(self, column: KeyPath) -> bool:
        levels = self._levels(column)
        has_singles = _union(levels) & ~_NESTED
        return any(held & Held.OBJECT and (has_singles or held & Held.LIST) for held in levels)

    def _levels(self, path: KeyPath) -> list[int]:
        """What these values have held, what their items have, and so on."""
        return [self.held[path], *self._levels((*path, None))] if path in self.held else []


def _union(levels: Iterable[int]) -> int:
    return functools.reduce(operator.or_, levels, 0)


def _without_items(path: KeyPath) -> KeyPath:
    return _without_items(path[:-1]) if path[-1] is None else path


def with_types(
    kind: pa.DataType, json_paths: Collection[KeyPath], unsigned: Collection[str], at: KeyPath = ()
) -> pa.DataType:
    """The type of some rows, with the types that only all the rows could tell."""
    if at in json_paths:
        return JSON
    if pa.types.is_struct(kind):
        return pa.struct(
            x.with_type(with_types(x.type, json_paths, unsigned, (*at, x.name))) for x in kind
        )
    if is_list(kind):
        return with_children(kind, lambda x: with_types(x, json_paths, unsigned, (*at, None)))
    return pa.uint64() if kind == pa.int64() and name_of(at) in unsigned else kind
