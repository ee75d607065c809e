"""The schema of a dataset: the features that its examples have."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import msgspec
import numpy as np

from preshuffle.formats import tfds
from preshuffle.kernel.example import KINDS, features_of, values_of
from preshuffle.kernel.feature_stats import ExampleStats, FeatureStats, Seen
from preshuffle.options.values import MEDIA_TYPES

Shape: TypeAlias = tuple[int, ...]


class FeatureInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """A feature's kind, and the fewest and the most values that one example has of it."""

    kind: str  # bytes, float or int64; none if no example has a value; mixed if they disagree.
    min_count: int
    max_count: int
    names: tuple[str, ...] = ()  # The names of the values 0, 1, ..., if this is a label.
    role: str = ""  # For bytes: "text" or one of `MEDIA_TYPES`, if known. For int64: "unsigned".
    shape: Shape = ()  # Of a tensor with two or more dimensions, whose values lie row by row.

    @property
    def is_media(self) -> bool:
        return self.role in MEDIA_TYPES


Schema: TypeAlias = dict[str, FeatureInfo]

_ABSENT = FeatureInfo("none", 0, 0)


def infer(payloads: Iterable[bytes]) -> Schema:
    """The schema of a few payloads, which are parsed one by one."""

    def describe(payload: bytes) -> Schema:
        return {
            name: FeatureInfo(KINDS.get(feature.WhichOneof("kind"), "none"), count, count)
            for name, feature in features_of(payload).items()
            for count in [len(values_of(feature))]
        }

    return merge(map(describe, payloads))


def merge(schemas: Iterable[Schema]) -> Schema:
    """The schema of all these examples together."""
    rest = iter(schemas)
    merged = next(rest, {})
    for schema in rest:
        if schema != merged:
            names = merged.keys() | schema.keys()
            merged = {n: _widen(merged.get(n, _ABSENT), schema.get(n, _ABSENT)) for n in names}
    return dict(sorted(merged.items()))


def _widen(a: FeatureInfo, b: FeatureInfo) -> FeatureInfo:
    kinds = {a.kind, b.kind} - {"none"}
    roles = {info.role for info in (a, b) if info.kind != "none"}
    shapes = {info.shape for info in (a, b) if info.kind != "none"}
    return msgspec.structs.replace(
        b if a.kind == "none" else a,
        kind="mixed" if len(kinds) > 1 else next(iter(kinds), "none"),
        names=a.names or b.names,
        min_count=min(a.min_count, b.min_count),
        max_count=max(a.max_count, b.max_count),
        role=roles.pop() if len(roles) == 1 else "",
        shape=shapes.pop() if len(shapes) == 1 else (),
    )


def value_names(schema: Schema) -> dict[str, tuple[str, ...]]:
    return {name: info.names for name, info in schema.items() if info.names}


def with_names(schema: Schema, known: Schema) -> Schema:
    """The schema, with what `known` adds: shapes, kinds of media, and the names of labels."""
    named = {
        name: msgspec.structs.replace(schema[name], names=names)
        for name, names in value_names(known).items()
        if name in schema and schema[name].kind == "int64"
    }
    named |= {  # By its type alone, any file passes for an image.
        name: msgspec.structs.replace(schema[name], role=info.role)
        for name, info in known.items()
        if info.is_media and name in schema and schema[name].is_media
    }
    shapes = {name: info.shape for name, info in known.items()}
    return with_shapes(dict(sorted((schema | named).items())), shapes)


def with_shapes(schema: Schema, shapes: Mapping[str, Shape]) -> Schema:
    """The schema, with those of these shapes that fit their features' numbers of values."""
    return schema | {
        name: msgspec.structs.replace(schema[name], shape=shape)
        for name, shape in shapes.items()
        if len(shape) > 1 and name in schema and schema[name].max_count == math.prod(shape)
    }


def whole_schema(examples: ExampleStats, known: Schema) -> Schema:
    """The schema from the statistics of all the examples, with what only `known` can tell."""

    def describe(name: str, stats: FeatureStats) -> FeatureInfo:
        kinds, told = stats.kinds, known.get(name, _ABSENT)
        is_text = kinds == ["bytes"] and not stats.seen & Seen.NOT_TEXT
        return FeatureInfo(
            kind="mixed" if len(kinds) > 1 else kinds[0] if kinds else told.kind,
            min_count=stats.min_count if stats.examples == examples.records else 0,
            max_count=stats.max_count,
            names=told.names,
            role=told.role or ("image" if stats.is_image else "text" if is_text else ""),
        )

    names = sorted(examples.by_feature.keys() | known.keys())
    found = {name: describe(name, examples.by_feature.get(name, FeatureStats())) for name in names}
    return with_shapes(found, {name: info.shape for name, info in known.items()})


def with_tfds_features(schema: Schema, features: tfds.Connector) -> Schema:
    """Adds what only TFDS's features know: label names, shapes, and what bytes stand for."""
    kinds, annotated = tfds.api().features, dict(schema)
    for key, _, feature in tfds.leaves(features):
        if key in schema and isinstance(feature, kinds.Image | kinds.Text):
            role = "image" if isinstance(feature, kinds.Image) else "text"
            annotated[key] = msgspec.structs.replace(schema[key], role=role)
        is_integer = key in schema and schema[key].kind == "int64"
        if is_integer and isinstance(feature, kinds.Tensor) and feature.np_dtype == np.uint64:
            annotated[key] = msgspec.structs.replace(schema[key], role="unsigned")
        if isinstance(feature, kinds.Tensor) and None not in feature.shape:
            annotated = with_shapes(annotated, {key: tuple(feature.shape)})
    for key, label in tfds.labels_in(features).items():
        if names := tfds.names_of(label):
            annotated[key] = msgspec.structs.replace(annotated.get(key, _ABSENT), names=names)
    return annotated
