"""The Python that reads a dataset."""

from preshuffle.outputs.formats import output_of
from preshuffle.stored import Stored


def reading_lines(stored: Stored, output: str, split: str) -> list[str]:
    """Two lines of Python that read a split in its stored batches."""
    lines = output_of(stored.options).reading_lines(stored.manifest, output, split)
    # Of the object stores, plain TensorFlow and TFDS read only Google's.
    if lines and ("://" not in output or output.startswith(("gs://", "file://"))):
        return lines
    return [
        f"data = preshuffle.load({output!r}, split={split!r})",
        "dataset = data.as_tf_dataset(epoch=0)",
    ]
