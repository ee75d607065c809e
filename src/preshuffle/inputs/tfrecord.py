"""TFRecord files as input: plain, gzip or zlib."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa

from preshuffle.formats.tfrecord import (
    START,
    Corrupt,
    Cursor,
    Limits,
    boundaries,
    salvage_records,
    sniff,
)
from preshuffle.inputs.base import BadRecord, File, InputFormat, RecordRun, SourceLayout, Span
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import unpack
from preshuffle.options import ReadOptions
from preshuffle.options.memory import Budget
from preshuffle.records import schema
from preshuffle.records.schema import Schema
from preshuffle.storage import storage_of

# The schema is sampled from the start of the first files.
_SAMPLE_FILES, _SAMPLE_RECORDS, _SAMPLE_BYTES = 8, 128, 1 << 20

# Records that are left in place are read in stretches that stay in the cache until labelled.
_STRETCH_BYTES = 8 << 20


class TFRecordInput(InputFormat):
    @classmethod
    def claims(cls, files: Sequence[File]) -> bool:
        return True

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        storage, cuts = storage_of(file.path), [START]
        # Finding boundaries in a remote file would cost as much as reading it.
        if storage.local:
            with storage.open(file.path) as stream:
                cuts += boundaries(stream, spacing)
        stops = [cut.offset for cut in cuts[1:]] + [file.size]
        return [
            Span(file, cut.offset, stop, cut.record) for cut, stop in zip(cuts, stops, strict=True)
        ]

    def survey(self, spans: Sequence[Span]) -> list[Schema]:
        return sample_schemas(spans, self, first_block)

    def settle(self, findings: Sequence[list[Schema]]) -> SourceLayout:
        sampled = schema.merge(itertools.chain(*findings))
        return SourceLayout(schema=sampled, whole=False, warnings=unheeded(self.options))

    def read(self, span: Span, layout: SourceLayout) -> Iterator[RecordRun | BadRecord]:
        path, limits = span.file.path, block_limits(self.options, self.budget)
        with storage_of(path).open(path) as stream:
            plain = sniff(stream) == "none"
            if plain and self.budget.in_place and storage_of(path).local:
                limits = limits._replace(block_bytes=min(limits.block_bytes, _STRETCH_BYTES))
            start = Cursor(span.first, span.start)
            for at, found in salvage_records(stream, path, limits, start, span.stop):
                if isinstance(found, Corrupt):
                    yield BadRecord(found.place, found.reason, found.cure, found.payload)
                else:
                    where = functools.partial(_where, path, at, found)
                    yield RecordRun(found, where, at.offset if plain else None)


def unheeded(options: ReadOptions) -> tuple[str, ...]:
    """Warnings about options that cannot apply to records which pass through unchanged."""
    warning = "--resize applies only to image folders: images inside records keep their size."
    return (warning,) if options.resize else ()


def block_limits(options: ReadOptions, budget: Budget) -> Limits:
    return Limits(budget.block_bytes, budget.block_rows, options.max_record_size)


def sample_schemas(
    spans: Sequence[Span], reader: InputFormat, read: Callable[[File, Limits], pa.Array | None]
) -> list[Schema]:
    """The schema of each of the first files' first records, which `read` gives."""
    schemas, limits = [], Limits(_SAMPLE_BYTES, _SAMPLE_RECORDS, reader.options.max_record_size)
    for file in (s.file for s in spans if s.file.number < _SAMPLE_FILES and not s.start):
        if (records := read(file, limits)) is not None:
            reader.demands.check_sample(records, file.path)
            schemas.append(schema.infer(frames.payloads(records).to_pylist()))
    return schemas


def first_block(file: File, limits: Limits) -> pa.Array | None:
    with storage_of(file.path).open(file.path) as stream:
        blocks = salvage_records(stream, file.path, limits)
        return next((found for _, found in blocks if not isinstance(found, Corrupt)), None)


def _where(path: str, at: Cursor, records: pa.Array, row: int) -> str:
    return f"{path}, record {at.record + row + 1:,} at offset {at.offset + unpack(records)[1][row]}"
