"""Wraps any element in a row, which has its encoded bytes and the features that options name."""

import contextlib
import hashlib
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from preshuffle.formats.defects import Defect
from preshuffle.inputs.elements.keys import class_name, sort_key
from preshuffle.inputs.elements.plain_values import features_in, field_of, fields_of, plain_fields
from preshuffle.kernel.image_header import JPEG, PNG
from preshuffle.options import CONTENT, ELEMENT, ReadOptions

CLASS, KEY = "@class", "@key"

_SOURCE_BYTES = 4


@dataclass(frozen=True)
class Wrapper:
    source: int
    coder: Any  # Beam's.
    class_by: Callable[[Any], Any] | None
    order_by: Callable[[Any], Any] | None
    options: ReadOptions

    def row_of(self, element: Any) -> dict[str, Any]:
        try:
            return self._row_of(element)
        except Defect as defect:
            raise defect.error(f"The element {reprlib.repr(element)}") from None

    def _row_of(self, element: Any) -> dict[str, Any]:
        # Its content must not depend on whether a runner has happened to encode it before.
        decoded = self.coder.decode(encoded := self._encoded(element))
        try:
            digest = hashlib.sha256(_canonical(decoded)).digest()[:16]
        except (TypeError, ValueError, OverflowError, RecursionError):
            digest = hashlib.sha256(encoded).digest()[:16]
        splits, row = self.options.splits, {}
        # An Example is parsed once, and only if something is asked of it.
        features = features_in(element) if splits.split or self._features else {}
        if (CONTENT,) in (splits.split_by, self.options.dedup_by):
            with contextlib.suppress(Defect):
                row = plain_fields(features_in(decoded))
            row = row or {CONTENT: digest}
        elif splits.split or splits.split_from:  # Equal pictures stay in one split.
            row = {name: x for name, x in features.items() if _is_picture(x)}
        for name in self._features:
            value = field_of(features or element, name)
            if value is None and name in self.options.key_columns():
                raise Defect(f"it has no {name!r}", "Check the name, or filter such elements out.")
            # Without a column, a misspelt name in `dedup_by` is refused.
            is_absent = value is None and name in self.options.dedup_columns
            if not is_absent and name.partition("/")[0] not in row:
                row |= plain_fields({name: value})
        row[ELEMENT] = self.source.to_bytes(_SOURCE_BYTES) + encoded
        row[CLASS] = class_name(self.class_by(element)) if self.class_by else None
        row[KEY] = sort_key(self.order_by(element)) + digest if self.order_by else digest
        return row

    def _encoded(self, element: Any) -> bytes:
        try:
            return bytes(self.coder.encode(element))
        except Exception as error:
            raise Defect(
                f"Beam cannot encode it with {self.coder} ({type(error).__name__}: {error})",
                "Declare its true type, or any: beam.Map(lambda x: x).with_output_types(object).",
            ) from None

    @cached_property
    def _features(self) -> list[str]:
        sequences = self.options.sequences
        named = [*self.options.key_columns(), *(sequences.unique_by or ()), sequences.length_by]
        return [*filter(None, named), *self.options.dedup_columns]


def unwrapped(rows: pa.StructArray, decoders: Sequence[Callable[[bytes], Any]]) -> list[Any]:
    """The elements in these rows. There is a decoder for each source."""
    return [
        decoders[int.from_bytes(data[:_SOURCE_BYTES])](data[_SOURCE_BYTES:])
        for data in rows.field(ELEMENT).to_pylist()
    ]


def _is_picture(value: Any) -> bool:
    content = value.get("bytes") if isinstance(value, Mapping) else value
    return isinstance(content, bytes) and content.startswith((JPEG, PNG))


def _canonical(value: Any) -> bytes:
    """The same bytes for equal values. Beam's differ with the order of a set or a dict."""
    try:
        return _PACKER.encode(value)
    except TypeError:  # It sorts only keys that are text, and sets of one type.
        if not isinstance(value, Collection):
            raise
        parts = map(_canonical, value.items() if isinstance(value, Mapping) else value)
        return _PACKER.encode(sorted(parts) if isinstance(value, Mapping | Set) else list(parts))


def _packable(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype == object else (value.shape, value.tobytes())
    if hasattr(value, "SerializeToString"):
        return value.SerializeToString(deterministic=True)
    fields = fields_of(value)  # A `beam.Row` may arrive as a named tuple, which has no names here.
    return vars(value) if fields is None else list(fields.values())


_PACKER = msgspec.msgpack.Encoder(enc_hook=_packable, order="deterministic")
