"""`--format tfds`: TFRecord files in a folder that `tfds.load` reads in their stored order."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.checksum import SummedFile, create_summed
from preshuffle.dataset.manifest import FileInfo, Inputs, Manifest, Shard, SplitInfo
from preshuffle.errors import UsageError, listing
from preshuffle.formats import tfds
from preshuffle.kernel import frames
from preshuffle.kernel.feature_stats import ExampleStats, join_stats, stats_of
from preshuffle.options import OrderOptions
from preshuffle.order.batching import misaligned
from preshuffle.outputs.tfds import given, inferred
from preshuffle.outputs.tfrecord import TFRecordOutput
from preshuffle.records.schema import whole_schema

VERSION = "1.0.0"


def tfds_split(split: str, epoch: int) -> str:
    return f"{split}_e{epoch}" if epoch else split


class TfdsOutput(TFRecordOutput):
    typed_features = True
    file_format: ClassVar[str] = "tfrecord"  # As TFDS spells it.
    is_data_source: ClassVar[bool] = False  # Whether tfds.data_source reads it, and not tfds.load.

    @property
    def name(self) -> str:
        return self.options.name or "dataset"

    @property
    def _loader(self) -> inferred.Loader:
        return inferred.Loader(self.options.features, self.is_data_source)

    def annotate(self, inputs: Inputs) -> Inputs:
        path = self.options.features
        return inputs if path is None else given.with_given_features(inputs, path)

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
        return f"{self.name}/{VERSION}/{file}-{number:0{digits}d}-of-{shards:05d}"

    def check_sample(self, records: pa.Array, path: str) -> None:
        sample, where = stats_of(records), f"at the start of {path}"
        inferred.check_examples(sample, where)
        if self.options.features:
            given.check_fit(tfds.read_features(self.options.features), sample, where, self._loader)

    def write_part(self, payloads: Iterable[pa.Array], file: SummedFile) -> ExampleStats:
        found = ExampleStats()
        for records in payloads:
            super().write_part([records], file)
            found.add(stats_of(records))
        return found

    def merge_findings(self, findings: Iterable[ExampleStats]) -> ExampleStats:
        return join_stats(findings)

    def complete(
        self, manifest: Manifest, examples: ExampleStats, classes: pa.Array, folder: str
    ) -> Manifest:
        inputs = replace(
            manifest.inputs,
            schema=whole_schema(examples, manifest.inputs.schema),
            schema_is_whole=True,
        )
        if inputs.tfds_features:
            features, warnings = given.restore(inputs, examples, self._loader)
        else:
            features, warnings = inferred.infer(inputs, examples, classes, self._loader)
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

    def reading_lines(
        self, split: SplitInfo, name: str, order: OrderOptions, output: str
    ) -> list[str] | None:
        if misaligned([(split.epochs[0].steps, split.epochs[0].written)], order):
            return None
        arguments = f"'{self.name}:{VERSION}', data_dir={output!r}, split={name!r}"
        return self._lines(arguments, order.batch_size)

    def _lines(self, arguments: str, batch_size: int) -> list[str]:
        return [
            "import tensorflow_datasets as tfds",
            f"dataset = tfds.load({arguments}, batch_size={batch_size})",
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
