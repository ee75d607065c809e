"""Folders with a layout of their own as input: images and TFDS."""

from preshuffle.inputs.base import InputFormat
from preshuffle.inputs.folders.images import ImageInput
from preshuffle.inputs.folders.tfds import TfdsInput

FOLDER_FORMATS: dict[str, type[InputFormat]] = {"tfds": TfdsInput, "images": ImageInput}
