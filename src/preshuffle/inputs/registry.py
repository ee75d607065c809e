"""The input formats. A source goes to the first one that claims it."""

from preshuffle.inputs.base import InputFormat
from preshuffle.inputs.folders.images import ImageInput
from preshuffle.inputs.folders.tfds import TfdsInput
from preshuffle.inputs.tables.delimited import CSVInput, TSVInput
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
