"""Encode `tf.train.Example` records a column at a time.

A protobuf message is a concatenation of fields, so Arrow's element-wise join builds thousands of
messages in one call.
"""

from collections.abc import Mapping

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def strings(data: NDArray[np.uint8], lengths: NDArray[np.int64]) -> pa.Array:
    """Cut `data` into consecutive byte strings of the given lengths."""
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(lengths), buffers)


def bytes_feature(values: pa.Array) -> pa.Array:
    return _field(1, _field(1, values))


def float_feature(values: NDArray[np.float64]) -> pa.Array:
    return _field(2, _field(1, _fixed_width(values.astype("<f4"))))


def int64_feature(values: NDArray[np.int64]) -> pa.Array:
    """Encode values that are not negative."""
    return _field(3, _field(1, _varints(values)))


def examples(features: Mapping[str, pa.Array]) -> pa.Array:
    """Serialize one example a row, with its features in the order given."""
    entries = [
        _field(1, _join(bytes([0x0A, len(name)]) + name.encode(), _field(2, column)))
        for name, column in features.items()
    ]
    return _field(1, _join(*entries))


def checksums(values: pa.Array) -> NDArray[np.uint32]:
    """The CRC32C of each byte string."""
    return np.fromiter(map(google_crc32c.value, values.to_pylist()), np.uint32, len(values))


def masked(crcs: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Checksums as TFRecord stores them."""
    return ((crcs >> 15) | (crcs << 17)) + np.uint32(0xA282EAD8)


def tfrecord(records: pa.Array, crcs: NDArray[np.uint32]) -> pa.Buffer:
    """The bytes of a TFRecord file that holds `records`, whose checksums are `crcs`."""
    lengths = _fixed_width(pc.binary_length(records).to_numpy().astype("<u8"))
    frames = _join(
        lengths, _fixed_width(masked(checksums(lengths))), records, _fixed_width(masked(crcs))
    )
    return frames.buffers()[2][: frames.total_values_length]


def _field(number: int, values: pa.Array) -> pa.Array:
    lengths = pc.binary_length(values).to_numpy().astype(np.int64)
    return _join(bytes([number << 3 | 2]), _varints(lengths), values)


def _varints(values: NDArray[np.int64]) -> pa.Array:
    widest = max(1, -(-int(values.max()).bit_length() // 7))
    shifted = values[:, None] >> (7 * np.arange(widest))
    digits = (shifted & 0x7F | (shifted > 0x7F) << 7).astype(np.uint8)
    used = shifted > 0
    used[:, 0] = True
    return strings(digits[used], used.sum(axis=1))


def _fixed_width(values: NDArray[np.generic]) -> pa.Array:
    return strings(values.view(np.uint8), np.full(len(values), values.itemsize))


def _join(*parts: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")
