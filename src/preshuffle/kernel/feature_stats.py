"""Statistics of many tf.train.Examples, from which features that fit them all can be declared."""

import enum
import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
from google.protobuf.message import DecodeError

from preshuffle import kernel
from preshuffle.errors import DataError
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import unpack
from preshuffle.kernel.decode import NotAnExample
from preshuffle.kernel.example import KINDS, Example
from preshuffle.kernel.hash_tables import Stretch, stretches_of
from preshuffle.kernel.image_header import header_of

MAX_FEATURES = 100_000

_UNSET = 1 << 62


class TooManyFeatures(DataError):
    """Their statistics would take memory without bound."""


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
            self.note(name, stats)
        if len(self.by_feature) > MAX_FEATURES:
            raise TooManyFeatures(
                f"The examples have over {MAX_FEATURES:,} different features, too many for TFDS.\n"
                "Use --format tfrecord."
            )

    def note(self, name: str, stats: FeatureStats) -> None:
        known = self.by_feature.get(name)
        self.by_feature[name] = known.join(stats) if known else stats


def join_stats(parts: Iterable[ExampleStats]) -> ExampleStats:
    joined = ExampleStats()
    for each in parts:
        joined.add(each)
    return joined


def stats_of(records: pa.Array) -> ExampleStats:
    """The statistics of framed records."""
    return join_stats(_parts(records, with_contents=True))


def outline_of(records: pa.Array) -> ExampleStats:
    """The same, but no bytes count as text or an image, so they need not be looked at.

    Raises `NotAnExample` for the first record that protobuf cannot parse.
    """
    return join_stats(_parts(records, with_contents=False))


def _parts(records: pa.Array, *, with_contents: bool) -> Iterator[ExampleStats]:
    fill = functools.partial(kernel.compiled.survey, with_contents) if kernel.compiled else None
    # A row is a name's offset and length, two scratch fields, and FeatureStats.
    for stretch in stretches_of(records, fill, 4 + len(FeatureStats._fields)):
        if stretch.rows is None:
            yield _with_protobuf(stretch, with_contents)
            continue
        data = unpack(stretch.payloads)[0]
        by_feature = {
            data[at : at + length].tobytes().decode(): FeatureStats(*rest)
            for at, length, _, _, *rest in stretch.rows.values()
        }
        yield ExampleStats(len(stretch.payloads), stretch.results[0], by_feature)


def _with_protobuf(stretch: Stretch, with_contents: bool) -> ExampleStats:
    stats = ExampleStats(len(stretch.payloads))
    lists = Counter[tuple[str, str | None, int]]()  # By name, kind and length. Most are alike.
    for row, payload in enumerate(frames.payloads(stretch.payloads).to_pylist(), stretch.start):
        try:
            example = Example.FromString(payload)
        except DecodeError:
            if not with_contents:
                raise NotAnExample(row) from None
            stats.foreign += 1
            continue
        size = example.ByteSize()
        example.DiscardUnknownFields()
        stats.foreign += example.ByteSize() < size
        for name, feature in example.features.feature.items():
            kind = feature.WhichOneof("kind")
            lists[name, kind, len(getattr(feature, kind).value) if kind else 0] += 1
            for value in feature.bytes_list.value if with_contents else ():
                stats.note(name, _content_stats(value))
    for (name, kind, count), examples in lists.items():
        if not kind:
            stats.note(name, FeatureStats(seen=Seen.NO_KIND))
            continue
        seen = Seen[KINDS[kind].upper()]
        if kind == "bytes_list" and count and not with_contents:
            seen |= Seen.NOT_TEXT | Seen.NOT_IMAGE
        stats.note(name, FeatureStats(examples, seen, min_count=count, max_count=count))
    return stats


def _content_stats(value: bytes) -> FeatureStats:
    stats = FeatureStats(seen=Seen.NOT_IMAGE)
    if header := header_of(value):
        height, width, pixels = header
        stats = FeatureStats(0, 0, pixels, _UNSET, height, width, 0, height, width)
    return stats if is_text(value) else stats._replace(seen=stats.seen | Seen.NOT_TEXT)


def is_text(value: bytes) -> bool:
    try:
        return "\0" not in value.decode()
    except UnicodeDecodeError:
        return False
