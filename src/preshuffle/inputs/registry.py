"""The input formats, by the name that --input-format gives them.

A source without a given format goes to the first one here that `claims` it. TFRecord claims any
source, so it stays last.
"""

from preshuffle.dataset.demands import Demands
from preshuffle.inputs.base import InputFormat
from preshuffle.inputs.csv.input import CSVInput, TSVInput
from preshuffle.inputs.images.input import ImageInput
from preshuffle.inputs.json.input import JSONInput
from preshuffle.inputs.json.lines import JSONLineInput
from preshuffle.inputs.parquet.input import ParquetInput
from preshuffle.inputs.tables.json_rows import JSONRowInput
from preshuffle.inputs.tables.parquet_rows import ParquetRowInput
from preshuffle.inputs.text.input import PlainTextInput
from preshuffle.inputs.tfds.input import TfdsInput
from preshuffle.inputs.tfrecord.input import TFRecordInput
from preshuffle.options import ReadOptions
from preshuffle.options.memory import Budget

INPUT_FORMATS: dict[str, type[InputFormat]] = {
    "tfds": TfdsInput,
    "images": ImageInput,
    "csv": CSVInput,
    "tsv": TSVInput,
    "json": JSONInput,
    "jsonl": JSONInput,
    "parquet": ParquetInput,
    "text": PlainTextInput,
    "tfrecord": TFRecordInput,
}

# These formats have side files and splits of their own, and see all the files of a source.
FOLDER_FORMATS = "tfds", "images"

# These formats hold more than an Example can, and are read without loss where the output allows.
_WITHOUT_LOSS: dict[type[InputFormat], type[InputFormat]] = {
    JSONInput: JSONRowInput,
    ParquetInput: ParquetRowInput,
}


def input_of(name: str, options: ReadOptions, budget: Budget, demands: Demands) -> InputFormat:
    kind, tables = INPUT_FORMATS[name], options.tables
    changes_values = tables.columns or tables.types or tables.na_values
    if kind is JSONInput and demands.payloads.name == "lines" and not changes_values:
        kind = JSONLineInput
    elif not demands.wants_records:
        kind = _WITHOUT_LOSS.get(kind, kind)
    return kind(options, budget, demands)
