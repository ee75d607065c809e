"""The columns and features of copied lines, from the statistics of all their keys."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from preshuffle.kernel.key_stats import Held, KeyStats, is_unicode
from preshuffle.records.rows.from_json import JSON_TEXT
from preshuffle.records.rows.json_keys import single_type
from preshuffle.records.rows.to_json import is_quoted
from preshuffle.records.rows.to_python import key_of
from preshuffle.records.rows.types import column_types
from preshuffle.records.schema import FeatureInfo, Schema

_KINDS = {pa.bool_(): "int64", pa.int64(): "int64", pa.float64(): "float", pa.string(): "bytes"}
# Objects with more keys than this, of which each has under a tenth, are maps and not records.
_WIDE, _SPARSE = 1000, 10


class LineSchema(NamedTuple):
    columns: pa.Schema
    features: Schema


def line_schema(lines: KeyStats, known: pa.StructType) -> LineSchema | None:
    """None if a key cannot be a name. `known` tells which texts are times or decimals."""
    columns = dict(_members(lines, None))
    if not all(map(is_unicode, columns)):
        return None
    quoted = {name: kind for name, kind in dict(column_types(known)).items() if is_quoted(kind)}
    types, features = {}, dict[str, FeatureInfo]()
    for name, stats in columns.items():
        # The key "a/b", and the key "b" within "a", cannot both be the feature a/b.
        is_ambiguous = any(key_of(path, columns) != name for path in _paths_within(name, stats))
        types[name] = JSON_TEXT if is_ambiguous else _type_of(name, stats, quoted)
        features |= dict(_features_of(name, stats, types[name], lines.values))
    return LineSchema(pa.schema(types), dict(sorted(features.items())))


def _members(stats: KeyStats, name: str | None) -> Iterator[tuple[str, KeyStats]]:
    for key, inner in stats.within.items():
        if key is not None:
            yield key if name is None else f"{name}/{key}", inner


def _items(lists: KeyStats) -> KeyStats:
    return lists.within.get(None, KeyStats())


def _paths_within(name: str, stats: KeyStats) -> Iterator[str]:
    if _stays_json(stats):
        return
    if stats.held == Held.LIST:
        yield from _paths_within(name, _items(stats))
    for path, inner in _members(stats, name):
        yield path
        yield from _paths_within(path, inner)


def _stays_json(stats: KeyStats) -> bool:
    if stats.held == Held.LIST:
        return _stays_json(_items(stats))
    if stats.held != Held.OBJECT:
        return single_type(stats.held) is None
    if not any(inner.values + inner.nulls == stats.values for inner in stats.within.values()):
        return True  # They share no key.
    keys, values = len(stats.within), sum(inner.values for inner in stats.within.values())
    is_map = keys > _WIDE and _SPARSE * values < keys * stats.values
    return is_map or not _can_be_named(stats)


def _can_be_named(objects: KeyStats) -> bool:
    """Whether each key gives a name that stands for nothing else."""
    keys = {key: inner for key, inner in objects.within.items() if key is not None}
    nesting = {key for key, inner in keys.items() if single_type(inner.held) is None}
    outer = (key_of(key.rpartition("/")[0], nesting) for key in keys if "/" in key)
    return all(map(is_unicode, keys)) and all(key is None for key in outer)


def _type_of(name: str, stats: KeyStats, quoted: dict[str, pa.DataType]) -> pa.DataType:
    if _stays_json(stats):
        return JSON_TEXT
    if stats.held == Held.LIST:
        return pa.list_(_type_of(name, _items(stats), quoted))
    if stats.held == Held.OBJECT:
        members = stats.within.items()
        return pa.struct({key: _type_of(f"{name}/{key}", x, quoted) for key, x in members})
    return quoted[name] if name in quoted and stats.held == Held.TEXT else single_type(stats.held)


def _features_of(
    name: str, stats: KeyStats, kind: pa.DataType, lines: int, lists: KeyStats | None = None
) -> Iterator[tuple[str, FeatureInfo]]:
    """As `flat.flatten` names them. `lists` are those that these values lie in."""
    is_list = pa.types.is_list(kind)
    if kind in (JSON_TEXT, pa.uint64()) or (is_list and lists):
        yield name, FeatureInfo("mixed", 0, 0)
    elif is_list:
        yield from _features_of(name, _items(stats), kind.value_type, lines, stats)
    elif kind.num_fields:
        for field, (path, inner) in zip(kind, _members(stats, name), strict=True):
            yield from _features_of(path, inner, field.type, lines, lists)
    elif not stats.held:
        yield name, FeatureInfo("none", 0, 0)
    elif lists and stats.values < lists.items:  # An Example's list has no gaps.
        yield name, FeatureInfo("mixed", 0, 0)
    else:
        fewest, most = (lists.shortest, lists.longest) if lists else (1, 1)
        fewest = fewest if (lists or stats).values == lines else 0
        role = "text" if stats.held == Held.TEXT else ""
        yield name, FeatureInfo(_KINDS[single_type(stats.held)], fewest, most, role=role)
