"""Reads the payloads of given batches from plain or compressed files."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from preshuffle.dataset.index import BatchLocations
from preshuffle.dataset.manifest import Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.formats.compression import Decompressed
from preshuffle.formats.defects import Defect
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Bytes, Ints, bounds_of
from preshuffle.outputs.fetcher import Fetcher, runs_of

# A compressed file cannot seek, so a reshuffled batch moves only within this many uncompressed
# bytes. Never change it: a saved run would resume in another order.
WINDOW = 16 << 20

_LONGEST_PREAD = 1 << 30  # One system call may return less than a longer one asks for.


class Framing(NamedTuple):
    """How a format tells its payloads apart."""

    # The offsets of at most this many sound payloads, and whether a damaged one follows them.
    scan: Callable[[Bytes, int], tuple[Ints, bool]]
    records: Callable[[Bytes, Ints], list[bytes]]  # What the reader gives for those payloads.
    has_checksums: bool


class _StreamFetcher(Fetcher):
    def __init__(self, dataset: StoredDataset, shards: Sequence[Shard], framing: Framing) -> None:
        super().__init__(dataset, shards)
        self._framing = framing

    def _unframe(self, pieces: list[bytes], batches: BatchLocations, lengths: Ints) -> list[bytes]:
        """The records in these pieces, which must fill batches of these lengths exactly."""
        data = np.frombuffer(b"".join(pieces), np.uint8)
        rows, bounds = bounds_of(batches["examples"]), bounds_of(lengths)
        offsets, fault = self._framing.scan(data, int(rows[-1]))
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
            raise self._dataset.damaged(self._shards[batch["shard"]], problem)
        return self._framing.records(data, offsets)


class PlainFetcher(_StreamFetcher):
    """Reads only the batches' bytes. Neighbouring batches share one request."""

    _summed, _crc = (-1, 0), 0

    def fetch(self, batches: BatchLocations) -> list[bytes]:
        runs = runs_of(batches, "offset", "length")
        pieces = self._storage.each(self._read, runs)
        records = self._unframe(pieces, batches, batches["length"])
        for (shard, offset, _), piece in zip(runs, pieces, strict=True):
            self._sum(shard, offset, piece)
        return records

    def _sum(self, shard: int, offset: int, piece: bytes) -> None:
        """Checks a shard's own checksum, if it is read whole and its records could not tell.

        A shard from another build has sound records too. We usually notice it because its batches
        do not end where the index says, but records of one size always fit the index.
        """
        file = self._shards[shard]
        if offset == 0 and (file.size % file.examples == 0 or not self._framing.has_checksums):
            self._summed, self._crc = (shard, 0), 0
        if self._summed == (shard, offset):
            self._crc = frames.crc32c(piece, self._crc)
            self._summed = shard, offset + len(piece)
            if self._summed[1] == file.size and f"{self._crc:08x}" != file.crc32c:
                raise self._dataset.damaged(file, "it does not match its checksum")

    def _read(self, run: tuple[int, int, int]) -> bytes:
        shard, offset, size = run
        if self._storage.local and size < _LONGEST_PREAD:
            return os.pread(self._file(shard, self._storage.open).fileno(), size, offset)
        return self._dataset.use(
            self._shards[shard], lambda path: self._storage.read_range(path, offset, size)
        )


class CompressedFetcher(_StreamFetcher):
    """Inflates a shard from its start, and keeps the window in which batches may come."""

    _shard, _base = -1, 0

    def fetch(self, batches: BatchLocations) -> list[bytes]:
        columns = batches[["shard", "offset", "length", "first", "examples"]].tolist()
        pieces = [
            self._read(
                shard, offset, None if first + count == self._shards[shard].examples else size
            )
            for shard, offset, size, first, count in columns
        ]
        return self._unframe(pieces, batches, np.array([len(piece) for piece in pieces]))

    def _read(self, shard: int, offset: int, size: int | None) -> bytes:
        """The inflated bytes at an offset. Without a size, reads to the end of the shard."""
        if shard != self._shard or offset < self._base:
            self.close()
            # The reader of zlib is the faster one, and it takes gzip that has no padding.
            codec = self._dataset.output_options.compression.replace("gzip", "zlib")
            self._stream = Decompressed(self._file(shard, self._storage.open), codec)
            self._shard, self._base, self._window = shard, 0, bytearray()
        while True:
            passed = min(offset - offset % WINDOW - self._base, len(self._window))
            del self._window[:passed]
            self._base += passed
            start = offset - self._base
            stop = None if size is None else start + size
            if (stop is not None and stop <= len(self._window)) or not self._inflate():
                return bytes(memoryview(self._window)[start:stop])

    def _inflate(self) -> bool:
        try:
            more = self._stream.read(1 << 18) or b""
        except Defect as damage:
            raise self._dataset.damaged(self._shards[self._shard], str(damage)) from None
        self._window += more
        return bool(more)
