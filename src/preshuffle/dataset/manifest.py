"""manifest.json: what a dataset holds. Hashes and checksums are hexadecimal text."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import pyarrow as pa

from preshuffle.dataset.filenames import MANIFEST
from preshuffle.errors import DataError
from preshuffle.formats.tfds import SourceDescription
from preshuffle.records.rows.from_json import JSON_TEXT
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.to_python import key_of
from preshuffle.records.rows.types import has_json, is_json, types_within, with_children
from preshuffle.records.schema import FeatureInfo
from preshuffle.storage import join, storage_of

FORMAT_VERSION = 3
"""What a build writes. Every earlier version is read too.

Raise it when an earlier release could not read the manifest, as with a new option, or when the
same input and options give another dataset: `--reuse` accepts only this version.
"""

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Length = _Count | Annotated[float, msgspec.Meta(ge=0)]
_Hex = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{1,64}$")]
# An overwrite deletes the files that the old manifest names, so no name may leave the folder.
_Name = Annotated[str, msgspec.Meta(pattern=r"^(?!(?:[^/]*/)*\.\.?(?:/|\Z))[^/\0]+(?:/[^/\0]+)*\Z")]


class SourceInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    path: str
    format: str
    split: str | None = None  # The split that the options gave the whole source.
    subset: str | msgspec.UnsetType = msgspec.UNSET  # Of --subset.
    before: str | msgspec.UnsetType = msgspec.UNSET  # The date of --input-before.
    split_files: dict[str, str] = {}  # The files whose names gave them each split, in words.
    files: _Count
    bytes: _Count
    fingerprint: _Hex  # Of the files' names and sizes; each epoch's `hashes.read` covers content.
    stamp: _Hex  # Of their paths and versions too, so it changes whenever one is written to.
    linked_stamp: _Hex | msgspec.UnsetType = msgspec.UNSET  # Of the files that its rows name.
    examples: dict[str, int] = {}  # By the split that the input gave them, before --split.
    rejected: dict[str, int] = {}  # The count of its bad records, by split likewise.


class MapInfo(msgspec.Struct, frozen=True, kw_only=True):
    rows_in: _Count
    rows_out: _Count
    fingerprint: _Hex | None  # Of the function's source file, if nothing else decides its results.


class TokenizerInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # As --tokenizer gave it.
    fingerprint: _Hex  # Of all that decides the ids.
    ids: _Count  # Every id is less than this.
    end_id: _Count | None  # None under --eos none.


class TokenInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The lengths under --pack or --length-by. The splits hold read - cut - dropped."""

    read: _Length
    cut: _Length  # From the ends of examples that were truncated.
    dropped: _Length  # With examples that were too long.
    too_long: _Count  # The number of examples that were split, truncated or dropped.
    of_lists: bool  # Whether a length is a number of values.
    rows: _Count = 0  # How many packed rows they make.
    # "tokens", "bytes", or the feature whose numbers are the lengths. A dataset that lacks it has
    # counted a number rounded up, and only the outermost of nested lists.
    unit: str | msgspec.UnsetType = msgspec.UNSET
    ids: _Count | msgspec.UnsetType = msgspec.UNSET  # Under --format tokens, every id is less.


class Duplicates(msgspec.Struct, frozen=True, kw_only=True):
    """What --dedup-by has dropped."""

    examples: dict[str, int]  # By the split that they were in, before --split.
    bytes: _Count
    tokens: _Length


class EarlierDataset(msgspec.Struct, frozen=True, kw_only=True):
    """A dataset on which the run trained before this one."""

    id: _Hex
    steps: _Count  # How many were trained on.
    epoch_steps: list[_Count]  # How many each stored epoch of its `train` has.


class Continued(msgspec.Struct, frozen=True, kw_only=True):
    """Under --continue-from: the run so far."""

    earlier: Annotated[list[EarlierDataset], msgspec.Meta(min_length=1)]  # The oldest is first.
    history_parts: _Count = 0


