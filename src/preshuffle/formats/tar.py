"""Reads the members of a tar file in turn, and fails if it is cut off or damaged."""

import contextlib
import io
import tarfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from preshuffle.formats.decoding import open_bytes
from preshuffle.formats.defects import Defect
from preshuffle.formats.stand_ins import HEAD, stand_in
from preshuffle.storage import storage_of

_LONGEST_HEADER = 1 << 20  # `tarfile` reads a long name or a pax header whole.
_STEP = 1 << 20  # A shorter stretch of a remote file costs less to read than to jump over.
_END = bytes(tarfile.BLOCKSIZE)


class Member(NamedTuple):
    name: str
    start: int  # Where its header lies, once the tar is decompressed.
    size: int
    is_plain: bool  # False for a link, a device or a sparse file.


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


@contextlib.contextmanager
def open_tar(path: str, start: int = 0) -> Iterator["Tar"]:
    """Only a tar that is not compressed can have a `start`, which is that of a member."""
    with open_bytes(path) as stream:
        if not start and (other := stand_in(stream.peek(HEAD))):
            raise other
        yield Tar(stream, start, is_local=storage_of(path).local)


class Tar:
    """It only goes forward. Its methods raise a `Defect` that holds for the whole file."""

    def __init__(self, stream: io.BufferedReader, start: int, *, is_local: bool) -> None:
        self._file = _Forward(stream, 0 if is_local else _STEP)
        self._file.seek(start)

    @property
    def is_compressed(self) -> bool:
        return not self._file.can_jump

    def members(self) -> Iterator[Member]:
        """All but the folders. Tars that were joined end to end count as one."""
        yield from self._archive()
        while self._file.skip_zeros():
            yield from self._archive()

    def content(self, member: Member) -> bytes:
        """That of the member which was given last."""
        if len(data := self._file.take(member.size)) < member.size:
            raise Defect(f"the tar is cut off within {member.name!r}")
        return data

    def _archive(self) -> Iterator[Member]:
        where = "at its start"
        try:
            archive: Any = tarfile.TarFile(fileobj=self._file, encoding="utf-8")  # type: ignore[arg-type]
            while info := archive.next():
                archive.members.clear()  # It would keep them all.
                where = f"after {info.name!r}"
                if not info.isdir():
                    is_plain = info.isreg() and not info.issparse()
                    yield Member(info.name, info.offset, info.size, is_plain)
        except (tarfile.TarError, ValueError, OverflowError) as error:
            raise Defect(f"the tar is cut off or damaged {where} ({error})") from None
        if self._file.last != _END:  # `tarfile` takes any header that it cannot read for the end.
            raise Defect(f"the tar is cut off or damaged {where}")


class _Forward:
    """What `tarfile` asks of a file, also of one that is being decompressed."""

    def __init__(self, stream: io.BufferedReader, least_jump: int) -> None:
        self._stream, self._least_jump, self._position = stream, least_jump, 0
        self.can_jump = stream.seekable()
        self.last = b""  # What `read` has given last.

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LONGEST_HEADER:
            raise ValueError(f"a header has {size:,} bytes")
        self.last = self.take(size)
        return self.last

    def take(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        return data

    def seek(self, position: int) -> None:
        if position < self._position:
            raise ValueError("a member has a negative size")
        if self.can_jump and position - self._position >= self._least_jump:
            self._position = self._stream.seek(position)
        while self._position < position and self.take(min(position - self._position, _STEP)):
            pass

    def skip_zeros(self) -> bool:
        """False at the end. Getting there also checks the sum of a compressed stream."""
        while ahead := self._stream.peek(1):
            if rest := ahead.lstrip(b"\0"):
                self.take(len(ahead) - len(rest))
                return True
            self.take(len(ahead))
        return False
