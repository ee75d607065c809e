"""Shards that are TFRecord files, plain or gzip."""

import glob
from collections.abc import Iterator

import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.dataset.open import StoredDataset
from preshuffle.formats.limits import Limits
from preshuffle.formats.tfrecord import read_records
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Bytes, Ints, unpack
from preshuffle.kernel.decode import list_payloads
from preshuffle.order.batching import misaligned
from preshuffle.outputs.streams.fetchers import Framing
from preshuffle.outputs.streams.output import StreamOutput
from preshuffle.storage import join, storage_of

# By default tf.distribute gives each worker its own files, and so makes a step of several batches.
DISTRIBUTE_OPTIONS = (
    "options = tf.data.Options()  # Keeps tf.distribute from mixing batches.",
    "options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA",
)


def folder_for_tensorflow(dataset: StoredDataset, split: str, output: str) -> str | None:
    """`output` as TensorFlow needs it, if it can read there and cut the split into its batches."""
    sizes = [(epoch.steps, epoch.written) for epoch in dataset.manifest.splits[split].epochs]
    is_committed = dataset.folder == dataset.root
    if misaligned(sizes, dataset.order_of(split)) or not is_committed:
        return None
    if output.startswith(("~", "file:///")):
        output = dataset.storage.absolute(output)
    reachable = "://" not in output or output.startswith("gs://")
    # Its glob finds nothing behind a backslash, and it takes no name that is not UTF-8.
    return output if reachable and output.isprintable() and "\\" not in output else None


def _scan(data: Bytes, count: int) -> tuple[Ints, bool]:
    offsets, fault = frames.scan(data, max_count=count, max_length=len(data))
    return offsets, bool(fault)


class TFRecordOutput(StreamOutput):
    suffix = ".tfrecord"
    framework = "tensorflow"
    delimiting = Framing(_scan, list_payloads, has_checksums=True)

    def read(
        self, path: str, name: str, inputs: Inputs, limits: Limits
    ) -> Iterator[tuple[pa.Array, Ints]]:
        with storage_of(path).open(path) as file:
            for at, records in read_records(file, name, limits):
                yield records, at.offset + unpack(records)[1][:-1]

    def reading_lines(self, dataset: StoredDataset, split: str, output: str) -> list[str] | None:
        if not (folder := folder_for_tensorflow(dataset, split, output)):
            return None
        pattern, size = join(glob.escape(folder), f"{split}-*"), dataset.order_of(split).batch_size
        gzip = ", compression_type='GZIP'" if self.options.compression == "gzip" else ""
        return [
            "import tensorflow as tf",
            f"files = sorted(tf.io.gfile.glob({pattern!r}))",
            *DISTRIBUTE_OPTIONS,
            f"dataset = tf.data.TFRecordDataset(files{gzip}).batch({size}).with_options(options)",
        ]
