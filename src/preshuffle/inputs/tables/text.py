"""Opens a file of text, whatever its compression and encoding, as a stream of UTF-8."""

import codecs
import contextlib
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.storage import storage_of

# Topics of notes: a file has rows that are no UTF-8, or has rows beyond ASCII that are.
NOT_UTF8, MIXED = "not utf-8", "utf-8"

_STEP = 1 << 16
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bz2>BZh[1-9](1AY|\x17rE))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd)|(?P<lz4>\x04\x22\x4d\x18)|(?P<zip>PK\x03\x04)"
)
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}

# What cannot be decoded becomes a byte that is no UTF-8, so that only its row is bad.
codecs.register_error("preshuffle.spoil", lambda error: ("\udcff", error.end))


class Text(NamedTuple):
    read: Callable[[int], bytes]  # Gives about that many bytes, and none only at the end.
    start: int  # The offset of the text, after a byte-order mark.
    is_plain: bool  # Whether the file holds these very bytes, so that it can be cut.
    is_declared: bool  # Whether a mark or a flag named the encoding.


@contextlib.contextmanager
def open_bytes(path: str) -> Iterator[tuple[BinaryIO, bool]]:
    """The file's content, and whether it had to be decompressed."""
    with storage_of(path).open(path) as file:
        magic = _MAGIC.match(file.read(8))
        file.seek(0)
        if not magic:
            yield file, False
            return
        import lzma
        import zipfile

        try:
            with _decompress(file, str(magic.lastgroup), path) as stream:
                yield stream, True
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise DataError(
                f"{path}: the compressed data is corrupt or cut off ({error}).\n"
                "Restore the file from its source, or write it again."
            ) from None


def _decompress(file: BinaryIO, method: str, path: str) -> Any:
    import bz2
    import gzip
    import lzma
    import zipfile

    if method in ("zstd", "lz4"):
        return pa.CompressedInputStream(pa.PythonFile(file, mode="r"), method)
    if method != "zip":
        return {"gzip": gzip, "bz2": bz2, "xz": lzma}[method].open(file)
    archive = zipfile.ZipFile(file)
    members = [x for x in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX/)", x)]
    if len(members) == 1:
        with contextlib.suppress(RuntimeError):  # A password, or a method that Python lacks.
            return archive.open(members[0])
    raise DataError(
        f"{path} is a workbook, or an archive that is not one plain table.\n"
        "Save the sheet as CSV, or unpack the archive."
    )


@contextlib.contextmanager
def open_text(
    path: str, encoding: str | None, start: int = 0, stop: int | None = None
) -> Iterator[Text]:
    """`start` and `stop` apply only to a plain file, since no other is cut."""
    with open_bytes(path) as (stream, is_compressed):
        head = stream.read(_STEP)
        mark = next((mark for mark in _MARKS if head.startswith(mark)), b"")
        encoding = _MARKS.get(mark) or encoding or _wide_encoding(head)
        is_plain = not is_compressed and encoding in (None, "utf-8")
        pending, left = head[len(mark) :], 1 << 62
        if is_plain:
            pending, left = (
                b"",
                (left if stop is None else stop) - stream.seek(max(start, len(mark))),
            )

        def read(size: int) -> bytes:
            nonlocal pending, left
            if pending:
                data, pending = pending[:size], pending[size:]
                return data
            data = stream.read(min(size, left))
            left -= len(data)
            return data

        is_utf8 = encoding in (None, "utf-8")
        reader = read if is_utf8 else _transcoded(read, str(encoding), path)
        yield Text(reader, len(mark), is_plain, encoding is not None)


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 without a mark shows in the zero half of its ASCII characters."""
    even, odd = head[0:512:2].count(0), head[1:512:2].count(0)
    if 4 * max(even, odd) > len(head[:512]) and 8 * min(even, odd) < max(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _transcoded(read: Callable[[int], bytes], encoding: str, path: str) -> Callable[[int], bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("preshuffle.spoil")

    def read_utf8(size: int) -> bytes:
        while True:
            data = read(size)
            try:
                text = decoder.decode(data, final=not data)
                if text or not data:
                    return text.encode(errors="surrogateescape")
            except UnicodeError as error:
                raise DataError(f"{path} is not {encoding}: {error}.\nCheck --encoding.") from None

    return read_utf8
