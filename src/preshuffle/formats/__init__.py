"""Reads and writes the files of other projects: TFRecord, ArrayRecord, TFDS and images."""
