"""A hash of each example's own values, for `--split-by @content`.

It is the same for a record, a row and a line. It also stays the same when added data changes a
column's type or brings a new column: a missing value adds nothing to it, and 7, 7.0 and "7" are
equal. For that, every number counts only as a float32, which is all that a record may keep of it.
Stored splits depend on this hash, so it must never change.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Hashes, Ints, ints, ranks_in_groups, sums_by, unpack
from preshuffle.kernel.decode import columns_of
from preshuffle.kernel.feature_stats import stats_of
from preshuffle.kernel.hashing import add_byte_hashes, derive, keyed
from preshuffle.kernel.key_stats import decode_line
from preshuffle.options import ELEMENT
from preshuffle.records.labels import TEXT
from preshuffle.records.rows import flat
from preshuffle.records.rows.from_json import decode_lines
from preshuffle.records.rows.hugging_face import FILE
from preshuffle.records.rows.types import conform, is_binary, is_json, is_list, is_string, items_of
from preshuffle.records.schema import Schema

_KINDS = {"bytes": (1, pa.large_binary()), "float": (2, pa.float32()), "int64": (3, pa.int64())}
_SPELLINGS = (
    (r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?|inf|infinity)$", pa.float64()),
    (r"^(true|false)$", pa.bool_()),
)
_MISSING = r"^(|#?n/?a|<na>|-?nan|null|none|\\n|\?|-)$"  # As a column of numbers takes them.
_Found = Mapping[str, tuple[list[Any], list[int]]]  # By name: values, and the example of each.

_Features: TypeAlias = list[tuple[str, pa.Array, Ints]]  # A name, its values, and their counts.


class _Leaves(NamedTuple):
    """The values that lie under one name, such as `a/b`, and the example that holds each."""

    name: str
    values: pa.Array
    owners: Ints


def content_hashes(
    examples: pa.Array, schema: Schema, *, are_lines: bool, json_names: Container[str] = ()
) -> Hashes:
    """`json_names` are the features of records that were made of values of the JSON type."""
    if pa.types.is_struct(examples.type):
        found = _in_rows("", examples, np.arange(len(examples)))
    else:
        found = _in_lines(examples) if are_lines else _in_records(examples)
    # Copies of an image differ only in their paths.
    media = [name for name, info in schema.items() if info.is_media]
    passed_over = (ELEMENT, "path") if media and "path" not in media else (ELEMENT,)
    sums = np.zeros(len(examples), np.uint64)
    for name, values, owners in _with_json_parsed(found, json_names):
        if name not in passed_over:
            hashes = _hashes(values, schema[name].names if name in schema else ())
            hashes, owners = hashes[hashes > 0], owners[hashes > 0]
            places = keyed(derive(name), ranks_in_groups(owners, len(sums)))
            sums += sums_by(owners, keyed(places, hashes), len(sums))
    return sums


def _with_json_parsed(found: Iterable[_Leaves], json_names: Container[str]) -> Iterator[_Leaves]:
    """JSON counts by its values, because added data may turn a column of objects into JSON."""
    for leaves in found:
        name, values, owners = leaves
        if not (is_json(values.type) or name in json_names):
            yield leaves
            continue
        texts = conform(values, pa.large_binary()).fill_null(b"null").to_pylist()
        yield from _in_values(name, map(parsed_json, texts), owners.tolist())


def parsed_json(text: bytes) -> Any:
    try:
        return decode_line(text)
    except (ValueError, RecursionError):  # An Example takes any text.
        return text.decode(errors="replace")


def _in_rows(name: str, array: pa.Array, owners: Ints) -> Iterator[_Leaves]:
    if array.type == FILE:
        yield _Leaves(name, array.flatten()[0], owners)
    elif pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _in_rows(f"{name}/{field.name}".removeprefix("/"), child, owners)
    elif is_list(array.type):
        items, bounds = items_of(array)
        yield from _in_rows(name, items, owners.repeat(np.diff(bounds)))
    elif array.null_count < len(array):
        yield _Leaves(name, array, owners)


def _in_records(records: pa.Array) -> Iterator[_Leaves]:
    for part, features in features_in(records):
        owners = np.arange(part.start, part.stop)
        if features is None:
            yield _Leaves("", frames.payloads(records[part]), owners)
        for name, values, counts in features or ():
            yield _Leaves(name, values, owners.repeat(counts))


def features_in(records: pa.Array, first: int = 0) -> Iterator[tuple[slice, _Features | None]]:
    """Runs of records in which each feature has one kind. Those that are no Example have None."""
    stats, part = stats_of(records), slice(first, first + len(records))
    kinds = {name: found.kinds for name, found in stats.by_feature.items() if found.kinds}
    if stats.foreign == len(records):
        yield part, None
    elif stats.foreign or any(len(found) > 1 for found in kinds.values()):
        half = len(records) // 2
        yield from features_in(records[:half], first)
        yield from features_in(records[half:], first + half)
    else:
        columns, features = columns_of(frames.payloads(records).to_pylist(), list(kinds)), []
        for number, (name, (kind,)) in enumerate(kinds.items()):
            code, type_ = _KINDS[kind]
            values = pa.array(columns.values(number, code), type_)
            features.append((name, values, columns.counts[number]))
        yield part, features


def _in_lines(lines: pa.Array) -> Iterator[_Leaves]:
    return _in_values("", decode_lines(lines.to_pylist()), range(len(lines)))


def _in_values(outer: str, parsed: Iterable[Any], rows: Iterable[int]) -> Iterator[_Leaves]:
    """Each value is hashed by the text that stands for it, since a key may have several types."""
    found: _Found = defaultdict(lambda: ([], []))
    for value, owner in zip(parsed, rows, strict=True):
        _walk(outer, value, owner, found)
    for name, (values, owners) in found.items():
        texts = [
            (x if isinstance(x, str) else str(x + 0)).encode(errors="surrogatepass") for x in values
        ]
        yield _Leaves(name, pa.array(texts, pa.large_binary()), np.array(owners))


def _walk(name: str, value: Any, owner: int, found: _Found) -> None:
    if isinstance(value, dict):
        for key, inner in value.items():
            _walk(f"{name}/{key}".removeprefix("/"), inner, owner, found)
    elif isinstance(value, list):
        for inner in value:
            _walk(name, inner, owner, found)
    elif value is not None:
        found[name][0].append(value)
        found[name][1].append(owner)


def _hashes(values: pa.Array, names: Sequence[str]) -> Hashes:
    """A hash of each value, or 0 if it is missing. A label is hashed by its name."""
    if names and pa.types.is_integer(values.type):
        known = pc.index_in(values.cast(pa.int64()), pa.array(np.arange(len(names))))
        values = pc.coalesce(pa.array(names).take(known), values.cast(pa.string()))
    if is_string(values.type) or is_binary(values.type):
        return _of_texts(values.cast(pa.large_binary()).fill_null(b""))
    return _of_numbers(values)


def _of_texts(texts: pa.Array) -> Hashes:
    data, offsets = unpack(texts)
    add_byte_hashes(data, offsets, 0, hashes := np.zeros(len(texts), np.uint64))
    short = np.flatnonzero(np.diff(offsets) <= 32)
    words = texts.take(short)
    for pattern, kind in _SPELLINGS:
        matches = np.asarray(pc.match_substring_regex(words, pattern, ignore_case=True))
        hashes[short[matches]] = _of_numbers(words.filter(matches).cast(TEXT).cast(kind))
    hashes[short[np.asarray(pc.match_substring_regex(words, _MISSING, ignore_case=True))]] = 0
    return hashes


def _of_numbers(values: pa.Array) -> Hashes:
    floats = np.asarray(flat.as_float(values).cast(pa.float32(), safe=False))
    bits = (floats + np.float32(0)).view(np.uint32)  # The sum turns -0 into 0.
    return np.asarray(keyed(1, ints(bits)) * ~np.isnan(floats))
