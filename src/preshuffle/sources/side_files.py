"""Tells the files that hold examples from those that people keep beside them."""

import re
from collections.abc import Iterator, Sequence

from preshuffle.errors import DataError, listing
from preshuffle.sources.files import File
from preshuffle.sources.format_detection import format_of
from preshuffle.storage import storage_of

# These are never data, so they are passed over in silence.
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|citation)(\.(txt|md|rst|cff|bib|html|pdf))?"
    r"|dataset_(infos?|dict)\.json|(dataset-metadata|datapackage|croissant)\.json"
    r"|data_description\.txt|(md5|sha\d+)sums?(\.txt)?|.*\.(md5|sha\d+)|~\$.*",
    re.IGNORECASE | re.DOTALL,
)
# These are seldom data beside tables or records, so they are passed over with a warning.
_COMPANION = re.compile(
    r"(sample|gender)[_ -]?submission.*|(.*\.)?(labels|classes|class_names|label_names)\.txt"
    r"|(changelog|notice)(\.(txt|rst))?"
    r"|(config|metadata|features|schema|stats|categories|id2label|label2id|label_map)\.json"
    r"|.*\.(md|py|sh|ipynb|pdf|ya?ml|names|pbtxt|idx|index|png|jpe?g|gif|svg)",
    re.IGNORECASE | re.DOTALL,
)
_UNREAD = {
    r".*\.arrow": (
        "an Arrow file, as Hugging Face's save_to_disk writes them",
        "Write each split as Parquet: load_from_disk(DIR)[SPLIT].to_parquet('NEW/SPLIT.parquet').",
    ),
    r".*\.(tar\.(lzma|z)|7z|rar)": (
        "an archive",
        "Unpack it, and give the folder as --input.",
    ),
    r".*(idx\d-ubyte(\.gz)?|\.(npz|h5|hdf5|mat|pkl|pickle|pt|orc|avro|feather))"
    r"|(data_batch_\d|test_batch)(\.bin)?": (
        "in a format that preshuffle does not read",
        "Save the examples as Parquet, or as a folder of images.",
    ),
}


def base_name(file: File) -> str:
    return file.name.rpartition("/")[2]


def text_of(path: str) -> str:
    """All of a small file. Raises a `UnicodeDecodeError` unless it is UTF-8."""
    return storage_of(path).read(path).decode("utf-8-sig")


def is_document(file: File) -> bool:
    return bool(_DOCUMENT.fullmatch(base_name(file)))


def without_documents(files: Sequence[File]) -> Sequence[File]:
    return [file for file in files if not is_document(file)] or files


def without_companions(files: Sequence[File]) -> Sequence[File]:
    return [file for file in files if not _COMPANION.fullmatch(base_name(file))] or files


def left_out(files: Sequence[File], kept: Sequence[File], why: str) -> Iterator[str]:
    """A warning that names the files that are not kept."""
    paths = {file.path for file in kept}
    if others := [file for file in files if file.path not in paths]:
        yield (
            f"{why} are left out: {listing([file.name for file in others], 3)}. If one holds "
            f"examples, give it as an --input of its own, such as {others[0].path}."
        )


def check_readable(files: Sequence[File]) -> None:
    """Names the formats in which datasets often come, which would pass for damaged TFRecord."""
    largest = max(files, key=lambda file: file.size)
    for pattern, (what, cure) in _UNREAD.items():
        if (
            re.fullmatch(pattern, base_name(largest), re.I)
            and format_of(largest, None) != "tfrecord"
        ):
            raise DataError(f"{largest.path} is {what}.\n{cure}")
