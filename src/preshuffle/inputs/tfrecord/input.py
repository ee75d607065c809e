"""TFRecord files as input: plain, gzip or zlib."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.formats.defects import BadRecord
from preshuffle.formats.tfrecord import Cursor, Limits, boundaries, compression_in, salvage_records
from preshuffle.inputs.base import File, InputFormat, RecordRun, SourceLayout, Span, spans_from
from preshuffle.inputs.tfrecord import tiny_files
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import binary, unpack
from preshuffle.kernel.feature_stats import ExampleStats, join_stats, stats_of
from preshuffle.records import schema
from preshuffle.records.places import Places
from preshuffle.records.rows.examples import schema_for_rows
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
        """The schema of the first records of each of the first files. Rows need that of all."""
        if not self.demands.wants_records:
            found = join_stats(map(stats_of, _sound(self._all(spans))))
            return [(spans[0].file.path, found)] if found.records else []
        schemas, limits = [], Limits(_SAMPLE_BYTES, _SAMPLE_RECORDS, self.limits.max_length)
        for file in (s.file for s in spans if s.file.number < _SAMPLE_FILES and not s.start):
            runs = self._runs(Span(file, 0, file.size), limits)
            for records in itertools.islice(_sound(runs), 1):
                self.demands.check_sample(records, file.path)
                schemas.append(schema.infer(frames.payloads(records).to_pylist()))
        return schemas

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        warning = "--resize applies only to image folders: images inside records keep their size."
        warnings, found = (warning,) if self.options.resize else (), itertools.chain(*findings)
        if self.demands.wants_records:
            return SourceLayout(schema=schema.merge(found), whole=False, warnings=warnings)
        stats, whole = ExampleStats(), {}
        for path, some in found:  # One by one, so that a refusal can name a file.
            stats.add(some)
            whole = schema_for_rows(stats, f"of {path} or of the files beside it")
        return SourceLayout(schema=whole, whole=True, warnings=warnings)

    def read(self, span: Span, layout: SourceLayout) -> Iterator[RecordRun | BadRecord]:
        return self._runs(span, self.limits)

    def read_all(
        self, spans: Sequence[Span], layout: SourceLayout
    ) -> Iterator[RecordRun | BadRecord]:
        return self._all(spans)

    def _all(self, spans: Sequence[Span]) -> Iterator[RecordRun | BadRecord]:
        for group in tiny_files.groups_of(spans, self.limits.block_bytes // 4, self.demands):
            run = self._joined(group)
            yield from [run] if run else (x for y in group for x in self._runs(y, self.limits))

    def _joined(self, spans: Sequence[Span]) -> RecordRun | None:
        """The records of several tiny files, if all are plain and sound."""
        if len(spans) < 2:
            return None
        first = tiny_files.contents_of(spans[:1])
        if first[0] and frames.declared_length(first[0][: frames.HEADER]) is None:
            return None  # Without fetching the rest, which are probably compressed too.
        contents = first + tiny_files.contents_of(spans[1:])
        data, limits = np.frombuffer(b"".join(contents), np.uint8), self.limits
        offsets, _ = frames.scan(data, max_count=limits.block_rows, max_length=limits.max_length)
        if not (found := tiny_files.places_in(spans, contents, offsets, "record")):
            return None
        places, firsts = found
        where = replace(places, detail=lambda x: f" at offset {offsets[x] - offsets[firsts[x]]}")
        return RecordRun(binary(data, offsets), where)

    def _runs(self, span: Span, limits: Limits) -> Iterator[RecordRun | BadRecord]:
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
                    yield RecordRun(found[:count], _places(path, at, found[:count]))
                    at, found = Cursor(count, int(offsets[count])), found[count:]
                origin = (path, at.offset) if plain else None
                yield RecordRun(found, _places(path, at, found), origin)


def _sound(found: Iterable[RecordRun | BadRecord]) -> Iterator[pa.Array]:
    return (run.records for run in found if isinstance(run, RecordRun))


def _is_sampled_remotely(file: File) -> bool:
    return file.number < _SAMPLE_FILES and not storage_of(file.path).local


def _places(path: str, at: Cursor, records: pa.Array) -> Places:
    counted = Places.counted(path, "record", at.record, len(records))
    return replace(counted, detail=lambda row: f" at offset {at.offset + unpack(records)[1][row]}")
