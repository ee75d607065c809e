"""The output formats, by the value of --format."""

from preshuffle.options import Options
from preshuffle.outputs.array_record import ArrayRecordOutput
from preshuffle.outputs.base import OutputFormat
from preshuffle.outputs.tfds import TfdsOutput
from preshuffle.outputs.tfrecord import TFRecordOutput

OUTPUT_FORMATS: dict[str, type[OutputFormat]] = {
    "tfrecord": TFRecordOutput,
    "tfds": TfdsOutput,
    "array-record": ArrayRecordOutput,
}


def output_of(options: Options) -> OutputFormat:
    return OUTPUT_FORMATS[options.format](options)
