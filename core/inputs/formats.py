"""The input formats. A source goes to the first one that claims it."""

from preshuffle.inputs.base import InputFormat
from preshuffle.inputs.folders import FOLDER_FORMATS
from preshuffle.inputs.tables import TABLE_FORMATS
from preshuffle.inputs.tfrecord import TFRecordInput

INPUT_FORMATS: dict[str, type[InputFormat]] = {
    **FOLDER_FORMATS,
    **TABLE_FORMATS,
    "tfrecord": TFRecordInput,
}
