"""Read and parse with TensorFlow in batches, order in memory with NumPy, write TFRecord."""

import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.contenders.numpy_order import pure_batches

READ_BATCH = 256
LABEL = {"label": tf.io.FixedLenFeature([], tf.int64)}

# A write releases the GIL, but for a short record handing it over costs more than the write.
THREADED_WRITE_BYTES = 8192


def read(source: Path) -> tf.data.Dataset:
    """Batches of serialized examples, from several files at once."""
    files = tf.data.Dataset.from_tensor_slices(sorted(map(str, source.glob("*.tfrecord"))))
    return files.interleave(
        lambda file: tf.data.TFRecordDataset(file).batch(READ_BATCH),
        num_parallel_calls=tf.data.AUTOTUNE,
    )


def with_labels(records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return records, tf.io.parse_example(records, LABEL)["label"]


def write(path: Path, records: Iterable[bytes]) -> None:
    # Measured to be two to three times as fast as tf.data.experimental.TFRecordWriter.
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)


def main(source: Path, output: Path, batch_size: int) -> None:
    blocks = read(source).map(with_labels).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()
    records, labels = map(np.concatenate, zip(*blocks, strict=True))
    batches = pure_batches(labels, batch_size)

    threads = (os.cpu_count() or 1) if len(records[0]) > THREADED_WRITE_BYTES else 1
    paths = [output / f"train-{index:05d}.tfrecord" for index in range(threads)]
    shards = [records[part.ravel()] for part in np.array_split(batches, threads)]
    output.mkdir()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(write, paths, shards))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
