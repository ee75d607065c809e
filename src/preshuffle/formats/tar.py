"""Reads the members of a tar file in turn, and fails if it is cut off or damaged.

Python's `tarfile` takes a damaged or missing header for the end of the archive. It also holds the
GIL for 75 µs a member, which is more than all the rest of a build takes.
"""

import contextlib
import io
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from preshuffle.formats.decoding import open_bytes
from preshuffle.formats.defects import Defect
from preshuffle.formats.stand_ins import HEAD, stand_in

BLOCK = 512

_BUFFER = 1 << 20
_LONGEST_NOTE = 1 << 20
_LARGEST = 1 << 42  # A file system may refuse to seek much further.
_END = bytes(BLOCK)
_ADLER = 65_521  # The low half of Adler-32 is one more than the sum of the bytes, modulo this.
# The kinds of header. A note describes the member that follows it.
_PLAIN, _FOLDER, _WITHOUT_CONTENT = b"0\x007", b"5", b"123456"
_PAX, _LONG_NAME, _NOTES = b"x", b"L", b"xLKgV"
_SPARSE = {b"GNU.sparse.size", b"GNU.sparse.realsize"}
_TELLING = re.compile(b"path=|size=")  # Most notes give only a time.


class Member(NamedTuple):
    name: str
    start: int  # Where its first header lies, once the tar is decompressed.
    size: int
    is_plain: bool  # False for a link, a device or a sparse file.


def is_tar(head: bytes) -> bool:
    return len(head) == BLOCK and head[257:262] == b"ustar" and b"\0" in head


@contextlib.contextmanager
def open_tar(path: str, start: int = 0) -> Iterator["Tar"]:
    """Only a tar that is not compressed can have a `start`, which is that of a member."""
    with open_bytes(path) as stream:
        if not start and (other := stand_in(stream.peek(HEAD))):
            raise other
        if start:
            stream.seek(start)
        yield Tar(io.BufferedReader(stream, _BUFFER), start)


class Tar:
    """It only goes forward. Its methods raise a `Defect` that holds for the whole file."""

    def __init__(self, stream: io.BufferedReader, position: int) -> None:
        self._stream, self._position = stream, position
        self.is_compressed = not stream.seekable()

    def members(self) -> Iterator[Member]:
        """All but the folders. Tars that were joined end to end count as one."""
        has_ended, last = False, None
        while header := self._take(BLOCK):
            if header == _END or (has_ended and not any(header)):
                has_ended = True
                continue
            has_ended = False
            try:
                last, is_folder = self._member(header)
            except ValueError:
                break
            following = self._position + _padded(last.size)
            if not is_folder:
                yield last
            self._go_to(following)
        if not has_ended:
            where = f"after {last.name!r} begins" if last else "at its start"
            raise Defect(f"the tar is cut off or damaged {where}")

    def content(self, member: Member) -> bytes:
        """That of the member which was given last."""
        if len(data := self._take(member.size)) < member.size:
            raise Defect(f"the tar is cut off within {member.name!r}")
        return data

    def _member(self, header: bytes) -> tuple[Member, bool]:
        """Reads on through any notes. Also tells whether it is a folder."""
        start, notes = self._position - BLOCK, dict[bytes, bytes]()
        size = _checked_size(header)
        while (kind := header[156:157]) in _NOTES:
            if size > _LONGEST_NOTE:
                raise ValueError
            note = self._take(_padded(size))[:size]
            if kind == _PAX and _TELLING.search(note):
                notes |= _records_in(note)
            elif kind == _LONG_NAME:
                notes[b"path"] = _text(note)
            size = _checked_size(header := self._take(BLOCK))
        name = notes.get(b"path") or _name_in(header)
        if kind in _WITHOUT_CONTENT:
            size = 0
        elif b"size" in notes:
            size = _natural(notes[b"size"], 10)
        if size > _LARGEST:
            raise ValueError
        is_plain = kind in _PLAIN and _SPARSE.isdisjoint(notes)
        member = Member(name.decode(errors="surrogateescape"), start, size, is_plain)
        return member, kind == _FOLDER or name.endswith(b"/")

    def _take(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        return data

    def _go_to(self, position: int) -> None:
        if position - self._position > _BUFFER and not self.is_compressed:
            self._position = self._stream.seek(position)
        while self._position < position and self._take(min(position - self._position, _BUFFER)):
            pass


def _padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _natural(digits: bytes, base: int) -> int:
    if (number := int(digits.strip(b" \0") or b"0", base)) < 0:
        raise ValueError
    return number


def _checked_size(header: bytes) -> int:
    """Raises a `ValueError` unless the header has its checksum, in which that counts as spaces."""
    checksum, size = header[148:156], header[124:136]
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(checksum) + 8 * ord(" ")
    if len(header) < BLOCK or (total - _natural(checksum, 8)) % _ADLER:
        raise ValueError
    return int.from_bytes(size[1:]) if size[0] == 0x80 else _natural(size, 8)


def _name_in(header: bytes) -> bytes:
    folder = _text(header[345:500]) if header[257:263] == b"ustar\0" else b""
    name = _text(header[:100])
    return folder + b"/" + name if folder else name


def _records_in(note: bytes) -> dict[bytes, bytes]:
    """Each is `LENGTH KEY=VALUE` and a line feed, and its length counts all of that."""
    records, at = {}, 0
    while at < len(note) and note[at]:
        space = note.index(b" ", at)
        if (end := at + int(note[at:space])) <= space:
            raise ValueError
        key, _, value = note[space + 1 : end - 1].partition(b"=")
        records[key], at = value, end
    return records
