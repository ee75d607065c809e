"""TFRecord files as input: plain, gzip or zlib."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.formats.defects import BadRecord
from preshuffle.formats.limits import Limits
from preshuffle.formats.tfrecord import Cursor, boundaries, compression_in, salvage_records
from preshuffle.inputs.base import InputFormat
from preshuffle.inputs.tfrecord import tiny_files
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import unpack
from preshuffle.kernel.feature_stats import ExampleStats, join_stats, stats_of
from preshuffle.records import schema
from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.records.rows.examples import parse_records, schema_for_rows
from preshuffle.sources.files import File, Span, spans_from
from preshuffle.sources.layout import SourceLayout
from preshuffle.storage import storage_of

_SAMPLE_FILES, _SAMPLE_RECORDS, _SAMPLE_BYTES = 8, 128, 1 << 20

# Records that stay in their file are read in blocks small enough to be labelled from the cache.
_IN_PLACE_BYTES = 8 << 20


class TFRecordInput(InputFormat):
    stored_as = "records"

    def claims(self, files: Sequence[File]) -> bool:
        return True

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        storage, cuts = storage_of(file.path), [Cursor()]
        # Finding boundaries in a remote file would cost as much as reading it.
        if storage.local:
            with storage.open(file.path) as stream:
                cuts += boundaries(stream, spacing)
        return spans_from(file, cuts)

    def survey(self, spans: Sequence[Span]) -> Any:
        """The schema of the first records of each of the first files. Rows need that of all."""
        if not self.mode.copies:
            found = join_stats(map(stats_of, _sound(self._all(spans))))
            return [(spans[0].file.path, found)] if found.records else []
        schemas, limits = [], Limits(_SAMPLE_BYTES, _SAMPLE_RECORDS, self.limits.max_length)
        for file in (s.file for s in spans if s.file.number < _SAMPLE_FILES and not s.start):
            blocks = self._blocks(Span(file, 0, file.size), limits)
            for records in itertools.islice(_sound(blocks), 1):
                schemas.append(schema.infer(frames.payloads(records).to_pylist()))
        return schemas

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        warning = "--resize applies only to image folders: images inside records keep their size."
        warnings, found = (warning,) if self.options.resize else (), itertools.chain(*findings)
        if self.mode.copies:
            return SourceLayout(features=schema.merge(found), warnings=warnings)
        stats, whole = ExampleStats(), {}
        for path, some in found:  # One by one, so that a refusal can name a file.
            stats.add(some)
            whole = schema_for_rows(stats, f"of {path} or of the files beside it")
        return SourceLayout(features=whole, warnings=warnings)

    def read(self, spans: Sequence[Span], layout: SourceLayout) -> Iterator[InputBlock | BadRecord]:
        for block in self._records(spans, layout):
            if isinstance(block, BadRecord):
                yield block
                continue
            if self.options.max_bad_records:  # Only the rejects file shows the originals.
                block = replace(block, originals=frames.payloads(block.examples))
            if not self.mode.copies:
                rows = parse_records(block.examples, layout.features)
                block = replace(block, examples=rows, stored_at=None)
            yield block

    def _records(
        self, spans: Sequence[Span], layout: SourceLayout
    ) -> Iterator[InputBlock | BadRecord]:
        return self._all(spans)

    def _all(self, spans: Sequence[Span]) -> Iterator[InputBlock | BadRecord]:
        for group in tiny_files.groups_of(spans, self.limits.block_bytes // 4):
            if (block := tiny_files.joined(group, self.limits)) is not None:
                yield block
            else:
                yield from (found for span in group for found in self._blocks(span, self.limits))

    def _blocks(self, span: Span, limits: Limits) -> Iterator[InputBlock | BadRecord]:
        path = span.file.path
        with storage_of(path).open(path) as stream:
            plain = not compression_in(stream)
            if plain and self.budget.in_place and storage_of(path).local:
                limits = limits._replace(block_bytes=min(limits.block_bytes, _IN_PLACE_BYTES))
            start = Cursor(span.first, span.start)
            for at, found in salvage_records(stream, path, limits, start, span.stop):
                if isinstance(found, BadRecord):
                    yield found
                    continue
                if plain and not at.offset and _is_sampled_remotely(span.file):
                    # The survey has fetched these too, so they are kept, and not fetched again.
                    offsets = unpack(found)[1]
                    count = min(int(np.searchsorted(offsets, 2 * _SAMPLE_BYTES)), len(found))
                    yield InputBlock(found[:count], _places(path, at, found[:count]))
                    at, found = Cursor(count, int(offsets[count])), found[count:]
                stored_at = (path, at.offset) if plain else None
                yield InputBlock(found, _places(path, at, found), stored_at=stored_at)


def _sound(found: Iterable[InputBlock | BadRecord]) -> Iterator[pa.Array]:
    return (block.examples for block in found if isinstance(block, InputBlock))


def _is_sampled_remotely(file: File) -> bool:
    return file.number < _SAMPLE_FILES and not storage_of(file.path).local


def _places(path: str, at: Cursor, records: pa.Array) -> Places:
    places = Places.counted(path, "record", at.record, len(records))
    return replace(places, offsets=at.offset + unpack(records)[1][:-1])
