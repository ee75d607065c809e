"""The pages of a column chunk, which Arrow does not show."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import pyarrow as pa

from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.pages import measure_deltas, measure_texts

BUFFER = 1 << 18  # Bytes read at a time for each column: a whole row group might not fit.

UNREADABLE = pa.ArrowException, LookupError, RecursionError, TypeError, ValueError
"""What a strange page raises. It is left to Arrow to say whether the file is damaged."""

_SMALL_CHUNK = 2 << 20
_SMALL_PAGE = 1 << 19  # A store sends this much sooner than it answers another request.
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3  # These numbers, and those of fields, are parquet.thrift's.
_DELTA_LENGTHS, _DELTA_PREFIXES, _INDICES = 6, 7, (2, 8)


class Page(NamedTuple):
    start: int  # Of what follows the header.
    stored: int
    size: int
    values: int  # With nulls and empty lists.
    encoding: int
    is_dictionary: bool = False
    # Only the second version of data pages has these:
    rows: int | None = None
    level_bytes: tuple[int, int] | None = None  # Of repetition and definition; not compressed.
    is_compressed: bool = True

    @property
    def has_indices(self) -> bool:
        return self.encoding in _INDICES


class ColumnChunk:
    """One column of a row group, from its `entry` in the footer and its `leaf` in the schema."""

    def __init__(self, file: IO[bytes], entry: Any, leaf: Any, is_local: bool) -> None:
        self._file, self._entry, self.leaf, self._is_local = file, entry, leaf, is_local
        self.values: int = max(entry.num_values, 0)
        self.size: int = max(entry.total_uncompressed_size, 0)
        self.has_dictionary = any("DICTIONARY" in encoding for encoding in entry.encodings)
        self.has_prefixes = "DELTA_BYTE_ARRAY" in entry.encodings  # Shared with the text before.
        self._pages = _pages_of(file, entry, 0 if is_local else _SMALL_PAGE)

    def pages(self) -> Iterator[Page]:
        """Each header is read once and only if asked for: in a store, it may cost a request."""
        self._pages, pages = itertools.tee(self._pages)
        return pages

    def reader_bytes(self) -> int:
        """What Arrow holds to read it: the dictionary, a page, and copies of that as stored."""
        if self.size <= _SMALL_CHUNK:
            return int(2 * self.size + min(self._entry.total_compressed_size, BUFFER))
        is_even, copies = not is_uneven(self.leaf), 1 if self._is_local else 2
        pages = list(itertools.islice(self.pages(), 2 if is_even else None))
        dictionary = sum(page.size for page in pages if page.is_dictionary)
        largest = max((page.size + copies * page.stored for page in pages), default=2 * self.size)
        return dictionary + largest + BUFFER

    def contents(self, page: Page) -> list[memoryview]:
        """A page's repetition levels, its definition levels, and its values."""
        codec, leaf = self._entry.compression, self.leaf
        self._file.seek(page.start)
        data = memoryview(self._file.read(page.stored))
        levels = []
        for size in page.level_bytes or ():
            levels.append(data[:size])
            data = data[size:]
        if page.is_compressed and codec != "UNCOMPRESSED" and data:
            size = page.size - sum(map(len, levels))
            data = memoryview(_decompress(data, size, codec)).cast("B")
        for most in () if levels else (leaf.max_repetition_level, leaf.max_definition_level):
            stop = 4 + int.from_bytes(data[:4], "little") if most and not page.is_dictionary else 0
            levels.append(data[4:stop])
            data = data[stop:]
        return [*levels, data]


def text_lengths(page: Page, values: memoryview) -> Ints:
    """The length of each text in a page that holds them itself."""
    if page.encoding not in (_DELTA_LENGTHS, _DELTA_PREFIXES):
        return measure_texts(values, page.values)
    lengths, rest = measure_deltas(values, page.values)
    if page.encoding == _DELTA_PREFIXES:
        lengths += measure_deltas(rest, page.values)[0]
    return lengths


def is_uneven(leaf: Any) -> bool:
    """Whether the rows of a column differ in size."""
    return bool(leaf.physical_type == "BYTE_ARRAY" or leaf.max_repetition_level)


def _pages_of(file: IO[bytes], entry: Any, least_jump: int) -> Iterator[Page]:
    """Ends early at a header that makes no sense. A jump makes a store read less far ahead."""
    starts = entry.dictionary_page_offset or 0, entry.data_page_offset
    at = min((start for start in starts if start > 0), default=0)
    end = at + entry.total_compressed_size
    size, values = entry.total_uncompressed_size, entry.num_values
    with contextlib.suppress(*UNREADABLE):
        while values > 0:
            if 0 < at - file.tell() < least_jump:
                file.read(at - file.tell())
            file.seek(at)
            page = _page(_read_struct(file), file.tell())
            at, size = page.start + page.stored, size - page.size
            values -= 0 if page.is_dictionary else page.values
            if at > end or min(size, values) < 0:
                break
            yield page


def _page(header: dict[int, Any], start: int) -> Page:
    own = header[{_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}[header[1]]]
    sizes = start, header[3], header[2], own[1]
    if header[1] != _DATA_V2:
        return Page(*sizes, own[2], is_dictionary=header[1] == _DICTIONARY)
    levels = int(own[6]), int(own[5])
    return Page(
        *sizes, own[4], rows=int(own[3]), level_bytes=levels, is_compressed=own.get(7, True)
    )


def _read_struct(file: IO[bytes]) -> dict[int, Any]:
    """Reads Thrift's compact protocol, as far as the headers of pages use it."""
    fields, field = dict[int, Any](), 0
    while tag := file.read(1)[0]:
        field, kind = field + (tag >> 4), tag & 15
        if tag < 16 or kind not in (1, 2, 5, 6, 8, 12):
            raise ValueError(tag)
        if kind in (1, 2):
            fields[field] = kind == 1
        elif kind == 12:
            fields[field] = _read_struct(file)
        elif kind == 8:  # The least and the greatest value, which may be long.
            file.seek(_read_varint(file) % (1 << 31), 1)
        else:
            fields[field] = _read_varint(file) // 2 % (1 << 31)  # No count or size is negative.
    return fields


def _read_varint(file: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        number |= ((byte := file.read(1)[0]) & 127) << shift
        if byte < 128:
            break
    return number


def _decompress(data: memoryview, size: int, codec: str) -> Any:
    try:
        if codec != "UNKNOWN":
            return pa.decompress(data, size, codec.lower().replace("lz4", "lz4_raw"))
        whole = bytearray()
        while data and len(whole) < size:  # pyarrow has no name for LZ4 in Hadoop's frames.
            part, stored = int.from_bytes(data[:4]), int.from_bytes(data[4:8])
            whole += pa.decompress(data[8 : 8 + stored], min(part, size), "lz4_raw")
            data = data[8 + stored :]
        return whole
    except OSError as error:
        raise ValueError(codec) from error
