"""tf.train.Example without TensorFlow, and a quick search for one feature in many records."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from preshuffle import kernel
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import unpack
from preshuffle.kernel.gather import gather

KINDS = {"bytes_list": "bytes", "float_list": "float", "int64_list": "int64"}


def _messages() -> list[Any]:
    """Declares Example and Feature, in a pool where they cannot clash with TensorFlow's own.

    Importing TensorFlow for its generated classes would take seconds. RawExample has the same wire
    format as Example but leaves each Feature as bytes, which is how example.c finds it.
    """
    types = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    scalars = {
        "bytes_list": types.TYPE_BYTES,
        "float_list": types.TYPE_FLOAT,
        "int64_list": types.TYPE_INT64,
    }
    for number, (kind, scalar) in enumerate(scalars.items(), 1):
        values = file.message_type.add(name=kind.title())
        values.field.add(name="value", number=1, type=scalar, label=types.LABEL_REPEATED)
        feature.field.add(name=kind, number=number, type_name=f".{kind.title()}", oneof_index=0)
    for prefix in ("", "Raw"):
        features = file.message_type.add(name=f"{prefix}Features")
        entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
        entry.field.add(name="key", number=1, type=types.TYPE_STRING)
        value: Any = {"type": types.TYPE_BYTES} if prefix else {"type_name": ".Feature"}
        entry.field.add(name="value", number=2, **value)
        features.field.add(
            name="feature", number=1, type_name=entry.name, label=types.LABEL_REPEATED
        )
        example = file.message_type.add(name=f"{prefix}Example")
        example.field.add(name="features", number=1, type_name=f".{prefix}Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    found = (pool.FindMessageTypeByName(name) for name in ("Example", "Feature", "RawExample"))
    return [message_factory.GetMessageClass(descriptor) for descriptor in found]


Example, Feature, _RawExample = _messages()


def features_of(payload: bytes) -> dict[str, Any]:
    """The features of an Example or of a SequenceExample's context; other payloads have none."""
    try:
        return dict(Example.FromString(payload).features.feature)
    except DecodeError:
        return {}


def values_of(feature: Any) -> list[Any]:
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def find_feature(records: pa.Array, name: str) -> pa.LargeBinaryArray:
    """The serialized Feature of that name in each framed record, or null where there is none."""
    if kernel.compiled is None:
        return _find_with_protobuf(records, name)
    data, offsets = unpack(records)
    starts, lengths = np.empty((2, len(records)), np.int64)
    kernel.compiled.find_feature(data, offsets, starts, lengths, name.encode(errors="replace"))
    unsure = starts < 0
    found = gather(data, np.where(unsure, offsets[:-1], starts), lengths)
    if not unsure.any():
        return found
    return pc.replace_with_mask(found, unsure, _find_with_protobuf(records.filter(unsure), name))


def _find_with_protobuf(records: pa.Array, name: str) -> pa.LargeBinaryArray:
    found: list[bytes | None] = [None] * len(records)
    for row, payload in enumerate(frames.payloads(records).to_pylist()):
        with contextlib.suppress(DecodeError, UnicodeError):
            found[row] = _RawExample.FromString(payload).features.feature.get(name)
    return pa.array(found, pa.large_binary())
