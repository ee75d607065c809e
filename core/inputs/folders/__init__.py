"""Folders with a layout of their own as input: images and TFDS."""

from preshuffle.inputs.base import InputFormat

FOLDER_FORMATS: dict[str, type[InputFormat]] = {}
