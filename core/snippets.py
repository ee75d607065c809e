"""The Python that reads a dataset."""

import glob

from preshuffle.advice import misaligned
from preshuffle.storage import join
from preshuffle.stored import Stored


def reading_lines(stored: Stored, output: str, split: str) -> list[str]:
    """Two lines of Python that read a split in its stored batches."""
    options, epochs = stored.options.for_split(split), stored.manifest.splits[split].epochs
    if misaligned([(epoch.steps, epoch.written) for epoch in epochs], options):
        return [
            f"data = preshuffle.load({output!r}, split={split!r})",
            "dataset = data.as_tf_dataset(epoch=0)",
        ]
    pattern = join(output if "://" in output else glob.escape(output), f"{split}-*")
    gzip = ", compression_type='GZIP'" if options.compression == "gzip" else ""
    return [
        f"files = sorted(tf.io.gfile.glob({pattern!r}))",
        f"dataset = tf.data.TFRecordDataset(files{gzip}).batch({options.batch_size})",
    ]