class Inputs(msgspec.Struct, frozen=True, kw_only=True):
    sources: list[SourceInfo]
    class_by: tuple[str, ...]
    schema: dict[str, FeatureInfo]
    schema_is_whole: bool
    tfds_features: str | None = None  # The input's own features.json.
    # What each TFDS source says of itself, until the output has written it.
    tfds_infos: list[SourceDescription] | msgspec.UnsetType = msgspec.UNSET
    rejected: _Count = 0
    warnings: list[str] = []
    row_schema: bytes | msgspec.UnsetType = msgspec.UNSET  # An encoded `RowSchema`.
    map: MapInfo | msgspec.UnsetType = msgspec.UNSET
    tokenizer: TokenizerInfo | msgspec.UnsetType = msgspec.UNSET
    # Under --split-by: a group's name, and its share of a sample of the examples.
    largest_group: tuple[str, float] | msgspec.UnsetType = msgspec.UNSET
    tokens: TokenInfo | msgspec.UnsetType = msgspec.UNSET
    # Whether the whole schema is that of lines which the build has not written itself.
    copied_lines: bool | msgspec.UnsetType = msgspec.UNSET
    # What negative numbers are in the features of `class_by`: "no label", "names" or "unknown".
    negatives: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    # Whether --split has dealt out pictures, as some were in several examples; and their splits.
    shares_pictures: bool | msgspec.UnsetType = msgspec.UNSET
    picture_splits: bytes | msgspec.UnsetType = msgspec.UNSET  # Only until they are applied.
    # The place of a record that is no tf.train.Example. The schema then covers only a sample.
    non_example: str | msgspec.UnsetType = msgspec.UNSET
    duplicates: Duplicates | msgspec.UnsetType = msgspec.UNSET
    continued: Continued | msgspec.UnsetType = msgspec.UNSET

    @property
    def examples(self) -> int:
        """How many all the splits have. Once they are packed, a row is an example."""
        packed = self.tokens.rows if self.tokens else 0
        dropped = sum(self.duplicates.examples.values()) if self.duplicates else 0
        return packed or sum(sum(source.examples.values()) for source in self.sources) - dropped

    @property
    def earlier(self) -> list[EarlierDataset]:
        """The datasets that this one continues, the oldest first."""
        return self.continued.earlier if self.continued else []

    @property
    def first_step(self) -> int:
        """The step of the run at which this dataset begins."""
        return sum(dataset.steps for dataset in self.earlier)

    @property
    def rows(self) -> RowSchema:
        """The columns of Parquet, JSON Lines or tokens. Other formats have none."""
        return RowSchema.decode(self.row_schema) if self.row_schema else RowSchema()

    @property
    def unstored(self) -> set[str]:
        """The features that gave packed rows their classes, and that these rows do not keep."""
        if not (self.row_schema and self.tokens and self.tokens.rows):
            return set()
        return {name for name in self.class_by if key_of(name, self.rows.arrow.names) is None}

    @property
    def json_keys(self) -> frozenset[str]:
        """The keys of copied lines whose values no type holds, so that their columns are JSON."""
        return _json_keys(self.row_schema) if self.copied_lines else frozenset()


@functools.lru_cache(maxsize=4)
def _json_keys(row_schema: bytes) -> frozenset[str]:
    paths = (
        x
        for column in RowSchema.decode(row_schema).arrow
        for x in types_within(column.name, column.type)
    )
    return frozenset(name for name, kind in paths if kind == JSON_TEXT)


class FileInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: _Name
    size: _Count
    crc32c: _Hex


class Shard(FileInfo, frozen=True, kw_only=True):
    steps: _Count
    examples: _Count
    index: FileInfo  # The Parquet table that lists its batches.
    order: _Hex | msgspec.UnsetType = msgspec.UNSET  # The `ordered_total` of its rows or lines.
    origins: FileInfo | msgspec.UnsetType = msgspec.UNSET  # The Parquet table of its origins.
    side_files: list[FileInfo] | msgspec.UnsetType = msgspec.UNSET  # Those that its format adds.

    @property
    def files(self) -> list[FileInfo]:
        """Those from which its examples are read."""
        return [self, *(self.side_files or ())]


