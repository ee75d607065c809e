"""A prepared TFDS dataset as input, with its features, label names and splits."""

import codecs
import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from google.protobuf import json_format

from preshuffle.errors import DataError, listing
from preshuffle.formats import tfds
from preshuffle.formats.array_record import MAGIC, ArrayRecordFile
from preshuffle.formats.defects import BadRecord
from preshuffle.formats.limits import Limits
from preshuffle.formats.stand_ins import refuse_stand_in
from preshuffle.inputs.tfrecord.input import TFRecordInput
from preshuffle.options import values
from preshuffle.records import schema
from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.sources.files import File, Span
from preshuffle.sources.layout import SourceLayout
from preshuffle.storage import join, storage_of

_SHARD = re.compile(r"\.(tfrecord|array_record)|-\d{5,}-of-\d{5,}$")
_FILE_FORMATS = "tfrecord", "array_record"


class _ShardInfo(NamedTuple):
    split: str
    records: int
    file_format: str


class _TfdsFindings(NamedTuple):
    info: str | None  # The path of dataset_info.json, if it was among the spans.
    schemas: list[Any]  # What `TFRecordInput` has found in the shards.


@dataclass(frozen=True, kw_only=True)
class _TfdsLayout(SourceLayout):
    shards: dict[str, _ShardInfo]


class TfdsInput(TFRecordInput):
    def claims(self, files: Sequence[File]) -> bool:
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
        by_path, shards = {file.path: file for file in files}, _shards_in(infos[0].path)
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

    def settle(self, findings: Sequence[_TfdsFindings]) -> SourceLayout:
        info = next(found.info for found in findings if found.info)
        path = join(posixpath.dirname(info), tfds.FEATURES)
        sampled = super().settle([found.schemas for found in findings])
        layout = _TfdsLayout(**vars(sampled), shards=_shards_in(info))
        layout = replace(layout, tfds_info=_description(info))
        if not storage_of(path).stat(path):  # TFDS has written it since version 4.
            warning = (
                f"There is no {path}, so feature types and label names are unknown. --class-names "
                "gives a label its names."
            )
            return replace(layout, warnings=(*layout.warnings, warning))
        features = tfds.read_features(path)
        known = schema.with_tfds_features(layout.features, features)
        return replace(layout, features=known, tfds_features=tfds.to_text(features))

    def _records(
        self, spans: Sequence[Span], layout: SourceLayout
    ) -> Iterator[InputBlock | BadRecord]:
        """Each file by itself, since its records are counted."""
        assert isinstance(layout, _TfdsLayout)
        for span in spans:
            if shard := layout.shards.get(span.file.path):
                yield from self._of_shard(span, shard)

    def _of_shard(self, span: Span, shard: _ShardInfo) -> Iterator[InputBlock | BadRecord]:
        if shard.file_format == "array_record":
            yield from _array_record_blocks(span, self.limits, shard)
            return
        count = span.first
        for found in super()._blocks(span, self.limits):
            if isinstance(found, BadRecord):
                count += 1
                yield found._replace(split=shard.split)
            else:
                count += len(found)
                yield replace(found, split=shard.split)
        if span.stop == span.file.size:
            _check_count(span.file, count, shard)

    def _blocks(self, span: Span, limits: Limits) -> Iterator[InputBlock | BadRecord]:
        read = _array_record_blocks if _is_array_record(span.file) else super()._blocks
        return read(span, limits)


def _array_record_blocks(
    span: Span, limits: Limits, shard: _ShardInfo | None = None
) -> Iterator[InputBlock]:
    path = span.file.path
    with ArrayRecordFile(path) as file:
        if shard:
            _check_count(span.file, len(file), shard)
        share = (len(file) * at // span.file.size for at in (span.start, span.stop))
        for first, records in file.blocks(limits, *share):
            where = Places.counted(path, "record", first, len(records))
            yield InputBlock(records, where, split=shard.split if shard else None)


def _info_in(path: str) -> Any:
    data = storage_of(path).read(path).removeprefix(codecs.BOM_UTF8)
    refuse_stand_in(data, path)
    info = tfds.api().core.proto.dataset_info_pb2.DatasetInfo()
    return json_format.Parse(data, info, ignore_unknown_fields=True)


def _description(path: str) -> tfds.SourceDescription:
    info, beside = _info_in(path), join(posixpath.dirname(path), tfds.METADATA)
    info.ClearField("splits")
    storage = storage_of(path)
    metadata = storage.read(beside) if storage.stat(beside) else None
    content = info.SerializeToString(deterministic=True)
    return tfds.SourceDescription(info.name, info.version, content, metadata)


def _shards_in(path: str) -> dict[str, _ShardInfo]:
    """The shards that a dataset_info.json names, by path, in the order of its splits."""
    try:
        info = _info_in(path)
        offered = [info.file_format or "tfrecord", *info.alternative_file_formats]
        file_format = next((name for name in offered if name in _FILE_FORMATS), None)
        if file_format is None:
            raise DataError(
                f"{path} describes {info.file_format} files, and not TFRecord or ArrayRecord.\n"
                "Prepare the dataset in one of these, or give its files with a glob."
            )
        splits = {_split_name(split.name): split for split in info.splits}
        if len(splits) < len(info.splits):
            raise ValueError("two splits differ only in their punctuation")
        return {
            join(posixpath.dirname(path), file): _ShardInfo(name, records, file_format)
            for name, split in splits.items()
            for file, records in _files(info.name, split, file_format)
        }
    except (json_format.ParseError, ValueError, KeyError, IndexError) as error:
        raise DataError(
            f"{path} cannot be used: {str(error).rstrip('.')}.\n"
            "Prepare the dataset again, or give the shards of one split with a glob."
        ) from None


def _files(dataset: str, split: Any, file_format: str) -> Iterator[tuple[str, int]]:
    """The name of each shard of a split, and its number of records."""
    template = tfds.api().core.ShardedFileTemplate(
        data_dir=".",
        template=split.filepath_template,
        dataset_name=dataset,
        split=split.name,
        filetype_suffix=file_format,
    )
    count = len(split.shard_lengths)
    for index, records in enumerate(split.shard_lengths):
        yield template.relative_filepath(shard_index=index, num_shards=count), records


def _split_name(name: str) -> str:
    """A split name that is valid in our file names: TFDS also allows `test-dev` and `2019`."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return values.split_name(name if name[:1].isalpha() else f"split_{name}")


def _is_info(file: File) -> bool:
    return posixpath.basename(file.path) == tfds.INFO


def _is_array_record(file: File) -> bool:
    with storage_of(file.path).open(file.path) as stream:
        return stream.read(8) == MAGIC


def _check_count(file: File, count: int, shard: _ShardInfo) -> None:
    if count != shard.records:
        raise DataError(
            f"{file.path} has {count:,} records, but {tfds.INFO} says {shard.records:,}.\n"
            "Restore the file from its source, or prepare the dataset again."
        )
