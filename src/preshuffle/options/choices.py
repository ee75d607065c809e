"""The tables of batching modes and output formats. A new one is one line here.

A line names its class as text, because checking an option must not import that class's libraries.
"""

from typing import NamedTuple


class BatchingChoice(NamedTuple):
    code: str  # MODULE:CLASS within preshuffle.order.batching.
    help: str
    takes_order: bool = True  # False if the mode itself decides how the classes follow each other.


class FormatChoice(NamedTuple):
    code: str  # FOLDER:CLASS within preshuffle.outputs.
    help: str
    compressions: tuple[str, ...] = ()  # The values of --compression, apart from none.
    takes: tuple[str, ...] = ()  # The options that only some formats have.
    reserved_splits: str = ""  # Matches the names that the format needs for itself.


BATCHING_MODES = {
    "mixed": BatchingChoice("mixed:Mixed", "any classes (default)"),
    "pure": BatchingChoice("pure:Pure", "one class"),
    "stratified": BatchingChoice("stratified:Stratified", "each class's share", takes_order=False),
    "pk": BatchingChoice("pk:PK", "P classes, B/P examples each", takes_order=False),
}

# In TFDS, `all` stands for every split, and we store the later epochs as train_e1 and so on.
_TFDS_RULES = (), ("name", "features"), r"(?i:all)|train_e\d+"

OUTPUT_FORMATS = {
    "tfrecord": FormatChoice("tfrecord:TFRecordOutput", "TFRecord files (default)", ("gzip",)),
    "tfds": FormatChoice("tfds:TfdsOutput", "a folder for tfds.load", *_TFDS_RULES),
    "array-record": FormatChoice(
        "array_record:ArrayRecordOutput", "a TFDS folder of ArrayRecord files", *_TFDS_RULES
    ),
}
