"""Reads chunks of the input as blocks of examples, each with its class and split."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.demands import Demands
from preshuffle.dataset.filenames import REJECTS
from preshuffle.dataset.manifest import Inputs, SourceInfo
from preshuffle.errors import DataError
from preshuffle.formats.defects import BadRecord
from preshuffle.inputs import agreement
from preshuffle.inputs.base import InputFormat, RecordRun, SourceLayout
from preshuffle.inputs.chunks import Chunk
from preshuffle.inputs.coalescing import coalesce
from preshuffle.inputs.registry import INPUT_FORMATS
from preshuffle.inputs.rejects import Rejects, check_limit, line_of
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import unpack
from preshuffle.options import ReadOptions
from preshuffle.options.memory import MIB, Budget
from preshuffle.records import labels, schema
from preshuffle.records.block import Block, Parcel
from preshuffle.records.pointers import pointers


class ChunkFindings(NamedTuple):
    key: int
    source: int
    first_file: str
    findings: Any


@dataclass(frozen=True)
class Settled:
    """The layout of each source, and what the manifest says of them all."""

    layouts: list[SourceLayout]
    inputs: Inputs


@dataclass(frozen=True)
class ChunkCounts:
    """How many examples and bad records a chunk held, by the split that the input gave them."""

    key: int
    source: int
    examples: Counter[str]
    rejected: Counter[str]
    first_bad: BadRecord | None


def survey(chunk: Chunk, options: ReadOptions, budget: Budget, demands: Demands) -> ChunkFindings:
    findings = chunk.reader(options, budget, demands).survey(chunk.spans)
    return ChunkFindings(chunk.key, chunk.source, chunk.spans[0].file.path, findings)


def settle(
    sources: list[SourceInfo],
    surveys: Iterable[ChunkFindings],
    options: ReadOptions,
    budget: Budget,
    demands: Demands,
) -> Settled:
    in_order, described = sorted(surveys, key=lambda chunk: chunk.key), []
    for index, chunks in itertools.groupby(in_order, key=lambda chunk: chunk.source):
        source, own = sources[index], list(chunks)
        reader = INPUT_FORMATS[source.format](options, budget, demands)
        layout = reader.settle([chunk.findings for chunk in own])
        described.append(agreement.SurveyedSource(source.format, own[0].first_file, layout))
    agreement.check_table_flags(described, options)
    warnings = [warning for source in described for warning in source.layout.warnings]
    warnings += agreement.check_features(described)
    layouts = agreement.unite_names(described)
    inputs = Inputs(
        sources=sources,
        class_by=options.class_by or layouts[0].class_by,
        schema=schema.merge(layout.schema for layout in layouts),
        schema_is_whole=all(layout.whole for layout in layouts),
        tfds_features=next((x.tfds_features for x in layouts if x.tfds_features), None),
        warnings=list(dict.fromkeys(warnings)),
    )
    return Settled(layouts, demands.annotate(inputs))


def read_chunk(
    chunk: Chunk, settled: Settled, reader: InputFormat
) -> Iterator[Block | Parcel | ChunkCounts]:
    """Yields the chunk's blocks, the lines of its bad records in parcels, and last its counts."""
    source, counts = reader.options.input[chunk.source], Counter[str]()
    rejects = Rejects(reader.options.max_bad_records)

    def batches() -> Iterator[pa.RecordBatch | bytes]:
        for found in reader.read_all(chunk.spans, settled.layouts[chunk.source]):
            split = source.split or found.split or "train"
            for item in _label_or_reject(found, source.label, split, settled.inputs, reader):
                if isinstance(item, BadRecord):
                    rejects.add(item, split)
                    yield line_of(item)
                else:
                    counts[split] += len(item)
                    yield item

    input_bytes = sum(info.bytes for info in settled.inputs.sources)
    keys, lines = itertools.count(chunk.key), bytearray()
    for found in coalesce(batches(), reader.budget, input_bytes):
        if not isinstance(found, bytes):
            yield Block(next(keys), found)
            continue
        lines += found
        if len(lines) >= MIB:
            yield Parcel(next(keys), pa.record_batch({"lines": [bytes(lines)]}))
            lines.clear()
    if lines:
        yield Parcel(next(keys), pa.record_batch({"lines": [bytes(lines)]}))
    yield ChunkCounts(chunk.key, chunk.source, counts, rejects.counts, rejects.first)


def account(settled: Settled, chunks: Iterable[ChunkCounts], max_bad_records: int) -> Inputs:
    """Adds what reading found to the description of the input."""
    inputs = settled.inputs
    examples, rejected = ([Counter[str]() for _ in inputs.sources] for _ in range(2))
    first_bad: dict[int, BadRecord] = {}
    for chunk in sorted(chunks, key=lambda chunk: chunk.key):
        examples[chunk.source] += chunk.examples
        rejected[chunk.source] += chunk.rejected
        if chunk.first_bad:
            first_bad.setdefault(chunk.source, chunk.first_bad)
    total, warnings = sum(counts.total() for counts in rejected), list(inputs.warnings)
    if first := next(iter(first_bad.values()), None):
        check_limit(total, max_bad_records, first)
        counted = f"{total:,} bad records are" if total > 1 else "1 bad record is"
        warnings.append(f"{counted} set aside in {REJECTS}. {first.place}: {first.reason}.")
    sources = []
    for index, source in enumerate(inputs.sources):
        good, bad = (dict(sorted(counts[index].items())) for counts in (examples, rejected))
        if not good and (first := first_bad.get(index)):
            raise DataError(f"Every record of the source {source.name!r} is bad. {first}")
        if not good:
            raise DataError(
                f"The source {source.name!r} is empty: there are no examples in {source.path}.\n"
                "Check the job that wrote it, or leave it out."
            )
        sources.append(replace(source, examples=good, rejected=bad))
    return replace(inputs, sources=sources, rejected=total, warnings=warnings)


def _label_or_reject(
    found: RecordRun | BadRecord, source: str, split: str, inputs: Inputs, reader: InputFormat
) -> Iterator[pa.RecordBatch | BadRecord]:
    """Labels the records. One that lacks the feature for its class or split is a bad record."""
    if isinstance(found, BadRecord):
        yield found
        return
    rows, run, lacking = np.arange(len(found.records)), found, dict[int, str]()
    while len(rows):
        try:
            yield _label(run, source, split, inputs, reader)
            break
        except labels.Unlabelled as error:
            lacking |= dict.fromkeys(rows[error.rows].tolist(), error.feature)
            rows = np.delete(rows, error.rows)
            run = found._replace(records=found.records.take(rows), origin=None)
    for row, feature in sorted(lacking.items()):
        payload = frames.payloads(found.records.slice(row, 1))[0].as_py()
        content = found.content(row) if found.content else payload
        is_column = found.content is not None and feature in inputs.schema
        why = labels.complaint(payload, feature, is_column=is_column)
        yield BadRecord(found.where(row), *why, content)


def _label(
    run: RecordRun, source: str, split: str, inputs: Inputs, reader: InputFormat
) -> pa.RecordBatch:
    records, names = run.records, schema.value_names(inputs.schema)
    classes = labels.labels_of(records, inputs.class_by, source, names)
    if split == "train":
        splits = labels.splits_of(records, reader.options.splits, source, names)
    else:
        splits = labels.constant(split, len(records))
    columns = reader.demands.payloads.columns(records, labels.hash_labels(classes))
    columns |= {"class": classes, "split": splits}
    if run.origin and columns["payload"] is records:
        columns |= pointers(*run.origin, np.diff(unpack(records)[1]))
    return pa.record_batch(columns)
