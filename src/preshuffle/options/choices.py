"""The tables of batching modes and output formats. A new one is one line here.

A line names its class as text, because checking an option must not import that class's libraries.
"""

import functools
from typing import NamedTuple


class BatchingChoice(NamedTuple):
    code: str  # MODULE:CLASS within preshuffle.order.batching.
    help: str
    takes: tuple[str, ...] = ()  # The options that this mode requires, and the others refuse.
    takes_order: bool = False  # Whether the mode follows --order.
    always_shuffles: bool = False  # Whether it refuses --no-shuffle.
    for_holdout: bool = False  # Whether held-out splits use this mode too, and not `mixed`.


class FormatChoice(NamedTuple):
    code: str  # MODULE:CLASS of an OutputFormat.
    help: str
    compressions: tuple[str, ...] = ()  # The values of --compression, apart from none.
    takes: tuple[str, ...] = ()  # The options that only some formats have.
    reserved_splits: str = ""  # A regular expression for the names that no split may have.
    default_compression: str = "none"
    files: tuple[str, ...] = ()  # Names that it writes to, and that a user's own files may have.


BATCHING_MODES = {
    "mixed": BatchingChoice("mixed:Mixed", "any classes (default)", takes_order=True),
    "pure": BatchingChoice("pure:Pure", "one class", takes_order=True, for_holdout=True),
    "stratified": BatchingChoice("stratified:Stratified", "each class's share"),
    "pk": BatchingChoice(
        "pk:PK", "P classes, B/P examples each", ("classes_per_batch",), always_shuffles=True
    ),
}

# In TFDS, `all` stands for every split, and we store the later epochs as train_e1 and so on.
_tfds_choice = functools.partial(
    FormatChoice,
    takes=("name", "dataset_version", "features"),
    reserved_splits=r"(?i:all)|train_e\d+",
)
# Hugging Face's `datasets` has the same meaning for `all`.
_rows_choice = functools.partial(FormatChoice, reserved_splits="all", files=("README.md",))

OUTPUT_FORMATS = {
    "tfrecord": FormatChoice(
        "preshuffle.outputs.tfrecord.output:TFRecordOutput", "TFRecord files (default)", ("gzip",)
    ),
    "tfds": _tfds_choice("preshuffle.outputs.tfds.output:TfdsOutput", "a folder for tfds.load"),
    "array-record": _tfds_choice(
        "preshuffle.outputs.array_record.output:ArrayRecordOutput",
        "a TFDS folder of ArrayRecord files",
    ),
    "parquet": _rows_choice(
        "preshuffle.outputs.parquet.output:ParquetOutput",
        "Parquet files, with every type kept",
        ("gzip", "snappy", "zstd"),
        default_compression="snappy",
    ),
    "jsonl": _rows_choice(
        "preshuffle.outputs.jsonl.output:JSONLinesOutput", "JSON Lines", ("gzip", "zstd")
    ),
    "tokens": FormatChoice(
        "preshuffle.outputs.tokens.output:TokensOutput",
        "packed ids as raw integers, in datatrove's files",
        files=("{split}/",),
    ),
}
