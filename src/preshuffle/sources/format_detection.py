"""Tells CSV, JSON, Parquet, tars and TFRecord apart by a file's content and suffix."""

import functools
import re
from collections.abc import Sequence

from preshuffle.errors import DataError
from preshuffle.formats import tar
from preshuffle.formats.decoding import open_bytes, open_text
from preshuffle.kernel import frames
from preshuffle.sources.files import File

_SUFFIXES = {
    **dict.fromkeys(("csv", "psv"), "csv"),
    **dict.fromkeys(("tsv", "tab"), "tsv"),
    **dict.fromkeys(("json", "jsonl", "ndjson", "jsonlines"), "json"),
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("tfrecord", "tfrecords", "tfrec"), "tfrecord"),
    **dict.fromkeys(("tar", "tgz"), "webdataset"),
    **dict.fromkeys(("xlsx", "xls", "ods", "zip"), "csv"),  # For the CSV reader's advice.
}
_SUFFIX = re.compile(r"\.(\w+?)(-\d+-of-\d+)?(\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip))?$", re.I)
_BINARY = re.compile(rb"[\0-\x08\x0e-\x19]")


def format_by_suffix(name: str) -> str | None:
    found = _SUFFIX.search(name)
    return _SUFFIXES.get(found[1].lower()) if found else None


def check_one_format(files: Sequence[File]) -> None:
    largest = max(files, key=lambda file: file.size)
    main_format = format_by_suffix(largest.name)
    for file in files:
        formats = {format_by_suffix(file.name), main_format} - {None}
        if len(formats) > 1 and formats != {"csv", "tsv"}:
            raise DataError(
                f"{file.path} and {largest.path} are in different formats.\nGive each format "
                "its own --input, with a glob such as 'DIR/*.csv'."
            )


@functools.lru_cache(maxsize=1)  # Each format asks in turn about the same file.
def format_of(file: File, encoding: str | None) -> str | None:
    by_suffix = format_by_suffix(file.name)
    try:
        with open_bytes(file.path) as stream:
            block = stream.read(tar.BLOCK)
        if frames.declared_length(head := block[: frames.HEADER]) is not None:
            return "tfrecord"
        if tar.is_tar(block):
            return "webdataset"
        if head.startswith(b"PAR1") and (by_suffix == "parquet" or _BINARY.search(head)):
            return "parquet"
        with open_text(file.path, encoding) as text:
            head = text.read(4096)
    except DataError:
        return by_suffix
    if by_suffix != "tfrecord" and re.match(rb'\s*(\[\s*)?\{\s*"', head):
        return "json"
    if by_suffix or _BINARY.search(head):
        return by_suffix
    is_wide = len(re.findall(rb"[,;\t|]\S", head)) >= 100  # Then the first line may not end here.
    return "csv" if is_wide or re.search(rb"[,;\t|].*[\r\n]", head) else None
