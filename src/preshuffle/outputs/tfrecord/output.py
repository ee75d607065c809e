"""Shards that are TFRecord files, plain or gzip."""

import glob
from collections.abc import Iterator, Sequence

import pyarrow as pa

from preshuffle.dataset.manifest import EpochInfo, Inputs, SplitInfo
from preshuffle.formats.tfrecord import Limits, read_records
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Bytes, Ints, unpack
from preshuffle.kernel.decode import list_payloads
from preshuffle.options import OrderOptions
from preshuffle.order.batching import misaligned
from preshuffle.outputs.streams.fetchers import Framing
from preshuffle.outputs.streams.output import StreamOutput
from preshuffle.storage import join, storage_of

# By default tf.distribute gives each worker its own files, and so makes a step of several batches.
DISTRIBUTE_OPTIONS = (
    "options = tf.data.Options()  # Keeps tf.distribute from mixing batches.",
    "options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA",
)


def tensorflow_can_read(output: str, epochs: Sequence[EpochInfo], order: OrderOptions) -> bool:
    """Whether plain TensorFlow can open the folder, and `.batch(B)` finds the stored batches."""
    reachable = "://" not in output or output.startswith(("gs://", "file://"))
    return reachable and not misaligned([(epoch.steps, epoch.written) for epoch in epochs], order)


def _scan(data: Bytes, count: int) -> tuple[Ints, bool]:
    offsets, fault = frames.scan(data, max_count=count, max_length=len(data))
    return offsets, bool(fault)


class TFRecordOutput(StreamOutput):
    suffix = ".tfrecord"
    delimiting = Framing(_scan, list_payloads, has_checksums=True)

    def read(self, path: str, name: str, inputs: Inputs) -> Iterator[tuple[pa.Array, Ints]]:
        with storage_of(path).open(path) as file:
            for at, records in read_records(file, name, Limits()):
                yield records, at.offset + unpack(records)[1][:-1]

    def reading_lines(
        self, split: SplitInfo, name: str, order: OrderOptions, output: str
    ) -> list[str] | None:
        if not tensorflow_can_read(output, split.epochs, order):
            return None
        pattern = join(output if "://" in output else glob.escape(output), f"{name}-*")
        gzip = ", compression_type='GZIP'" if self.options.compression == "gzip" else ""
        return [
            f"files = sorted(tf.io.gfile.glob({pattern!r}))",
            *DISTRIBUTE_OPTIONS,
            f"dataset = tf.data.TFRecordDataset(files{gzip}).batch({order.batch_size})"
            ".with_options(options)",
        ]