class HashSums(msgspec.Struct, frozen=True, kw_only=True):
    """Sums of example hashes, modulo 2**64. The shards hold read - dropped + repeated."""

    read: _Hex
    dropped: _Hex
    repeated: _Hex
    sequence: _Hex | None = None  # Under --no-shuffle: of each hash with its rank in its class.

    @property
    def written(self) -> int:
        return (int(self.read, 16) - int(self.dropped, 16) + int(self.repeated, 16)) % (1 << 64)


class EpochTokens(msgspec.Struct, frozen=True, kw_only=True):
    """The sums of the examples' lengths. The shards hold read - dropped + repeated."""

    read: _Length
    dropped: _Length
    repeated: _Length
    padded: _Length  # What the shards hold, with the padding that its rows or batches need.

    @property
    def written(self) -> float:
        return round(self.read - self.dropped + self.repeated, 6)


class EpochInfo(msgspec.Struct, frozen=True, kw_only=True):
    steps: _Count
    read: _Count
    written: _Count
    repeated: _Count
    dropped: _Count
    rejected: _Count = 0
    hashes: HashSums
    tokens: EpochTokens | msgspec.UnsetType = msgspec.UNSET
    shards: Annotated[list[Shard], msgspec.Meta(min_length=1)]


class SplitInfo(msgspec.Struct, frozen=True, kw_only=True):
    epochs: Annotated[list[EpochInfo], msgspec.Meta(min_length=1)]

    @property
    def steps(self) -> int:
        return sum(epoch.steps for epoch in self.epochs)

    def shards(self) -> Iterator[tuple[Shard, int]]:
        """Each with its first step, counted through the epochs."""
        step = 0
        for epoch in self.epochs:
            for shard in epoch.shards:
                yield shard, step
                step += shard.steps


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The content of manifest.json."""

    format_version: int
    options: dict[str, Any]
    inputs: Inputs
    classes: _Count
    splits: dict[str, SplitInfo]
    files: list[FileInfo]  # All but those that a shard lists.
    warnings: list[str]

    def epochs(self) -> Iterator[tuple[str, int, EpochInfo]]:
        for name, split in self.splits.items():
            for number, epoch in enumerate(split.epochs):
                yield name, number, epoch

    def all_files(self) -> list[FileInfo]:
        shards = [shard for _, _, epoch in self.epochs() for shard in epoch.shards]
        origins = [shard.origins for shard in shards if shard.origins]
        stored = [file for shard in shards for file in shard.files]
        return [*stored, *(shard.index for shard in shards), *origins, *self.files]

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class _Versioned(msgspec.Struct):
    format_version: int


def decode_manifest(data: bytes, path: str) -> Manifest:
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        version = msgspec.json.decode(data, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise DataError(
                f"{path} has format_version {version}, and this preshuffle reads up to "
                f"{FORMAT_VERSION}.\nUpgrade preshuffle."
            )
        manifest = msgspec.json.decode(data, type=Manifest)
        return manifest if version > 2 else _with_json_as_text(manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, pa.ArrowException) as error:
        raise DataError(
            f"{path} is damaged, or is not preshuffle's: {error}.\n"
            "Restore it, or build the dataset again in an empty folder."
        ) from None


def _with_json_as_text(manifest: Manifest) -> Manifest:
    """Up to version 2, a value of the JSON type was a text like any other, also in a line."""

    def as_text(kind: pa.DataType) -> pa.DataType:
        if is_json(kind):
            return kind.storage_type
        return with_children(kind, as_text) if has_json(kind) else kind

    rows = manifest.inputs.rows
    if not has_json(columns := pa.struct(rows.arrow)):
        return manifest
    rows = dataclasses.replace(rows, arrow=pa.schema(as_text(columns), rows.arrow.metadata))
    inputs = msgspec.structs.replace(manifest.inputs, row_schema=rows.encode())
    return msgspec.structs.replace(manifest, inputs=inputs)


def read_manifest(folder: str) -> Manifest | None:
    path = join(folder, MANIFEST)
    try:
        return decode_manifest(storage_of(path).read(path), path)
    except (FileNotFoundError, NotADirectoryError):
        return None
