"""ArrayRecord files, through the library of that name, which opens only paths."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from preshuffle.errors import DataError, PreshuffleError
from preshuffle.formats.defects import RESTORE, too_large
from preshuffle.formats.limits import Limits
from preshuffle.formats.stand_ins import HEAD, refuse_stand_in
from preshuffle.kernel import frames
from preshuffle.storage import storage_of

MAGIC = bytes.fromhex("83af70d10d884a3f")  # How each file starts.

# TFDS and Grain read single records, so each record is a group of its own. Compressing such a group
# would gain little, and the file's bytes would then depend on the compressor's version.
_WRITING = "group_size:1,uncompressed"
_READING = "readahead_buffer_size:1M,max_parallelism:1"


def _library() -> Any:
    from array_record.python import array_record_module

    return array_record_module


def write_array_record(path: str, blocks: Iterable[pa.Array]) -> None:
    """Writes the payloads of framed records to a local file."""
    try:
        with contextlib.closing(_library().ArrayRecordWriter(path, _WRITING)) as writer:
            for records in blocks:
                for payload in frames.payloads(records).to_pylist():
                    writer.write(payload)
    except RuntimeError as error:
        raise PreshuffleError(
            f"Cannot write {path}: {_first_line(error)}.\nCheck that its disk has room."
        ) from None


class ArrayRecordFile(contextlib.AbstractContextManager["ArrayRecordFile"]):
    """An open file's records, by their numbers. A remote file is read from a temporary copy."""

    def __init__(self, path: str, name: str | None = None) -> None:
        self._name, storage = name or path, storage_of(path)
        with contextlib.ExitStack() as stack:
            with storage.open(path) as source:
                refuse_stand_in(source.read(HEAD), self._name)
                if not storage.local:
                    source.seek(0)
                    copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="preshuffle-"))
                    shutil.copyfileobj(source, copy, 1 << 20)
                    copy.flush()
                    path = copy.name
            with self._checked():
                self._reader = _library().ArrayRecordReader(path, _READING)
                if not self._reader.ok():
                    self._reader.close()  # The library raises the cause only on closing.
                    raise RuntimeError("it has no index")
            self._cleanup = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return int(self._reader.num_records())

    def close(self) -> None:
        # The library raises the error of a failed read again on closing.
        with self._cleanup, contextlib.suppress(RuntimeError):
            self._reader.close()

    def payloads(self, start: int, stop: int) -> list[bytes]:
        with self._checked():
            return list(self._reader.read(start, stop)) if start < stop else []

    def blocks(
        self, limits: Limits, start: int = 0, stop: int | None = None
    ) -> Iterator[tuple[int, pa.LargeBinaryArray]]:
        """Yields (number of the first record, framed records), in blocks within the limits."""
        stop = len(self) if stop is None else stop
        while start < stop:
            payloads, size = list[bytes](), 0
            with self._checked():
                self._reader.seek(start)
                # A record's size is unknown until it is read, so records are read one at a time.
                for number in range(start, min(stop, start + limits.block_rows)):
                    payloads.append(payload := self._reader.read())
                    if len(payload) > limits.max_length:
                        place = f"{self._name}, record {number + 1:,}"
                        raise too_large(len(payload), limits.max_length).error(place)
                    if (size := size + len(payload) + frames.FRAMING) >= limits.block_bytes:
                        break
            yield start, frames.frame(pa.array(payloads, pa.large_binary()))
            start += len(payloads)

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, IndexError, ValueError) as error:
            raise DataError(
                f"{self._name} is damaged, or is not an ArrayRecord file: {_first_line(error)}.\n"
                + RESTORE
            ) from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
