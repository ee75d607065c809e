"""What many tf.train.Examples hold: enough to declare features that fit every one of them."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from preshuffle import kernel
from preshuffle.arrays import unpack
from preshuffle.errors import DataError
from preshuffle.formats import frames
from preshuffle.formats.example import KINDS, Example
from preshuffle.formats.image_header import header_of

MAX_FEATURES = 100_000

_UNSET = 1 << 62


class Seen(enum.IntFlag):
    """What at least one example has of a feature."""

    BYTES = 1
    FLOAT = 2
    INT64 = 4
    NO_KIND = 8  # How TFX writes a null.
    NOT_TEXT = 16
    NOT_IMAGE = 32


class Tally(NamedTuple):
    """One feature over many examples. survey.c fills in the same fields, in this order."""

    examples: int = 0  # That have it, with a kind. The counts of values are over these.
    seen: int = 0
    pixels: int = 0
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

    def join(self, other: "Tally") -> "Tally":
        return Tally(
            self.examples + other.examples,
            self.seen | other.seen,
            self.pixels | other.pixels,
            *map(min, self[3:6], other[3:6]),
            *map(max, self[6:], other[6:]),
        )


@dataclass
class Survey:
    records: int = 0
    foreign: int = 0  # Records that are no Example, or that hold more, as a SequenceExample does.
    tallies: dict[str, Tally] = field(default_factory=dict)

    def add(self, other: "Survey") -> None:
        """The result depends neither on the order of the records nor on how they were grouped."""
        self.records += other.records
        self.foreign += other.foreign
        for name, tally in other.tallies.items():
            self.tallies[name] = self.tallies.get(name, Tally()).join(tally)
        if len(self.tallies) > MAX_FEATURES:
            raise DataError(
                f"The examples have over {MAX_FEATURES:,} different features, too many for TFDS.\n"
                "Use --format tfrecord."
            )


def join_surveys(surveys: Iterable[Survey]) -> Survey:
    joined = Survey()
    for each in surveys:
        joined.add(each)
    return joined


def survey(records: pa.Array) -> Survey:
    """Surveys framed records."""
    if kernel.compiled is not None:
        data, offsets = unpack(records)
        for room in (1 << 8, 1 << 13, 1 << 18):
            # A hash table, whose rows start with the place and length of a name.
            table = np.zeros((room, 3 + len(Tally._fields)), np.int64)
            if (outcome := kernel.compiled.survey(data, offsets, table)) == "done":
                rows = table[table[:, 0] > 0].tolist()
                tallies = {
                    data[at : at + length].tobytes().decode(): Tally(*rest)
                    for at, length, _, *rest in rows
                }
                return Survey(len(records), 0, tallies)
            if outcome != "full":
                break
    return join_surveys(map(_survey_one, frames.payloads(records).to_pylist()))


def _survey_one(payload: bytes) -> Survey:
    try:
        example = Example.FromString(payload)
    except DecodeError:
        return Survey(1, 1)
    size = example.ByteSize()
    example.DiscardUnknownFields()
    if example.ByteSize() < size:
        return Survey(1, 1)
    return Survey(1, 0, {name: _tally(value) for name, value in example.features.feature.items()})


def _tally(feature: Any) -> Tally:
    if not (kind := feature.WhichOneof("kind")):
        return Tally(seen=Seen.NO_KIND)
    values = getattr(feature, kind).value
    tally = Tally(1, Seen[KINDS[kind].upper()], min_count=len(values), max_count=len(values))
    for value in values if kind == "bytes_list" else ():
        seen = 0 if _is_text(value) else Seen.NOT_TEXT
        if header := header_of(value):
            height, width, pixels = header
            tally = tally.join(Tally(0, seen, pixels, _UNSET, height, width, 0, height, width))
        else:
            tally = tally.join(Tally(seen=seen | Seen.NOT_IMAGE))
    return tally


def _is_text(value: bytes) -> bool:
    try:
        return "\0" not in value.decode()
    except UnicodeDecodeError:
        return False
