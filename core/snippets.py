"""The Python that reads a dataset."""

from preshuffle.outputs.formats import output_of
from preshuffle.stored import Stored


def reading_lines(stored: Stored, output: str, split: str) -> list[str]:
    """Two lines of Python that read a split in its stored batches."""
    return output_of(stored.options).reading_lines(stored.manifest, output, split) or [
        f"data = preshuffle.load({output!r}, split={split!r})",
        "dataset = data.as_tf_dataset(epoch=0)",
    ]
