"""The input formats, by the name that --input-format gives them.

A source without a given format goes to the first one here that `claims` it. TFRecord claims any
source, so it stays last.
"""

from preshuffle.inputs.base import InputFormat, ReadMode
from preshuffle.inputs.csv.input import CSVInput, TSVInput
from preshuffle.inputs.files.input import FilesInput
from preshuffle.inputs.json.input import JSONInput
from preshuffle.inputs.json.lines import LineCopier
from preshuffle.inputs.media.input import AudioInput, ImageInput
from preshuffle.inputs.parquet.input import ParquetInput
from preshuffle.inputs.text.input import TextInput
from preshuffle.inputs.tfds.input import TfdsInput
from preshuffle.inputs.tfrecord.input import TFRecordInput
from preshuffle.inputs.webdataset.input import WebDatasetInput
from preshuffle.options import ReadOptions
from preshuffle.options.memory import Budget

INPUT_FORMATS: dict[str, type[InputFormat]] = {
    "tfds": TfdsInput,
    "images": ImageInput,
    "audio": AudioInput,
    "webdataset": WebDatasetInput,
    "csv": CSVInput,
    "tsv": TSVInput,
    "json": JSONInput,
    "jsonl": JSONInput,
    "parquet": ParquetInput,
    "text": TextInput,
    "files": FilesInput,
    "tfrecord": TFRecordInput,
}

# These formats have side files and splits of their own, and see all the files of a source.
FOLDER_FORMATS = "tfds", "images", "audio"


def input_of(name: str, options: ReadOptions, budget: Budget, mode: ReadMode) -> InputFormat:
    kind = INPUT_FORMATS[name]
    return (LineCopier if kind is JSONInput and mode.copies else kind)(options, budget, mode)
