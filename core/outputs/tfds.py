"""`--format tfds`: TFRecord files in a folder that `tfds.load` reads in their stored order."""

import tempfile
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from msgspec.structs import replace

from preshuffle.advice import misaligned
from preshuffle.checksum import create_summed
from preshuffle.formats import frames, tfds
from preshuffle.formats.survey import Survey, survey
from preshuffle.manifest import FileInfo, Manifest, Shard
from preshuffle.outputs import given, inferred
from preshuffle.outputs.tfrecord import TFRecordOutput

VERSION = "1.0.0"


def tfds_split(split: str, epoch: int) -> str:
    return f"{split}_e{epoch}" if epoch else split


class TfdsOutput(TFRecordOutput):
    surveyed = True
    file_format: ClassVar[str] = "tfrecord"  # As TFDS spells it.

    @property
    def name(self) -> str:
        return self.options.name or "dataset"

    def shard_name(self, split: str, epoch: int, number: int, shards: int) -> str:
        file = f"{self.name}-{tfds_split(split, epoch)}.{self.file_format}"
        digits = max(5, len(str(shards)))
        return f"{self.name}/{VERSION}/{file}-{number:0{digits}d}-of-{shards:05d}"

    def check_sample(self, records: pa.Array, path: str) -> None:
        sample, where = survey(records), f"at the start of {path}"
        inferred.check_examples(sample, where)
        if self.options.features:
            given.check_fit(tfds.read_features(self.options.features), sample, where, self.options)

    def complete(
        self, manifest: Manifest, survey: Survey, classes: pa.Array, folder: str
    ) -> Manifest:
        inputs = replace(
            manifest.inputs,
            schema=inferred.whole_schema(survey, manifest.inputs.schema),
            schema_is_whole=True,
        )
        if inputs.tfds_features:
            features, warnings = given.restore(inputs, survey, self.options)
        else:
            features, warnings = inferred.infer(inputs, survey, classes, self.options)
        warnings += inferred.name_labels(features, inputs.schema)
        warnings += inferred.unnamed_classes(inputs, classes)
        if self.name in tfds.api().list_builders(with_community_datasets=False):
            warnings.append(
                f"TFDS has a dataset of its own called {self.name!r}, which tfds.load would "
                f"download instead. Load '{self.name}:{VERSION}', or choose another --name."
            )
        return replace(
            manifest,
            inputs=inputs,
            files=[*manifest.files, *self._write_metadata(manifest, features, folder)],
            warnings=[*manifest.warnings, *warnings],
        )

    def strays(self, manifest: Manifest, folder: str) -> list[str]:
        return []  # TFDS globs nothing: its metadata names each shard.

    def reading_lines(self, manifest: Manifest, output: str, split: str) -> list[str] | None:
        first, options = manifest.splits[split].epochs[0], self.options.for_split(split)
        if misaligned([(first.steps, first.written)], options):
            return None
        return self._lines(f"'{self.name}:{VERSION}', data_dir={output!r}, split={split!r}")

    def _lines(self, arguments: str) -> list[str]:
        return [
            "import tensorflow_datasets as tfds",
            f"dataset = tfds.load({arguments}, batch_size={self.options.batch_size})",
        ]

    def _payload_bytes(self, shard: Shard) -> int:
        return shard.size - frames.FRAMING * shard.examples

    def _write_metadata(
        self, manifest: Manifest, features: tfds.Connector, folder: str
    ) -> list[FileInfo]:
        """TFDS writes into a local folder, since the staging folder may be out of its reach."""
        files = []
        with tempfile.TemporaryDirectory(prefix="preshuffle-") as local:
            self._describe(manifest, features, local).write_to_directory(local)
            for path in sorted(Path(local).iterdir()):
                with create_summed(folder, f"{self.name}/{VERSION}/{path.name}") as file:
                    file.write(path.read_bytes())
                files.append(file.info())
        return files

    def _describe(self, manifest: Manifest, features: tfds.Connector, folder: str) -> Any:
        core = tfds.api().core
        info = core.DatasetInfo(
            builder=core.DatasetIdentity(self.name, core.Version(VERSION), folder, module_name=""),
            features=features,
            supervised_keys=inferred.supervised_keys(features, manifest.inputs.class_by),
            # Without this, TFDS interleaves the shards, which cuts the batches apart.
            disable_shuffling=True,
        )
        info.set_file_format(self.file_format)
        splits = [
            core.SplitInfo(
                name=tfds_split(split, number),
                shard_lengths=[shard.examples for shard in epoch.shards],
                num_bytes=sum(map(self._payload_bytes, epoch.shards)),
            )
            for split, number, epoch in manifest.epochs()
        ]
        info.set_splits(core.SplitDict(splits))
        return info
