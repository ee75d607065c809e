"""The shuffler behind TFDS's `download_and_prepare`. It only shuffles: it knows no classes."""

import sys
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import tensorflow as tf
from tensorflow_datasets.core.shuffle import Shuffler

from benchmarks.contenders.tensorflow_script import read, write


def main(source: Path, output: Path) -> None:
    blocks = read(source).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()
    output.mkdir()
    with TemporaryDirectory(dir=output) as buckets:
        shuffler = Shuffler(buckets, hash_salt="train")
        for key, record in enumerate(chain.from_iterable(blocks)):
            shuffler.add(key, record)
        write(output / "train.tfrecord", (record for _, record in shuffler))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
