"""The input formats, by the name that --input-format gives them.

A source without a given format goes to the first one here that `claims` it. TFRecord claims any
source, so it stays last.
"""

from preshuffle.inputs.base import InputFormat
from preshuffle.inputs.folders.images import ImageInput
from preshuffle.inputs.folders.tfds import TfdsInput
from preshuffle.inputs.tables.csv import CSVInput, TSVInput
from preshuffle.inputs.tables.json import JSONInput
from preshuffle.inputs.tables.parquet import ParquetInput
from preshuffle.inputs.tfrecord import TFRecordInput

INPUT_FORMATS: dict[str, type[InputFormat]] = {
    "tfds": TfdsInput,
    "images": ImageInput,
    "csv": CSVInput,
    "tsv": TSVInput,
    "json": JSONInput,
    "jsonl": JSONInput,
    "parquet": ParquetInput,
    "tfrecord": TFRecordInput,
}
