"""What features the examples have."""

from collections.abc import Iterable
from typing import TypeAlias

import msgspec

from preshuffle.formats.example import KINDS, features_of, values_of


class FeatureInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """A feature's kind, and the fewest and the most values that one example has of it."""

    kind: str  # bytes, float or int64; none if no example has a value; mixed if they disagree.
    min_count: int
    max_count: int
    names: tuple[str, ...] = ()  # The names of the values 0, 1, ..., if this is a label.
    role: str = ""  # For bytes: "text" or "image", where the input says so.


Schema: TypeAlias = dict[str, FeatureInfo]

_ABSENT = FeatureInfo("none", 0, 0)


def infer(payloads: Iterable[bytes]) -> Schema:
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
    return msgspec.structs.replace(
        b if a.kind == "none" else a,
        kind="mixed" if len(kinds) > 1 else next(iter(kinds), "none"),
        names=a.names or b.names,
        min_count=min(a.min_count, b.min_count),
        max_count=max(a.max_count, b.max_count),
        role=roles.pop() if len(roles) == 1 else "",
    )


def value_names(schema: Schema) -> dict[str, tuple[str, ...]]:
    return {name: info.names for name, info in schema.items() if info.names}
