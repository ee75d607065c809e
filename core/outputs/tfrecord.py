"""`--format tfrecord`: TFRecord files, which a sorted glob puts in order."""

import glob
from collections.abc import Iterator, Sequence

from preshuffle import layout
from preshuffle.advice import misaligned
from preshuffle.arrays import Ints, unpack
from preshuffle.checksum import chunks_of, create_summed
from preshuffle.formats.compression import Deflater
from preshuffle.formats.tfrecord import Limits, read_records
from preshuffle.manifest import FileInfo, Manifest
from preshuffle.outputs.base import Located, OutputFormat, Progress
from preshuffle.storage import join, storage_of


class TFRecordOutput(OutputFormat):
    def shard_name(self, split: str, epoch: int, number: int, shards: int) -> str:
        return layout.shard_name(split, epoch, number, shards, self.options.compression)

    @property
    def part_is_shard(self) -> bool:
        return self.options.compression == "none"

    def extents(self, lengths: Ints) -> Ints:
        return lengths

    def join(self, parts: Sequence[str], folder: str, name: str, progress: Progress) -> FileInfo:
        deflater = Deflater() if self.options.compression == "gzip" else None
        with create_summed(folder, name) as target:
            for part in parts:
                for data in chunks_of(part):
                    target.write(deflater.feed(data) if deflater else data)
                    progress(len(data))
            target.write(deflater.finish() if deflater else b"")
        return target.info()

    def read(self, path: str, name: str) -> Iterator[Located]:
        with storage_of(path).open(path) as file:
            for at, records in read_records(file, name, Limits()):
                yield Located(records, at.offset + unpack(records)[1][:-1])

    def strays(self, manifest: Manifest, folder: str) -> list[str]:
        listed = {file.name for file in manifest.all_files()}
        prefixes = tuple(f"{split}-" for split in manifest.splits)
        names = storage_of(folder).children(folder)
        return [name for name in names if name.startswith(prefixes) and name not in listed]

    def reading_lines(self, manifest: Manifest, output: str, split: str) -> list[str] | None:
        options, epochs = self.options.for_split(split), manifest.splits[split].epochs
        if misaligned([(epoch.steps, epoch.written) for epoch in epochs], options):
            return None
        pattern = join(output if "://" in output else glob.escape(output), f"{split}-*")
        gzip = ", compression_type='GZIP'" if options.compression == "gzip" else ""
        return [
            f"files = sorted(tf.io.gfile.glob({pattern!r}))",
            f"dataset = tf.data.TFRecordDataset(files{gzip}).batch({options.batch_size})",
        ]
