"""Finds the shards that a prepared dataset's dataset_info.json names."""

import posixpath
import re
from typing import NamedTuple

import msgspec

from preshuffle.errors import DataError
from preshuffle.formats import tfds
from preshuffle.options import values
from preshuffle.storage import join, storage_of

_FILE_FORMATS = "tfrecord", "array_record"


class _SplitJson(msgspec.Struct, rename="camel"):
    name: str
    shard_lengths: list[int] = []
    filepath_template: str = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class _DatasetJson(msgspec.Struct, rename="camel"):
    name: str
    splits: list[_SplitJson] = []
    file_format: str = "tfrecord"
    alternative_file_formats: list[str] = []


class ShardInfo(NamedTuple):
    split: str
    records: int
    file_format: str


def shards_in(path: str) -> dict[str, ShardInfo]:
    """Each shard by its path, in the order of the splits and of their shards."""
    try:
        data = storage_of(path).read(path).removeprefix(b"\xef\xbb\xbf")
        info = msgspec.json.decode(
            data, type=_DatasetJson, strict=False
        )  # Counts are written as text.
        offered = [info.file_format, *info.alternative_file_formats]
        file_format = next((name for name in offered if name in _FILE_FORMATS), None)
        if file_format is None:
            raise DataError(
                f"{path} describes {info.file_format} files, and not TFRecord or ArrayRecord.\n"
                "Prepare the dataset in one of these, or give its files with a glob."
            )
        names = [_split_name(split.name) for split in info.splits]
        if len(set(names)) < len(names):
            raise ValueError("two splits differ only in their punctuation")
        return {
            join(posixpath.dirname(path), file): ShardInfo(name, records, file_format)
            for name, split in zip(names, info.splits, strict=True)
            for file, records in zip(
                _files(info.name, split, file_format), split.shard_lengths, strict=True
            )
        }
    except (msgspec.DecodeError, ValueError, KeyError, IndexError) as error:
        raise DataError(
            f"{path} cannot be used: {str(error).rstrip('.')}.\n"
            "Prepare the dataset again, or give the shards of one split with a glob."
        ) from None


def _files(dataset: str, split: _SplitJson, file_format: str) -> list[str]:
    template = tfds.api().core.ShardedFileTemplate(
        data_dir=".",
        template=split.filepath_template,
        dataset_name=dataset,
        split=split.name,
        filetype_suffix=file_format,
    )
    count = len(split.shard_lengths)
    return [template.relative_filepath(shard_index=i, num_shards=count) for i in range(count)]


def _split_name(name: str) -> str:
    """A split name that is valid in our file names: TFDS also allows `test-dev` and `2019`."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return values.split_name(name if name[:1].isalpha() else f"split_{name}")
