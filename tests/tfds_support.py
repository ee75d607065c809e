"""Makes images, and reads TFDS folders with TFDS itself."""

import io

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True  # The tests' own tfds.load must not ask Google's public bucket.


def picture(format="PNG", mode="RGB", size=(8, 6), seed=0, **settings):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, format, **settings)
    return file.getvalue()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def builder_of(output, name="dataset"):
    (version,) = (output / name).iterdir()
    return tfds.builder_from_directory(version)


def examples_of(output, split="train", name="dataset"):
    """Every example as TFDS decodes it, in either file format."""
    builder = builder_of(output, name)
    if builder.info.file_format.value == "array_record":
        return list(builder.as_data_source(split=split))
    return list(tfds.as_numpy(builder.as_dataset(split=split)))


def all_bytes(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
