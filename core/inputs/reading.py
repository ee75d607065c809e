"""Reads chunks of the input as blocks of examples, each with its class and split."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle import schema
from preshuffle.arrays import unpack
from preshuffle.block import Block, pointers
from preshuffle.budget import Budget
from preshuffle.commit import Staging
from preshuffle.errors import DataError
from preshuffle.formats import frames
from preshuffle.inputs.agreement import Described, check_features, check_table_flags, unite_names
from preshuffle.inputs.base import BadRecord, File, Layout, Stretch
from preshuffle.inputs.coalescing import coalesce
from preshuffle.inputs.formats import INPUT_FORMATS
from preshuffle.inputs.listing import Chunk
from preshuffle.inputs.rejects import REJECTS, Rejects, check_limit
from preshuffle.labels import Unlabelled, complaint, constant, hash_labels, labels_of, splits_of
from preshuffle.manifest import Inputs, SourceInfo
from preshuffle.options import Options
from preshuffle.outputs.given import with_given_features


class Survey(NamedTuple):
    key: int
    source: int
    first_file: str
    findings: Any


@dataclass(frozen=True)
class Settled:
    """The layout of each source, and what the manifest says of them all."""

    layouts: list[Layout]
    inputs: Inputs


@dataclass(frozen=True)
class Receipt:
    """How many examples and bad records a chunk held, by the split that the input gave them."""

    key: int
    source: int
    examples: Counter[str]
    rejected: Counter[str]
    first_bad: BadRecord | None


def survey(chunk: Chunk, options: Options, budget: Budget) -> Survey:
    findings = chunk.reader(options, budget).survey(chunk.spans)
    return Survey(chunk.key, chunk.source, chunk.spans[0].file.path, findings)


def settle(
    sources: list[SourceInfo], surveys: Iterable[Survey], options: Options, budget: Budget
) -> Settled:
    by_source: list[list[Survey]] = [[] for _ in sources]
    for found in sorted(surveys, key=lambda found: found.key):
        by_source[found.source].append(found)
    described = [
        Described(
            source.format,
            own[0].first_file if own else source.path,
            INPUT_FORMATS[source.format](options, budget).settle([x.findings for x in own]),
        )
        for source, own in zip(sources, by_source, strict=True)
    ]
    check_table_flags(described, options)
    warnings = [warning for source in described for warning in source.layout.warnings]
    warnings += check_features(described)
    layouts = unite_names(described)
    inputs = Inputs(
        sources=sources,
        class_by=options.class_by or layouts[0].class_by,
        schema=schema.merge(layout.schema for layout in layouts),
        schema_is_whole=all(layout.whole for layout in layouts),
        tfds_features=next((x.tfds_features for x in layouts if x.tfds_features), None),
        warnings=list(dict.fromkeys(warnings)),
    )
    return Settled(layouts, with_given_features(inputs, options))


def read_chunk(
    chunk: Chunk, settled: Settled, options: Options, budget: Budget, staging: Staging | None = None
) -> Iterator[Block | Receipt]:
    reader, layout = chunk.reader(options, budget), settled.layouts[chunk.source]
    source, counts = options.input[chunk.source], Counter[str]()
    rejects = Rejects(options.max_bad_records, staging, chunk.key)

    def batches() -> Iterator[pa.RecordBatch]:
        for file, found in reader.read_all(chunk.spans, layout):
            split = source.split or found.split or "train"
            for item in _sift(found, file, source.label, split, settled.inputs, options):
                if isinstance(item, BadRecord):
                    rejects.add(item, split)
                else:
                    counts[split] += len(item)
                    yield item

    input_bytes = sum(info.bytes for info in settled.inputs.sources)
    with rejects:
        for number, examples in enumerate(coalesce(batches(), budget, input_bytes)):
            yield Block(chunk.key | number, examples)
    yield Receipt(chunk.key, chunk.source, counts, rejects.counts, rejects.first)


def account(settled: Settled, receipts: Iterable[Receipt], max_bad_records: int) -> Inputs:
    """Adds what reading found to the description of the input."""
    inputs = settled.inputs
    examples, rejected = ([Counter[str]() for _ in inputs.sources] for _ in range(2))
    first_bad: dict[int, BadRecord] = {}
    for receipt in sorted(receipts, key=lambda receipt: receipt.key):
        examples[receipt.source] += receipt.examples
        rejected[receipt.source] += receipt.rejected
        if receipt.first_bad:
            first_bad.setdefault(receipt.source, receipt.first_bad)
    total, warnings = sum(counts.total() for counts in rejected), list(inputs.warnings)
    if first := next(iter(first_bad.values()), None):
        check_limit(total, max_bad_records, first)
        counted = f"{total:,} bad records are" if total > 1 else "1 bad record is"
        warnings.append(f"{counted} set aside in {REJECTS}. {first.place}: {first.reason}.")
    sources = [
        replace(source, examples=dict(sorted(good.items())), rejected=dict(sorted(bad.items())))
        for source, good, bad in zip(inputs.sources, examples, rejected, strict=True)
    ]
    for index, source in enumerate(sources):
        if not source.examples and (first := first_bad.get(index)):
            raise DataError(
                f"Every record of the source {source.name!r} is bad. "
                f"{first.place}: {first.reason}.\n{first.cure}"
            )
        if not source.examples:
            raise DataError(
                f"The source {source.name!r} is empty: there are no examples in {source.path}.\n"
                "Check the job that wrote it, or leave it out."
            )
    return replace(inputs, sources=sources, rejected=total, warnings=warnings)


def _sift(
    found: Stretch | BadRecord,
    file: File,
    source: str,
    split: str,
    inputs: Inputs,
    options: Options,
) -> Iterator[pa.RecordBatch | BadRecord]:
    """Labels the records. Those that lack a feature which decides class or split are bad."""
    if isinstance(found, BadRecord):
        yield found
        return
    rows, stretch, lacking = np.arange(len(found.records)), found, dict[int, str]()
    while len(rows):
        try:
            yield _label(stretch, file, source, split, inputs, options)
            break
        except Unlabelled as error:
            lacking |= dict.fromkeys(rows[error.rows].tolist(), error.feature)
            rows = np.delete(rows, error.rows)
            stretch = found._replace(records=found.records.take(rows), offset=None)
    for row, feature in sorted(lacking.items()):
        payload = frames.payloads(found.records.slice(row, 1))[0].as_py()
        content = found.content(row) if found.content else payload
        is_column = found.content is not None and feature in inputs.schema
        why = complaint(payload, feature, is_column=is_column)
        yield BadRecord(found.where(row), *why, content)


def _label(
    stretch: Stretch, file: File, source: str, split: str, inputs: Inputs, options: Options
) -> pa.RecordBatch:
    records, names = stretch.records, schema.value_names(inputs.schema)
    classes = labels_of(records, inputs.class_by, source, names)
    if split == "train":
        splits = splits_of(records, options, source, names)
    else:
        splits = constant(split, len(records))
    columns = {
        "record": records,
        "class": classes,
        "split": splits,
        "hash": frames.hashes(records, hash_labels(classes)),
    }
    if stretch.offset is not None:
        columns |= pointers(file.path, stretch.offset, np.diff(unpack(records)[1]))
    return pa.record_batch(columns)
