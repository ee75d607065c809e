"""The folder that TFDS loads: the names of its shards, and its metadata files."""

import posixpath
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from msgspec import UNSET
from msgspec.structs import replace

from preshuffle.dataset.checksum import SummedFile, create_summed
from preshuffle.dataset.manifest import FileInfo, Inputs, Manifest
from preshuffle.dataset.open import StoredDataset
from preshuffle.errors import UsageError, listing
from preshuffle.formats import tfds
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import unpack
from preshuffle.kernel.feature_stats import stats_of
from preshuffle.outputs.base import OutputFormat
from preshuffle.outputs.tfds import declared_features, description, inferred_features
from preshuffle.outputs.tfds.inferred_features import RecordNotes
from preshuffle.outputs.tfds.recordings import check_tensorflow, sounds_in
from preshuffle.outputs.tfrecord.output import (
    DISTRIBUTE_OPTIONS,
    TFRecordOutput,
    folder_for_tensorflow,
)
from preshuffle.records.schema import whole_schema


def tfds_split(split: str, epoch: int) -> str:
    return f"{split}_e{epoch}" if epoch else split


class TfdsFolder(OutputFormat):
    """What a TFDS folder needs, whatever the format of its shards. A part is a TFRecord file."""

    typed_features = True
    file_format: ClassVar[str]  # As TFDS spells it.
    is_data_source: ClassVar[bool]  # Whether tfds.data_source reads it, and not tfds.load.
    framing: ClassVar[int]  # The bytes that a shard adds to each record.

    @property
    def name(self) -> str:
        return self.options.name or "dataset"

    @property
    def _loader(self) -> inferred_features.TfdsLoader:
        return inferred_features.TfdsLoader(self.options.features, self.is_data_source)

    def annotate(self, inputs: Inputs) -> Inputs:
        description.check_name(self.options, inputs)
        if not self._loader.is_data_source:
            check_tensorflow(inputs.schema)
        path = self.options.features
        return inputs if path is None else declared_features.with_features_file(inputs, path)

    def check_splits(self, epochs: Mapping[str, int]) -> None:
        later = {tfds_split(name, n) for name, count in epochs.items() for n in range(1, count)}
        if taken := sorted(later & epochs.keys()):
            raise UsageError(
                f"The input has the split {listing(taken)}, which is the name of a later epoch.\n"
                "Build from the original input, or leave out --epochs."
            )

    def shard_name(self, split: str, epoch: int, number: int, shards: int) -> str:
        file = f"{self.name}-{tfds_split(split, epoch)}.{self.file_format}"
        digits = max(5, len(str(shards)))
        return f"{file}-{number:0{digits}d}-of-{shards:05d}"

    def shard_folder(self, inputs: Inputs) -> str:
        return f"{self.name}/{description.version_of(self.options, inputs)}/"

    def check_sample(self, records: pa.Array, path: str) -> None:
        sample, where = stats_of(records), f"at the start of {path}"
        inferred_features.check_examples(sample, where)
        if self.options.features:
            features = tfds.read_features(self.options.features)
            declared_features.check_fit(features, sample, where, self._loader)
        else:
            inferred_features.check_kinds(sample, where, self._loader)

    def check_payloads(self, payloads: pa.Array, inputs: Inputs) -> None:
        declared_features.check_numbers(payloads, inputs, self._loader)

    def write_part(self, payloads: Iterable[pa.Array], file: SummedFile) -> RecordNotes:
        found = RecordNotes()
        for records in payloads:
            file.write(unpack(records)[0])
            found.examples.add(stats := stats_of(records))
            found.sounds.update(sounds_in(records, stats))
        return found

    def merge_notes(self, notes: Iterable[RecordNotes]) -> RecordNotes:
        joined = RecordNotes()
        for each in notes:
            joined.examples.add(each.examples)
            joined.sounds.update(each.sounds)
        return joined

    def complete(
        self, manifest: Manifest, notes: RecordNotes, classes: pa.Array, folder: str
    ) -> Manifest:
        examples = notes.examples
        inferred_features.check_examples(examples, "in the input")
        schema = whole_schema(examples, manifest.inputs.schema)
        inputs = replace(manifest.inputs, schema=schema, schema_is_whole=True)
        if inputs.tfds_features:
            features, warnings = declared_features.checked(inputs, notes, classes, self._loader)
        else:
            features, warnings = inferred_features.infer(inputs, notes, classes, self._loader)
        warnings += inferred_features.name_labels(features, inputs.schema)
        inferred_features.check_classes(inputs, classes)
        if description.is_built_in(self.options.name):
            version = description.version_of(self.options, inputs)
            warnings.append(
                f"TFDS has a dataset of its own called {self.name!r}, so give tfds.load the "
                f"version too: '{self.name}:{version}'."
            )
        return replace(
            manifest,
            inputs=replace(inputs, tfds_infos=UNSET),
            files=[*manifest.files, *self._write_metadata(manifest, features, folder)],
            warnings=[*manifest.warnings, *warnings],
        )

    def strays(self, manifest: Manifest, folder: str) -> list[str]:
        return []  # TFDS globs nothing: its metadata names each shard.

    def _write_metadata(
        self, manifest: Manifest, features: tfds.Connector, folder: str
    ) -> list[FileInfo]:
        """TFDS cannot reach every store, so it writes into a local folder, which we copy."""
        files, inside = [], self.shard_folder(manifest.inputs)
        with tempfile.TemporaryDirectory(prefix="preshuffle-") as local:
            self._describe(manifest, features, local).write_to_directory(local)
            if metadata := description.metadata_of(manifest.inputs):
                Path(local, tfds.METADATA).write_bytes(metadata)
            for path in sorted(Path(local).iterdir()):
                with create_summed(folder, inside + path.name) as file:
                    file.write(path.read_bytes())
                files.append(file.info())
        return files

    def _describe(self, manifest: Manifest, features: tfds.Connector, folder: str) -> Any:
        core = tfds.api().core
        version = core.Version(description.version_of(self.options, manifest.inputs))
        info = core.DatasetInfo(
            builder=core.DatasetIdentity(self.name, version, folder, module_name=""),
            features=features,
            supervised_keys=inferred_features.supervised_keys(features, manifest.inputs.class_by),
            # Without this, TFDS interleaves the shards, which cuts the batches apart.
            disable_shuffling=True,
        )
        description.carry_over(manifest.inputs, info)
        info.set_file_format(self.file_format)
        splits = [
            core.SplitInfo(
                name=tfds_split(split, number),
                shard_lengths=[shard.examples for shard in epoch.shards],
                num_bytes=sum(shard.size for shard in epoch.shards) - self.framing * epoch.written,
            )
            for split, number, epoch in manifest.epochs()
        ]
        info.set_splits(core.SplitDict(splits))
        return info


class TfdsOutput(TfdsFolder, TFRecordOutput):
    """A TFDS folder whose shards are joined and read as any TFRecord files are."""

    file_format = "tfrecord"
    is_data_source = False
    framing = frames.FRAMING

    def reading_lines(self, dataset: StoredDataset, split: str, output: str) -> list[str] | None:
        if not (folder := folder_for_tensorflow(dataset, split, output)):
            return None
        epochs = range(len(dataset.manifest.splits[split].epochs))
        splits = "+".join(tfds_split(split, epoch) for epoch in epochs)
        shard = dataset.manifest.splits[split].epochs[0].shards[0]
        name = posixpath.dirname(shard.name).replace("/", ":")
        size = dataset.order_of(split).batch_size
        return [
            "import tensorflow as tf",
            "import tensorflow_datasets as tfds",
            f"examples = tfds.load({name!r}, data_dir={folder!r}, split={splits!r})",
            *DISTRIBUTE_OPTIONS,
            # Equal shapes stay dense. Unequal ones are not padded with zeros, as by `batch_size=`.
            f"dataset = examples.ragged_batch({size}).with_options(options)",
        ]
