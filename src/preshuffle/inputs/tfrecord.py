"""TFRecord files as input: plain, gzip or zlib."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.formats.defects import BadRecord
from preshuffle.formats.tfrecord import Cursor, Limits, boundaries, compression_in, salvage_records
from preshuffle.inputs.base import File, InputFormat, RecordRun, SourceLayout, Span, spans_from
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import unpack
from preshuffle.records import schema
from preshuffle.storage import storage_of

_SAMPLE_FILES, _SAMPLE_RECORDS, _SAMPLE_BYTES = 8, 128, 1 << 20

# Records that stay in their file are read in blocks small enough to be labelled from the cache.
_IN_PLACE_BYTES = 8 << 20


class TFRecordInput(InputFormat):
    @classmethod
    def claims(cls, files: Sequence[File]) -> bool:
        return True

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        storage, cuts = storage_of(file.path), [Cursor()]
        # Finding boundaries in a remote file would cost as much as reading it.
        if storage.local:
            with storage.open(file.path) as stream:
                cuts += boundaries(stream, spacing)
        return spans_from(file, cuts)

    def survey(self, spans: Sequence[Span]) -> Any:
        """The schema of the first records of each of the first files."""
        schemas, limits = [], Limits(_SAMPLE_BYTES, _SAMPLE_RECORDS, self.limits.max_length)
        for file in (s.file for s in spans if s.file.number < _SAMPLE_FILES and not s.start):
            if (records := self.first_block(file, limits)) is not None:
                self.demands.check_sample(records, file.path)
                schemas.append(schema.infer(frames.payloads(records).to_pylist()))
        return schemas

    def first_block(self, file: File, limits: Limits) -> pa.Array | None:
        with storage_of(file.path).open(file.path) as stream:
            blocks = salvage_records(stream, file.path, limits)
            return next((found for _, found in blocks if isinstance(found, pa.Array)), None)

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        warning = "--resize applies only to image folders: images inside records keep their size."
        return SourceLayout(
            schema=schema.merge(itertools.chain(*findings)),
            whole=False,
            warnings=(warning,) if self.options.resize else (),
        )

    def read(self, span: Span, layout: SourceLayout) -> Iterator[RecordRun | BadRecord]:
        path, limits = span.file.path, self.limits
        with storage_of(path).open(path) as stream:
            plain = not compression_in(stream)
            if plain and self.budget.in_place and storage_of(path).local:
                limits = limits._replace(block_bytes=min(limits.block_bytes, _IN_PLACE_BYTES))
            start = Cursor(span.first, span.start)
            for at, found in salvage_records(stream, path, limits, start, span.stop):
                if isinstance(found, BadRecord):
                    yield found
                    continue
                where = functools.partial(_where, path, at, found)
                if plain and not at.offset and _is_sampled_remotely(span.file):
                    # The survey has fetched these too, so they are kept, and not fetched again.
                    offsets = unpack(found)[1]
                    count = min(int(np.searchsorted(offsets, 2 * _SAMPLE_BYTES)), len(found))
                    yield RecordRun(found[:count], where)
                    at, found = Cursor(count, int(offsets[count])), found[count:]
                    where = functools.partial(_where, path, at, found)
                yield RecordRun(found, where, (path, at.offset) if plain else None)


def _is_sampled_remotely(file: File) -> bool:
    return file.number < _SAMPLE_FILES and not storage_of(file.path).local


def _where(path: str, at: Cursor, records: pa.Array, row: int) -> str:
    return f"{path}, record {at.record + row + 1:,} at offset {at.offset + unpack(records)[1][row]}"
