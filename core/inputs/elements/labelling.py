"""Makes blocks of examples of sorted rows, and describes the input that they add up to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from preshuffle.arrays import Hashes, Ints, ints, sums_by
from preshuffle.block import Block, lengths
from preshuffle.errors import DataError
from preshuffle.formats import frames
from preshuffle.formats.survey import Survey, survey
from preshuffle.inputs.elements import FUNCTION
from preshuffle.labels import TEXT, Unlabelled, complaint, hash_labels, labels_of, splits_of
from preshuffle.manifest import Inputs, SourceInfo
from preshuffle.options import Options
from preshuffle.schema import FeatureInfo


@dataclass(frozen=True)
class Labelling:
    options: Options
    sources: Sequence[str]
    class_by: tuple[str, ...]


@dataclass
class Receipt:
    """What some blocks held. The arrays have an entry for each source."""

    examples: Ints
    bytes: Ints
    hashes: Hashes
    found: Survey = field(default_factory=Survey)
    encoded: bool = False  # Whether any element was a dict.

    @classmethod
    def empty(cls, sources: int) -> "Receipt":
        return cls(
            np.zeros(sources, np.int64), np.zeros(sources, np.int64), np.zeros(sources, np.uint64)
        )

    def add(self, other: "Receipt") -> None:
        self.examples += other.examples
        self.bytes += other.bytes
        self.hashes += other.hashes
        self.found.add(other.found)
        self.encoded |= other.encoded


def label_bucket(
    bucket: int, blocks: Iterable[pa.RecordBatch], labelling: Labelling
) -> Iterator[Block | Receipt]:
    count = len(labelling.sources)
    receipt = Receipt.empty(count)
    for number, rows in enumerate(blocks):
        examples, sources = _label(rows, labelling), ints(rows["source"])
        receipt.add(
            Receipt(
                np.bincount(sources, minlength=count),
                sums_by(sources, lengths(examples), count),
                sums_by(sources, np.asarray(examples["hash"]), count),
                survey(examples["record"]),
                bool(rows["encoded"].true_count),
            )
        )
        yield Block(bucket << 32 | number, examples)
    yield receipt


def _label(rows: pa.RecordBatch, labelling: Labelling) -> pa.RecordBatch:
    options, records = labelling.options, frames.frame(rows["payload"])
    sources = pa.array(labelling.sources, TEXT).take(rows["source"]).dictionary_encode()
    try:
        if labelling.class_by == (FUNCTION,):
            classes = rows["class"].dictionary_encode()
        else:
            classes = labels_of(records, labelling.class_by, sources, {})
        splits = splits_of(records, options, sources, {})
    except Unlabelled as error:
        row = int(error.rows[0])
        problem, cure = complaint(rows["payload"][row].as_py(), error.feature)
        raise DataError(f"An element of {sources[row].as_py()!r}: {problem}.\n{cure}") from None
    hashes = frames.hashes(records, hash_labels(classes))
    return pa.record_batch({"record": records, "class": classes, "split": splits, "hash": hashes})


def account(receipts: Iterable[Receipt], labelling: Labelling) -> Inputs:
    total = Receipt.empty(len(labelling.sources))
    for receipt in receipts:
        total.add(receipt)
    return Inputs(
        sources=[_describe(name, i, total) for i, name in enumerate(labelling.sources)],
        class_by=labelling.class_by,
        schema=dict(_features(total)),
        schema_is_whole=True,
    )


def _describe(name: str, index: int, total: Receipt) -> SourceInfo:
    if not total.examples[index]:
        raise DataError(
            f"The PCollection {name!r} is empty.\nCheck the steps before it, or leave it out."
        )
    content = f"{total.hashes[index]:016x}"
    return SourceInfo(
        name=name,
        path="",
        format="pcollection",
        files=0,
        bytes=int(total.bytes[index]),
        fingerprint=content,
        stamp=content,
        examples={"train": int(total.examples[index])},
    )


def _features(total: Receipt) -> Iterator[tuple[str, FeatureInfo]]:
    for name, tally in sorted(total.found.tallies.items()):
        kinds = tally.kinds or ["none"]
        if len(kinds) > 1 and total.encoded:
            raise DataError(
                f"The feature {name!r} is {kinds[0]} in some elements and {kinds[1]} in others.\n"
                "Give it one type throughout, for instance with float() or str()."
            )
        fewest = tally.min_count if tally.examples == total.found.records else 0
        yield name, FeatureInfo("mixed" if len(kinds) > 1 else kinds[0], fewest, tally.max_count)
