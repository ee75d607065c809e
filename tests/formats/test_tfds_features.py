"""The kinds of feature that TFDS describes in ways of their own."""

import numpy as np
import pytest
import tensorflow_datasets as tfds

from tests.support import build, write_records
from tests.tfds_support import builder_of, examples_of


@pytest.mark.slow
def test_a_labeled_image_keeps_its_pixels_and_its_names(tmp_path, out):
    features = tfds.features.FeaturesDict(
        {"mask": tfds.features.LabeledImage(labels=["sky", "car"])}
    )
    features.save_config(tmp_path)
    mask = np.eye(4, dtype=np.uint8)[..., None]
    records = write_records(tmp_path / "in.tfrecord", [features.serialize_example({"mask": mask})])
    build(records, tmp_path / "first", format="tfds", features=tmp_path / "features.json")
    build(tmp_path / "first/dataset/1.0.0", out, format="tfds")
    assert builder_of(out).info.features["mask"].names == ["sky", "car"]
    np.testing.assert_array_equal(examples_of(out)[0]["mask"], mask)
