"""The Python that reads a dataset."""

from preshuffle.dataset.open import StoredDataset
from preshuffle.outputs import output_of


def reading_lines(stored: StoredDataset, output: str, split: str) -> list[str]:
    """Two lines of Python that read a split in its stored batches."""
    lines = output_of(stored.output_options).reading_lines(
        stored.manifest.splits[split], split, stored.order_of(split), output
    )
    # Of the object stores, plain TensorFlow and TFDS read only Google's.
    if lines and ("://" not in output or output.startswith(("gs://", "file://"))):
        return lines
    return [
        f"data = preshuffle.load({output!r}, split={split!r})",
        "dataset = data.as_tf_dataset(epoch=0)",
    ]
