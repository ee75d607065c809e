"""Uses preshuffle with no TensorFlow: `python without_tensorflow.py CONFIG...`.

It makes each build, and reads it in every way. It imports none of the tests, which a plain install
could not run.
"""

import importlib.machinery
import json
import sys
from pathlib import Path


class FinderWithoutTensorFlow(importlib.machinery.PathFinder):
    """None in `sys.modules` would not do: TFDS takes that entry for a loaded TensorFlow."""

    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "tensorflow" else super().find_spec(name, path, target)


def read_with_tfds(output):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # Or else TFDS may ask Google's public bucket.
    return list(tfds.data_source("dataset:1.0.0", data_dir=output, split="train"))


def use(config):
    import preshuffle
    from preshuffle.pipelines.cli import main

    settings = json.loads(Path(config).read_text())
    output = settings["output"]
    if main(["build", "--config", config]) != 0:
        return
    assert main(["verify", output]) == 0
    assert main(["inspect", output, "--html", f"{output}.html"]) == 0
    assert main(["inspect", output, "--step", "0"]) == 0
    data = preshuffle.load(output)
    batches = [batch.features for batch in data]
    assert len(batches) == data.steps()
    if settings["format"] == "array-record":
        examples = read_with_tfds(output)
        assert len(examples) == len(batches) * data.batch_size
        assert examples[0].keys() == batches[0].keys()
    try:
        data.as_tf_dataset()
    except preshuffle.UsageError as error:
        print(error, file=sys.stderr)


if __name__ == "__main__":
    sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = FinderWithoutTensorFlow
    for config in sys.argv[1:]:
        use(config)
