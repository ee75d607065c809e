"""`Feature`: the type and shape of the array that a feature is parsed into."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import UsageError, listing
from preshuffle.records.rows.to_python import key_of
from preshuffle.records.rows.types import types_within
from preshuffle.records.schema import FeatureInfo

DTYPES = {"bytes": "bytes", "float": "float32", "int64": "int64"}  # By a manifest's kind.
OBJECT = "object"
ANY_LENGTH = (None,)
CLASS = "@class"  # As a label, stands for the number of an example's class.

_NO_FIELDS = pa.struct([])
_DEFAULT_TYPES = {"bytes": bytes, "float32": numbers.Real, "int64": numbers.Integral}
# No integer is safe to stand for a missing one, so such a feature is read as a list.
_MISSING: dict[str, float | bytes] = {"float": math.nan, "bytes": b""}


@dataclass(frozen=True, repr=False)
class Feature:
    """The type and shape of one feature.

    `dtype` is "int64", "float32" or "bytes". `shape` is that of one example's values: `()` for a
    single one, sizes such as `(28, 28)`, or `(None,)` for any number. A single value may have a
    `default`, which stands in where it is missing.

    With the dtype "object", each example gives one plain Python value, such as a dict or a list
    of lists, or None. It takes no shape and no default.
    """

    dtype: str
    shape: tuple[int | None, ...] = ()
    default: float | bytes | None = None

    def __post_init__(self) -> None:
        if self.dtype not in (dtypes := [*_DEFAULT_TYPES, OBJECT]):
            raise UsageError(
                f"A feature's dtype cannot be {self.dtype!r}.\nGive {listing(dtypes)}."
            )
        if self.dtype == OBJECT and (self.shape or self.default is not None):
            raise UsageError(
                f"{self!r} cannot have a shape or a default.\n"
                "Give Feature('object'), which is one Python value for each example, or None."
            )
        if isinstance(self.shape, list):
            object.__setattr__(self, "shape", tuple(self.shape))
        if not isinstance(self.shape, tuple) or not (
            self.shape == ANY_LENGTH
            or all(isinstance(size, numbers.Integral) and size > 0 for size in self.shape)
        ):
            raise UsageError(
                f"A feature's shape cannot be {self.shape!r}.\n"
                "Give (), sizes such as (28, 28), or (None,) for any number of values."
            )
        if self.default is not None and (self.shape or not self.can_hold(self.default)):
            raise UsageError(
                f"{self!r} cannot have that default.\n"
                "Only a feature of shape () takes one, and it must be of the feature's dtype."
            )

    def can_hold(self, value: object) -> bool:
        return isinstance(value, _DEFAULT_TYPES.get(self.dtype, ()))

    def __repr__(self) -> str:
        shape = f", shape={self.shape}" if self.shape else ""
        default = "" if self.default is None else f", default={self.default!r}"
        return f"Feature({self.dtype!r}{shape}{default})"


def counts_allowed(feature: Feature) -> tuple[int, int]:
    """The fewest and the most values that an example may have."""
    if feature.shape == ANY_LENGTH:
        return 0, 1 << 62
    count = math.prod(size or 0 for size in feature.shape)
    return count if feature.default is None else 0, count


def labelled(features: Any, label: str | None, classes: Any) -> Any:
    """An element for a framework: the features, or with a label, (the other features, label)."""
    if label is None:
        return features
    if label == CLASS:
        return features, classes
    return {name: value for name, value in features.items() if name != label}, features[label]


def features_in(inputs: Inputs) -> dict[str, Feature]:
    """Every column of rows, and every feature of Examples that may have a value."""
    features = {
        name: _feature(info)
        for name, info in inputs.schema.items()
        if info.max_count or inputs.row_schema
    }
    columns = inputs.rows.row_type
    keys = set(columns.names)
    for column in columns:
        paths = list(types_within(column.name, column.type))
        leaves = [name for name, kind in paths if not kind.num_fields]
        # The column "a/b", and the field "b" of "a", cannot both be the feature a/b.
        sharing = {key_of(name, keys) or "" for name, _ in paths}
        if len(sharing) > 1 or len(set(leaves)) < len(leaves):
            features = {
                name: x for name, x in features.items() if key_of(name, keys) not in sharing
            }
            features |= dict.fromkeys(sorted(sharing), Feature(OBJECT))
        # A struct without fields gives an Example nothing, so the schema may not know of it.
        for name, kind in paths:
            if kind == _NO_FIELDS and key_of(name, features) is None:
                features[name] = Feature(OBJECT)
    return features


def _feature(info: FeatureInfo) -> Feature:
    if info.kind not in DTYPES or not info.max_count:
        return Feature(OBJECT)
    dtype = DTYPES[info.kind]
    if info.min_count == info.max_count:
        return Feature(dtype, info.shape or (() if info.max_count == 1 else (info.max_count,)))
    if info.max_count == 1 and info.kind in _MISSING:
        return Feature(dtype, default=_MISSING[info.kind])
    return Feature(dtype, ANY_LENGTH)
