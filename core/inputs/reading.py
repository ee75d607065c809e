"""Reads chunks of the input as blocks of examples, each with its class and split."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle import schema
from preshuffle.arrays import unpack
from preshuffle.block import POINTERS, Block, concat, pointers, without
from preshuffle.budget import Budget
from preshuffle.errors import DataError
from preshuffle.formats import frames
from preshuffle.inputs.base import BadRecord, File, Layout, Stretch
from preshuffle.inputs.formats import INPUT_FORMATS
from preshuffle.inputs.listing import Chunk
from preshuffle.labels import TEXT, Unlabelled, constant, hash_labels, labels_of
from preshuffle.manifest import Inputs, SourceInfo
from preshuffle.options import Options
from preshuffle.order.splits import split_of_groups
from preshuffle.storage import storage_of


class Survey(NamedTuple):
    key: int
    source: int
    findings: Any


@dataclass(frozen=True)
class Settled:
    """The layout of each source, and what the manifest says of them all."""

    layouts: list[Layout]
    inputs: Inputs


@dataclass
class Receipt:
    """How many examples a chunk held, by the split that the input gave them."""

    source: int
    examples: Counter[str] = field(default_factory=Counter)


def survey(chunk: Chunk, options: Options, budget: Budget) -> Survey:
    return Survey(chunk.key, chunk.source, chunk.reader(options, budget).survey(chunk.spans))


def settle(
    sources: list[SourceInfo], surveys: Iterable[Survey], options: Options, budget: Budget
) -> Settled:
    findings: list[list[Any]] = [[] for _ in sources]
    for found in sorted(surveys, key=lambda found: found.key):
        findings[found.source].append(found.findings)
    layouts = [
        INPUT_FORMATS[source.format](options, budget).settle(found)
        for source, found in zip(sources, findings, strict=True)
    ]
    inputs = Inputs(
        sources=sources,
        class_by=options.class_by or layouts[0].class_by,
        schema=schema.merge(layout.schema for layout in layouts),
        schema_is_whole=all(layout.whole for layout in layouts),
        tfds_features=next((x.tfds_features for x in layouts if x.tfds_features), None),
        warnings=[warning for layout in layouts for warning in layout.warnings],
    )
    return Settled(layouts, inputs)


def read_chunk(
    chunk: Chunk, settled: Settled, options: Options, budget: Budget
) -> Iterator[Block | Receipt]:
    reader, layout = chunk.reader(options, budget), settled.layouts[chunk.source]
    source, receipt = options.input[chunk.source], Receipt(chunk.source)

    def batches() -> Iterator[pa.RecordBatch]:
        for span in chunk.spans:
            for stretch in reader.read(span, layout):
                if isinstance(stretch, BadRecord):
                    raise DataError(f"{stretch.place}: {stretch.reason}.\n{stretch.cure}")
                split = source.split or stretch.split or "train"
                receipt.examples[split] += len(stretch.records)
                yield _label(stretch, span.file, source.label, split, settled.inputs, options)

    for number, examples in enumerate(_coalesce(batches(), budget)):
        yield Block(chunk.key | number, examples)
    yield receipt


def account(settled: Settled, receipts: Iterable[Receipt]) -> Inputs:
    """Adds what reading found to the description of the input."""
    counts = [Counter[str]() for _ in settled.inputs.sources]
    for receipt in receipts:
        counts[receipt.source] += receipt.examples
    sources = [
        replace(source, examples=dict(sorted(count.items())))
        for source, count in zip(settled.inputs.sources, counts, strict=True)
    ]
    for source in sources:
        if not source.examples:
            raise DataError(
                f"The source {source.name!r} is empty: there are no examples in {source.path}.\n"
                "Check the job that wrote it, or leave it out."
            )
    return replace(settled.inputs, sources=sources)


def _label(
    stretch: Stretch, file: File, source: str, split: str, inputs: Inputs, options: Options
) -> pa.RecordBatch:
    records, names = stretch.records, schema.value_names(inputs.schema)
    splits = constant(split, len(records))
    try:
        classes = labels_of(records, inputs.class_by, source, names)
        if options.split and options.split_by and split == "train":
            groups = hash_labels(labels_of(records, options.split_by, source, names))
            chosen = split_of_groups(groups, list(options.split.values()), options.seed)
            splits = pa.DictionaryArray.from_arrays(chosen, pa.array(list(options.split), TEXT))
    except Unlabelled as error:
        raise DataError(f"{stretch.where(int(error.rows[0]))}: {error}") from None
    columns = {
        "record": records,
        "class": classes,
        "split": splits,
        "hash": frames.hashes(records, hash_labels(classes)),
    }
    if stretch.offset is not None and storage_of(file.path).local:
        columns |= pointers(file.path, stretch.offset, np.diff(unpack(records)[1]))
    return pa.record_batch(columns)


def _coalesce(batches: Iterable[pa.RecordBatch], budget: Budget) -> Iterator[pa.RecordBatch]:
    """Joins small batches, so that many small files do not make many small blocks."""
    held: list[pa.RecordBatch] = []
    fullness = 0.0
    for batch in batches:
        share = max(batch.nbytes / budget.block_bytes, len(batch) / budget.block_rows)
        if held and (share > 0.25 or fullness + share > 1):
            yield _join(held)
            held, fullness = [], 0.0
        if share > 0.25:
            yield batch
        elif len(batch):
            held.append(batch)
            fullness += share
    if held:
        yield _join(held)


def _join(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    in_place = all("file" in batch.column_names for batch in batches)
    return concat(batches if in_place else [without(batch, *POINTERS) for batch in batches])
