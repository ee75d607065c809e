"""Opens a text file, whatever its compression and encoding, as a stream of UTF-8."""

import codecs
import contextlib
import functools
import io
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from preshuffle.errors import DataError
from preshuffle.formats.compression import Decompressed, compression_of
from preshuffle.formats.defects import Defect
from preshuffle.storage import storage_of

T = TypeVar("T")


class Utf8Stream(NamedTuple):
    read: Callable[[int], bytes]  # Gives about that many bytes, and none only at the end.
    offset: int | None  # Where it starts in the file. None if it is decompressed or transcoded.
    has_known_encoding: bool  # False if UTF-8 is only assumed.


def remembered(look: Callable[..., T]) -> Callable[..., T]:
    """Keeps what a function finds in a large `File`, of which every span asks the same."""
    kept = functools.lru_cache(maxsize=8)(look)
    return lambda file, *others: (kept if file.size > 1 << 20 else look)(file, *others)


@contextlib.contextmanager
def open_bytes(path: str) -> Iterator[io.BufferedReader]:
    """The file's content, decompressed. It is seekable only if the file is not compressed."""
    with storage_of(path).open(path) as file:
        compression = compression_of(file.read(8))
        file.seek(0)
        raw: Any = Decompressed(file, compression) if compression else file
        try:
            yield io.BufferedReader(raw)
        except Defect as defect:
            raise defect.error(path) from None


@contextlib.contextmanager
def open_text(
    path: str, encoding: str | None, start: int = 0, stop: int = 1 << 62
) -> Iterator[Utf8Stream]:
    """A byte-order mark overrides `encoding`. `start` and `stop` apply only to plain UTF-8."""
    with open_bytes(path) as stream:
        # Despite its home, this suits any text with a byte-order mark or an ASCII first character.
        detected = json.detect_encoding(stream.peek(4)[:4])
        is_known = encoding is not None or detected != "utf-8"
        if encoding is None or detected in ("utf-8-sig", "utf-16", "utf-32"):
            encoding = detected
        if detected == "utf-8-sig":
            start = max(start, len(stream.read(len(codecs.BOM_UTF8))))
        if encoding not in ("utf-8", "utf-8-sig"):
            yield Utf8Stream(_transcoder(stream, encoding, path), None, is_known)
        elif stream.seekable():
            stream.seek(start)
            yield Utf8Stream(lambda n: stream.read(min(n, stop - stream.tell())), start, is_known)
        else:
            yield Utf8Stream(stream.read, None, is_known)


def _transcoder(stream: io.BufferedReader, encoding: str, path: str) -> Callable[[int], bytes]:
    # An undecodable byte comes out as invalid UTF-8, so that only its own row is a bad record.
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")

    def read(size: int) -> bytes:
        try:
            return text.read(size // 2 + 1).encode(errors="surrogatepass")
        except UnicodeError as error:
            raise DataError(
                f"{path} is not valid {encoding}: {error}.\nName its encoding with --encoding, "
                f"or drop the damaged characters with `iconv -c -f {encoding} -t utf-8`."
            ) from None

    return read
