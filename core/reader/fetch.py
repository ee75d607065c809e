"""Reads the records of given batches from each kind of shard."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from preshuffle import kernel
from preshuffle.arrays import Bytes, Ints, bounds_of
from preshuffle.formats import frames
from preshuffle.formats.array_record import ArrayRecordFile
from preshuffle.formats.compression import DamagedStream, Inflater
from preshuffle.manifest import Shard
from preshuffle.options import Options
from preshuffle.reader.locations import Locations
from preshuffle.reader.reorder import GZIP_WINDOW, OPEN_ARRAY_RECORDS
from preshuffle.reader.snapshot import Snapshot

_LONGEST_PREAD = 1 << 30  # One system call may return less than a longer one asks for.


class Fetcher(ABC):
    _most_open = 64

    def __init__(self, snapshot: Snapshot, shards: Sequence[Shard]) -> None:
        self._snapshot, self._shards = snapshot, shards
        self._storage = snapshot.storage
        self._files: dict[int, Any] = {}  # By shard, the one last used at the end.

    @abstractmethod
    def fetch(self, batches: Locations) -> list[bytes]:
        """The batches' records, end to end, with their checksums checked."""

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _file(self, shard: int, opener: Callable[[str], Any]) -> Any:
        if (file := self._files.pop(shard, None)) is None:
            if len(self._files) == self._most_open:
                self._files.pop(next(iter(self._files))).close()
            file = self._snapshot.use(self._shards[shard], opener)
        self._files[shard] = file
        return file

    def _unframe(self, pieces: list[bytes], batches: Locations, lengths: Ints) -> list[bytes]:
        """Cuts up TFRecord frames, which must fill batches of these lengths exactly."""
        data = np.frombuffer(b"".join(pieces), np.uint8)
        rows, bounds = bounds_of(batches["examples"]), bounds_of(lengths)
        offsets, fault = frames.scan(data, max_count=int(rows[-1]), max_length=len(data))
        sound = len(offsets) - 1
        wrong = (rows > sound) | (offsets[np.minimum(rows, sound)] != bounds)
        if wrong.any():
            number = int(wrong.argmax()) - 1
            batch = batches[number]
            problem = f"the batch at offset {batch['offset']} is not the one that its index lists"
            if fault and sound < rows[number + 1]:
                record = batch["first"] + sound - rows[number] + 1
                offset = batch["offset"] + offsets[-1] - bounds[number]
                problem = f"record {record:,} at offset {offset} does not match its checksum"
            raise self._snapshot.damaged(self._shards[batch["shard"]], problem)
        return _payloads(data, offsets)


class _Plain(Fetcher):
    """Reads exactly the batches' bytes, and neighbours with one request."""

    _summed, _crc = (-1, 0), 0

    def fetch(self, batches: Locations) -> list[bytes]:
        runs = _runs(batches, "offset", "length")
        pieces = self._storage.each(self._read, runs)
        records = self._unframe(pieces, batches, batches["length"])
        for (shard, offset, _), piece in zip(runs, pieces, strict=True):
            self._sum(shard, offset, piece)
        return records

    def _sum(self, shard: int, offset: int, piece: bytes) -> None:
        """Holds a shard that is read from end to end against its checksum, where that helps.

        Another build's shard has sound records, too. Its batches would not end where the index
        says, unless all records have one size.
        """
        file = self._shards[shard]
        if offset == 0 and file.size % file.examples == 0:
            self._summed, self._crc = (shard, 0), 0
        if self._summed == (shard, offset):
            self._crc = frames.crc32c(piece, self._crc)
            self._summed = shard, offset + len(piece)
            if self._summed[1] == file.size and f"{self._crc:08x}" != file.crc32c:
                raise self._snapshot.damaged(file, "it does not match its checksum")

    def _read(self, run: tuple[int, int, int]) -> bytes:
        shard, offset, size = run
        if self._storage.local and size < _LONGEST_PREAD:
            return os.pread(self._file(shard, self._storage.open).fileno(), size, offset)
        return self._snapshot.use(
            self._shards[shard], lambda path: self._storage.read_range(path, offset, size)
        )


class _ArrayRecords(Fetcher):
    _most_open = OPEN_ARRAY_RECORDS

    def fetch(self, batches: Locations) -> list[bytes]:
        records: list[bytes] = []
        for shard, first, count in _runs(batches, "first", "examples"):
            file = self._file(shard, ArrayRecordFile)
            if len(file) != self._shards[shard].examples:
                raise self._snapshot.damaged(self._shards[shard], f"it has {len(file):,} records")
            records += file.payloads(first, first + count)
        return records


class _Gzip(Fetcher):
    """Inflates a shard from its start, and keeps the window in which batches may come."""

    _shard, _base = -1, 0

    def fetch(self, batches: Locations) -> list[bytes]:
        columns = batches[["shard", "offset", "length", "first", "examples"]].tolist()
        pieces = [
            self._read(
                shard, offset, None if first + count == self._shards[shard].examples else size
            )
            for shard, offset, size, first, count in columns
        ]
        return self._unframe(pieces, batches, np.array([len(piece) for piece in pieces]))

    def _read(self, shard: int, offset: int, size: int | None) -> bytes:
        """Without a size, all that is left."""
        if shard != self._shard or offset < self._base:
            self.close()
            self._stream = Inflater(self._file(shard, self._storage.open))
            self._shard, self._base, self._window = shard, 0, bytearray()
        while True:
            passed = min(offset - offset % GZIP_WINDOW - self._base, len(self._window))
            del self._window[:passed]
            self._base += passed
            start = offset - self._base
            stop = None if size is None else start + size
            if (stop is not None and stop <= len(self._window)) or not self._inflate():
                return bytes(memoryview(self._window)[start:stop])

    def _inflate(self) -> bool:
        try:
            more = self._stream.read(1 << 18) or b""
        except DamagedStream as damage:
            raise self._snapshot.damaged(self._shards[self._shard], str(damage)) from None
        self._window += more
        return bool(more)


def fetcher_for(options: Options) -> type[Fetcher]:
    if options.format == "array-record":
        return _ArrayRecords
    return _Gzip if options.compression == "gzip" else _Plain


def _runs(batches: Locations, start: str, size: str) -> list[tuple[int, int, int]]:
    """Joins batches that follow each other in a shard: (shard, start, size) in the given units."""
    shards, starts, sizes = batches["shard"], batches[start], batches[size]
    apart = (shards[1:] != shards[:-1]) | (starts[1:] != (starts + sizes)[:-1])
    firsts = np.flatnonzero(np.append(True, apart))
    columns = shards[firsts], starts[firsts], np.add.reduceat(sizes, firsts)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _payloads(data: Bytes, offsets: Ints) -> list[bytes]:
    if kernel.compiled is None:
        whole = data.tobytes()
        return [whole[a + frames.HEADER : b - 4] for a, b in itertools.pairwise(offsets.tolist())]
    found: list[bytes] = kernel.compiled.list_payloads(data, offsets)
    return found
