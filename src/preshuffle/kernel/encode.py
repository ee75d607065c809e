"""Encodes columns as tf.train.Examples, a feature at a time: encode.c and its Python twin."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle import kernel
from preshuffle.kernel.arrays import Ints, allocate, binary, bounds_of, ints, slices_within, unpack

_LIST_TAGS = {"none": 0, "bytes": 0x0A, "float": 0x12, "int64": 0x1A}
_FIRST, _SECOND = 0x0A, 0x12  # The tags of a message's first two fields.
_TILE_ROWS = 2048  # Each feature visits every row, so the rows should stay in the cache.


class FeatureValues(NamedTuple):
    """One feature of some rows. Row i has the values from `bounds[i]` up to `bounds[i + 1]`."""

    name: str
    kind: str
    values: pa.Array  # Binary, float32 or int64, without nulls. The kind "none" stores none.
    bounds: Ints
    omit_empty: bool = False  # Whether a row without values leaves the feature out.


def encode(features: Sequence[FeatureValues], max_bytes: int) -> Iterator[pa.LargeBinaryArray]:
    """Yields an Example for each row, about `max_bytes` at a time.

    Each Example repeats the names of its features, so they can be far larger than the columns.
    Protobuf's own encoder would not do: it does not promise the same bytes each time.
    """
    count = len(features[0].bounds) - 1
    if kernel.compiled is None:
        weights = sum((len(x.name) + 16 + _value_bytes(x) for x in features), np.zeros(count, int))
        for some in slices_within(weights, max_bytes):
            yield _field(_FIRST, _join(*(_entries(feature, some) for feature in features)))
        return
    put, arguments = kernel.compiled.put_feature, [_arguments(feature) for feature in features]
    sizes = np.zeros(count, np.int64)
    for head, bounds, buffers in arguments:
        put(*head, bounds, *buffers, sizes, bytearray())
    for some in slices_within(sizes, max_bytes):
        digits, places = unpack(_varints(sizes[some]))
        offsets = bounds_of(1 + np.diff(places) + sizes[some])
        out = allocate(int(offsets[-1]))
        out[offsets[:-1]] = _FIRST
        shifts = (offsets + 1 - places)[:-1].repeat(np.diff(places))
        out[np.arange(len(digits)) + shifts] = digits
        cursors = offsets[1:] - sizes[some]
        for at in range(0, len(cursors), _TILE_ROWS):
            tile = cursors[at : at + _TILE_ROWS]
            for head, bounds, buffers in arguments:
                put(*head, bounds[some.start + at :], *buffers, tile, out)
        yield binary(out, offsets)


def _arguments(feature: FeatureValues) -> tuple[tuple[object, ...], Ints, tuple[object, ...]]:
    name = feature.name.encode()
    key = bytes([_FIRST]) + _varint(len(name)) + name
    is_number = feature.kind in ("float", "int64")
    buffers = (np.asarray(feature.values), b"") if is_number else unpack(feature.values)
    return (key, _LIST_TAGS[feature.kind], feature.omit_empty), feature.bounds, buffers


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _varints(numbers: Ints) -> pa.LargeBinaryArray:
    unsigned = numbers.view(np.uint64)
    width = max(-(-int(unsigned.max(initial=0)).bit_length() // 7), 1)
    shifted = unsigned[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    used = shifted > 0
    used[:, 0] = True
    digits = (shifted & 127).astype(np.uint8) | (shifted > 127).view(np.uint8) << 7
    return binary(digits[used].astype(np.uint8), bounds_of(used.sum(axis=1)))


def _value_bytes(feature: FeatureValues) -> Ints:
    if feature.kind == "bytes":
        return np.diff(unpack(feature.values)[1][feature.bounds])
    return 10 * np.diff(feature.bounds)


def _entries(feature: FeatureValues, some: slice) -> pa.Array:
    """The twin of `put_feature`: each row's entry in the map of features."""
    bounds = feature.bounds[some.start : some.stop + 1]
    values, bounds = feature.values[bounds[0] : bounds[-1]], bounds - bounds[0]
    if feature.kind == "float":
        data, offsets = np.asarray(values).view(np.uint8), 4 * np.arange(len(values) + 1)
    elif feature.kind == "int64":
        data, offsets = unpack(_varints(ints(values)))
    else:
        data, offsets = unpack(_field(_FIRST, values.cast(pa.large_binary())))
    body, is_empty = binary(data, offsets[bounds]), np.diff(bounds) == 0
    if feature.kind in ("float", "int64"):
        body = pc.if_else(is_empty, _constant(b""), _field(_FIRST, body))
    if feature.kind == "none":
        body = pa.repeat(_constant(b""), len(body))
    else:
        body = _field(_LIST_TAGS[feature.kind], body)
    key = _field(_FIRST, pa.array([feature.name], pa.large_binary()))[0]
    entries = _field(_FIRST, _join(key, _field(_SECOND, body)))
    return pc.if_else(is_empty, _constant(b""), entries) if feature.omit_empty else entries


def _field(tag: int, contents: pa.Array) -> pa.LargeBinaryArray:
    lengths = _varints(ints(pc.binary_length(contents)))
    return _join(_constant(bytes([tag])), lengths, contents)


def _join(*pieces: pa.Array | pa.Scalar) -> pa.LargeBinaryArray:
    return pc.binary_join_element_wise(*pieces, _constant(b""))


def _constant(data: bytes) -> pa.Scalar:
    return pa.scalar(data, pa.large_binary())
