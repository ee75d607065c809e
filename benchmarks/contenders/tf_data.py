"""tf.data with a shuffle buffer that holds everything, then `group_by_window` on the class."""

import sys
from itertools import chain
from pathlib import Path

import tensorflow as tf

from benchmarks.contenders.tensorflow_script import read, with_labels, write


def main(source: Path, output: Path, batch_size: int) -> None:
    batches = (
        read(source)
        .map(with_labels, num_parallel_calls=tf.data.AUTOTUNE)
        .unbatch()
        .shuffle(tf.data.UNKNOWN_CARDINALITY, seed=0)  # This size asks for a full buffer.
        .group_by_window(
            key_func=lambda _, label: label,
            reduce_func=lambda _, window: window.batch(batch_size, drop_remainder=True),
            window_size=batch_size,
        )
        .prefetch(tf.data.AUTOTUNE)
    )
    output.mkdir()
    records = chain.from_iterable(records.numpy() for records, _ in batches)
    write(output / "train.tfrecord", records)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
