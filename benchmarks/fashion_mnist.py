"""Fashion-MNIST (Zalando Research, MIT licence), as Debian's dataset-fashion-mnist installs it."""

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import encode

FOLDER = Path("/usr/share/datasets/fashion-mnist")
PIXELS = 28 * 28
CLASSES = 10


def read(folder: Path, part: str) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The flat images and the labels of "train" or "t10k"."""
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    return (
        np.frombuffer(images, np.uint8, offset=16).reshape(-1, PIXELS),
        np.frombuffer(labels, np.uint8, offset=8).astype(np.int64),
    )


def write_sorted(path: Path, images: NDArray[np.uint8], labels: NDArray[np.int64]) -> None:
    """Writes a TFRecord file sorted by label. An example's `position` is its place in the file."""
    order = np.argsort(labels, kind="stable")
    pixels = encode.strings(images[order].ravel(), np.full(len(order), PIXELS))
    records = encode.examples(
        {
            "image": encode.bytes_feature(pixels),
            "label": encode.int64_feature(labels[order]),
            "position": encode.int64_feature(np.arange(len(order))),
        }
    )
    path.write_bytes(encode.tfrecord(records, encode.checksums(records)))
