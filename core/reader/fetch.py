"""Reads the records of given batches from each kind of shard."""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from preshuffle import kernel
from preshuffle.arrays import Bytes, Ints, bounds_of
from preshuffle.formats import frames
from preshuffle.formats.compression import DamagedStream, Inflater
from preshuffle.manifest import Shard
from preshuffle.options import Options
from preshuffle.reader.locations import Locations
from preshuffle.reader.reorder import GZIP_WINDOW
from preshuffle.reader.snapshot import Snapshot
from preshuffle.reader.threads import map_reads
from preshuffle.storage import storage_of


class Fetcher(ABC):
    def __init__(self, snapshot: Snapshot, shards: Sequence[Shard]) -> None:
        self._snapshot, self._shards = snapshot, shards
        self._storage = storage_of(snapshot.root)
        self._files = contextlib.ExitStack()

    @abstractmethod
    def fetch(self, batches: Locations) -> list[bytes]:
        """The batches' records, end to end, with their checksums checked."""

    def close(self) -> None:
        self._files.close()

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

    def fetch(self, batches: Locations) -> list[bytes]:
        runs = _runs(batches, "offset", "length")
        pieces = map_reads(self._snapshot.root, self._read, runs)
        return self._unframe(pieces, batches, batches["length"])

    def _read(self, run: tuple[int, int, int]) -> bytes:
        shard, offset, size = run
        return self._snapshot.use(self._shards[shard], lambda p: self._range(p, offset, size))

    def _range(self, path: str, offset: int, size: int) -> bytes:
        with self._storage.open(path) as file:
            file.seek(offset)
            return file.read(size)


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
            file = self._snapshot.use(self._shards[shard], self._storage.open)
            self._stream = Inflater(self._files.enter_context(file))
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
