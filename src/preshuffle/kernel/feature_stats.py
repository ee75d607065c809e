"""Statistics of many tf.train.Examples, from which features that fit them all can be declared."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from preshuffle import kernel
from preshuffle.errors import DataError
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import unpack
from preshuffle.kernel.example import KINDS, Example
from preshuffle.kernel.image_header import header_of

MAX_FEATURES = 100_000

_UNSET = 1 << 62


class Seen(enum.IntFlag):
    """What has been seen of a feature in at least one example."""

    BYTES = 1
    FLOAT = 2
    INT64 = 4
    NO_KIND = 8  # How TFX writes a null.
    NOT_TEXT = 16
    NOT_IMAGE = 32


class FeatureStats(NamedTuple):
    """One feature over many examples. feature_stats.c fills in the same fields, in this order."""

    examples: int = 0  # Those in which it has a kind. Only they count for min_count and max_count.
    seen: int = 0  # Flags of `Seen`.
    pixels: int = 0  # Flags of `Pixels`, for the values that are images.
    min_count: int = _UNSET
    min_height: int = _UNSET
    min_width: int = _UNSET
    max_count: int = 0
    max_height: int = 0
    max_width: int = 0

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in KINDS.values() if self.seen & Seen[kind.upper()]]

    @property
    def is_image(self) -> bool:
        return bool(self.pixels) and not self.seen & Seen.NOT_IMAGE

    def join(self, other: "FeatureStats") -> "FeatureStats":
        return FeatureStats(
            self.examples + other.examples,
            self.seen | other.seen,
            self.pixels | other.pixels,
            *map(min, self[3:6], other[3:6]),
            *map(max, self[6:], other[6:]),
        )


@dataclass
class ExampleStats:
    records: int = 0
    foreign: int = 0  # Records that are no Example, or that hold more, as a SequenceExample does.
    by_feature: dict[str, FeatureStats] = field(default_factory=dict)

    def add(self, other: "ExampleStats") -> None:
        """The result depends neither on the order of the records nor on how they were grouped."""
        self.records += other.records
        self.foreign += other.foreign
        for name, stats in other.by_feature.items():
            self.by_feature[name] = self.by_feature.get(name, FeatureStats()).join(stats)
        if len(self.by_feature) > MAX_FEATURES:
            raise DataError(
                f"The examples have over {MAX_FEATURES:,} different features, too many for TFDS.\n"
                "Use --format tfrecord."
            )


def join_stats(parts: Iterable[ExampleStats]) -> ExampleStats:
    joined = ExampleStats()
    for each in parts:
        joined.add(each)
    return joined


def stats_of(records: pa.Array) -> ExampleStats:
    """The statistics of framed records."""
    if kernel.compiled is not None:
        data, offsets = unpack(records)
        for room in (1 << 8, 1 << 13, 1 << 18):
            # A hash table. A row is a name's offset and length, a scratch field, and FeatureStats.
            table = np.zeros((room, 3 + len(FeatureStats._fields)), np.int64)
            if (outcome := kernel.compiled.survey(data, offsets, table)) == "done":
                rows = table[table[:, 0] > 0].tolist()
                by_feature = {
                    data[at : at + length].tobytes().decode(): FeatureStats(*rest)
                    for at, length, _, *rest in rows
                }
                return ExampleStats(len(records), 0, by_feature)
            if outcome != "full":
                break
    return join_stats(map(_stats_of_one, frames.payloads(records).to_pylist()))


def _stats_of_one(payload: bytes) -> ExampleStats:
    try:
        example = Example.FromString(payload)
    except DecodeError:
        return ExampleStats(1, 1)
    size = example.ByteSize()
    example.DiscardUnknownFields()
    if example.ByteSize() < size:
        return ExampleStats(1, 1)
    return ExampleStats(
        1, 0, {name: _feature_stats(value) for name, value in example.features.feature.items()}
    )


def _feature_stats(feature: Any) -> FeatureStats:
    if not (kind := feature.WhichOneof("kind")):
        return FeatureStats(seen=Seen.NO_KIND)
    values = getattr(feature, kind).value
    stats = FeatureStats(1, Seen[KINDS[kind].upper()], min_count=len(values), max_count=len(values))
    for value in values if kind == "bytes_list" else ():
        one = FeatureStats(seen=Seen.NOT_IMAGE)
        if header := header_of(value):
            height, width, pixels = header
            one = FeatureStats(0, 0, pixels, _UNSET, height, width, 0, height, width)
        stats = stats.join(one if is_text(value) else one._replace(seen=one.seen | Seen.NOT_TEXT))
    return stats


def is_text(value: bytes) -> bool:
    try:
        return "\0" not in value.decode()
    except UnicodeDecodeError:
        return False
