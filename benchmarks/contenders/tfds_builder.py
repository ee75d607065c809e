"""A `GeneratorBasedBuilder` over the same records, which TensorFlow parses for it in batches."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from benchmarks.contenders.tensorflow_script import read

DTYPES = {
    "id": tf.string,
    "payload": tf.string,
    "label": tf.int64,
    "score": tf.float32,
    "timestamp": tf.int64,
}


class Zipf(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, source: Path, **settings: Any) -> None:
        self._source = source
        super().__init__(**settings)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "id": tfds.features.Text(),
            "payload": tfds.features.Scalar(np.object_),
            "label": tfds.features.ClassLabel(num_classes=100),
            "score": tfds.features.Scalar(np.float32),
            "timestamp": tfds.features.Scalar(np.int64),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[bytes, dict[str, Any]]]:
        spec = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in DTYPES.items()}
        blocks = read(self._source).map(lambda records: tf.io.parse_example(records, spec))
        for block in blocks.prefetch(2).as_numpy_iterator():
            for row in zip(*(column.tolist() for column in block.values()), strict=True):
                example = dict(zip(block, row, strict=True))
                yield example["id"], example


def main(source: Path, output: Path, file_format: str) -> None:
    gcs_utils._is_gcs_disabled = True  # Asking Google's bucket would only cost it time.
    tfds.disable_progress_bar()
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    builder = Zipf(source, data_dir=output, file_format=file_format)
    builder.download_and_prepare(download_config=config)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
