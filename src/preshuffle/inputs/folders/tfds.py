"""A prepared TFDS dataset as input, with its features, label names and splits."""

import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from preshuffle.errors import DataError, listing
from preshuffle.formats import tfds
from preshuffle.formats.array_record import MAGIC, ArrayRecordFile
from preshuffle.formats.defects import BadRecord
from preshuffle.formats.tfrecord import Limits
from preshuffle.inputs.base import File, RecordRun, SourceLayout, Span
from preshuffle.inputs.folders.tfds_info import ShardInfo, shards_in
from preshuffle.inputs.tfrecord import TFRecordInput
from preshuffle.records import schema
from preshuffle.records.schema import with_tfds_features
from preshuffle.storage import join, storage_of

_SHARD = re.compile(r"\.(tfrecord|array_record)|-\d{5,}-of-\d{5,}$")


class _TfdsFindings(NamedTuple):
    info: str | None  # The path of dataset_info.json, if it was among the spans.
    schemas: list[schema.Schema]


@dataclass(frozen=True, kw_only=True)
class _TfdsLayout(SourceLayout):
    shards: dict[str, ShardInfo]


class TfdsInput(TFRecordInput):
    @classmethod
    def claims(cls, files: Sequence[File]) -> bool:
        # Hugging Face's folders have a dataset_info.json too, so there must also be shards.
        return any(map(_is_info, files)) and any(_SHARD.search(file.name) for file in files)

    def select(self, files: Sequence[File]) -> Sequence[File]:
        """The shards, followed by dataset_info.json, whose path the survey passes to `settle`."""
        infos = [file for file in files if _is_info(file)]
        if len(infos) != 1:
            folders = [posixpath.dirname(file.path) for file in infos]
            found = f"several: {listing(folders, 5)}" if infos else f"no {tfds.INFO}"
            raise DataError(
                f"A source must hold one TFDS dataset, but that of {files[0].path} holds {found}.\n"
                "Give the folder of one version, such as DATA_DIR/NAME/1.0.0."
            )
        by_path, shards = {file.path: file for file in files}, shards_in(infos[0].path)
        if missing := [posixpath.basename(path) for path in shards if path not in by_path]:
            raise DataError(
                f"{infos[0].path} names shards that are missing: {listing(missing, 3)}.\n"
                "Copy the whole dataset, or give the shards that you have with a glob."
            )
        chosen = [*(by_path[path] for path in shards), *infos]
        return [file._replace(number=number) for number, file in enumerate(chosen)]

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        if not _is_array_record(file):
            return super().cut(file, spacing)
        # A span of an ArrayRecord file stands for the same share of its records. A remote file is
        # not cut, because each worker would have to copy all of it.
        starts = range(0, file.size, spacing) if storage_of(file.path).local else range(1)
        return [Span(file, a, b) for a, b in itertools.pairwise([*starts, file.size])]

    def survey(self, spans: Sequence[Span]) -> _TfdsFindings:
        info = next((span.file.path for span in spans if _is_info(span.file)), None)
        shards = [span for span in spans if not _is_info(span.file)]
        return _TfdsFindings(info, super().survey(shards))

    def first_block(self, file: File, limits: Limits) -> pa.Array | None:
        if not _is_array_record(file):
            return super().first_block(file, limits)
        with ArrayRecordFile(file.path) as opened:
            return next((records for _, records in opened.blocks(limits)), None)

    def settle(self, findings: Sequence[_TfdsFindings]) -> SourceLayout:
        info = next(found.info for found in findings if found.info)
        shards, path = shards_in(info), join(posixpath.dirname(info), tfds.FEATURES)
        layout = super().settle([found.schemas for found in findings])
        sampled, warnings = layout.schema, layout.warnings
        if not storage_of(path).stat(path):  # TFDS has written it since version 4.
            warnings += (f"There is no {path}, so feature types and label names are unknown.",)
            return _TfdsLayout(schema=sampled, whole=False, warnings=warnings, shards=shards)
        features = tfds.read_features(path)
        return _TfdsLayout(
            schema=with_tfds_features(sampled, features),
            whole=False,
            tfds_features=tfds.to_text(features),
            warnings=warnings,
            shards=shards,
        )

    def read(self, span: Span, layout: SourceLayout) -> Iterator[RecordRun | BadRecord]:
        assert isinstance(layout, _TfdsLayout)
        if (shard := layout.shards.get(span.file.path)) is None:
            return
        if shard.file_format == "array_record":
            yield from self._read_array_record(span, shard)
            return
        count = span.first
        for found in super().read(span, layout):
            count += len(found.records) if isinstance(found, RecordRun) else 1
            yield found._replace(split=shard.split)
        if span.stop == span.file.size:
            _check_count(span.file, count, shard)

    def _read_array_record(self, span: Span, shard: ShardInfo) -> Iterator[RecordRun]:
        path, size = span.file.path, span.file.size
        with ArrayRecordFile(path) as file:
            _check_count(span.file, len(file), shard)
            start, stop = (len(file) * byte // size for byte in (span.start, span.stop))
            for first, records in file.blocks(self.limits, start, stop):

                def where(row: int, first: int = first) -> str:
                    return f"{path}, record {first + row + 1:,}"

                yield RecordRun(records, where, split=shard.split)


def _is_info(file: File) -> bool:
    return posixpath.basename(file.path) == tfds.INFO


def _is_array_record(file: File) -> bool:
    with storage_of(file.path).open(file.path) as stream:
        return stream.read(8) == MAGIC


def _check_count(file: File, count: int, shard: ShardInfo) -> None:
    if count != shard.records:
        raise DataError(
            f"{file.path} has {count:,} records, but {tfds.INFO} says {shard.records:,}.\n"
            "Restore the file from its source, or prepare the dataset again."
        )
