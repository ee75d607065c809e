"""Wraps any element in a row, which has its encoded bytes and the features that options name."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from preshuffle.inputs.elements.plain_values import features_in, field_of, fields_of
from preshuffle.kernel.image_header import JPEG, PNG
from preshuffle.options import CONTENT, ELEMENT, ReadOptions

CLASS, KEY = "@class", "@key"

_SOURCE_BYTES = 4


@dataclass(frozen=True)
class Wrapper:
    source: int
    encode: Callable[[Any], bytes]
    class_by: Callable[[Any], Any] | None
    order_by: Callable[[Any], Any] | None
    options: ReadOptions

    def row_of(self, element: Any) -> dict[str, Any]:
        encoded, splits = self.encode(element), self.options.splits
        digest = hashlib.sha256(_canonical(element) or encoded).digest()[:16]
        if splits.split_by == (CONTENT,):
            row = dict(features_in(element) or {CONTENT: digest})
        elif splits.split or splits.split_from:  # Equal pictures stay in one split.
            row = {name: x for name, x in features_in(element).items() if _is_picture(x)}
        else:
            row = {}
        for name in self._features:
            if name.partition("/")[0] not in row:
                row[name] = field_of(element, name)
        row[ELEMENT] = self.source.to_bytes(_SOURCE_BYTES) + encoded
        row[CLASS] = self.class_by(element) if self.class_by else None
        row[KEY] = (self.order_by(element), digest) if self.order_by else digest
        return row

    @cached_property
    def _features(self) -> list[str]:
        sequences = self.options.sequences
        named = [*self.options.key_columns(), *(sequences.unique_by or ()), sequences.length_by]
        return list(filter(None, named))


def unwrapped(rows: pa.StructArray, decoders: Sequence[Callable[[bytes], Any]]) -> list[Any]:
    """The elements in these rows. There is a decoder for each source."""
    return [
        decoders[int.from_bytes(data[:_SOURCE_BYTES])](data[_SOURCE_BYTES:])
        for data in rows.field(ELEMENT).to_pylist()
    ]


def _is_picture(value: Any) -> bool:
    content = value.get("bytes") if isinstance(value, Mapping) else value
    return isinstance(content, bytes) and content.startswith((JPEG, PNG))


def _canonical(element: Any) -> bytes | None:
    """The same bytes for equal elements. Beam's differ with the order of a set or a dict."""
    try:
        return _PACKER.encode(element)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None


def _packable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype == object else (value.shape, value.tobytes())
    if hasattr(value, "SerializeToString"):
        return value.SerializeToString(deterministic=True)
    return fields_of(value) or vars(value)


_PACKER = msgspec.msgpack.Encoder(enc_hook=_packable, order="deterministic")
