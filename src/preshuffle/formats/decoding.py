"""Opens a text file, whatever its compression, as a stream of UTF-8."""

import codecs
import contextlib
import functools
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from preshuffle.errors import DataError
from preshuffle.formats.compression import Decompressed, compression_of
from preshuffle.formats.defects import Defect
from preshuffle.storage import storage_of

T = TypeVar("T")

UNDECODABLE = Defect(
    "it has bytes that are not valid text",
    "If the file is not UTF-8, name its encoding with --encoding, such as cp1252 or utf-16. "
    "Or correct the line.",
)


class Utf8Stream(NamedTuple):
    read: Callable[[int], bytes]  # Gives about that many bytes, and none only at the end.
    offset: int | None  # Where it starts in the file. None if it is decompressed or transcoded.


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
    """Without an `encoding`, it is UTF-8. Only plain UTF-8 can have a `start` and a `stop`."""
    with open_bytes(path) as stream:
        if encoding not in (None, "utf-8", "utf-8-sig"):
            yield Utf8Stream(_transcoder(stream, encoding, path), None)
            return
        # This is "utf-8-sig" without the decoding, because offsets and copied lines need the bytes.
        if stream.peek(3).startswith(codecs.BOM_UTF8):
            start = max(start, len(stream.read(3)))
        if stream.seekable():
            stream.seek(start)
            yield Utf8Stream(lambda size: stream.read(min(size, stop - stream.tell())), start)
        else:
            yield Utf8Stream(stream.read, None)


def _transcoder(
    stream: io.BufferedReader, encoding: str | None, path: str
) -> Callable[[int], bytes]:
    # An undecodable byte comes out as invalid UTF-8, so that only its own row is a bad record.
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")

    def read(size: int) -> bytes:
        try:
            return text.read(size // 2 + 1).encode(errors="surrogatepass")
        except UnicodeError as error:
            raise DataError(
                f"{path} is not valid {encoding}: {error}.\nName its encoding with --encoding, "
                f"or drop the damaged characters with `iconv -c -f {encoding} -t utf-8`, and then "
                "leave out that flag."
            ) from None

    return read
