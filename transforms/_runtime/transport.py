"""How parcels get from one worker to another.

For each parcel, a *ticket* passes through Beam's `GroupByKey`. It is the parcel itself, or says in
which file the parcel lies.
"""

import contextlib
import errno
import itertools
import os
import struct
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from preshuffle.errors import PreshuffleError
from preshuffle.kernel.arrays import slices_within, unpack
from preshuffle.options.memory import LARGE_RECORD, MIB
from preshuffle.records.block import (
    Block,
    Parcel,
    read_streams,
    serialized,
    sizes_of,
    stream_size,
    with_columns,
    without,
    write_stream,
)
from preshuffle.records.pointers import POINTERS, evict, paths_of, payloads_of, pointers
from preshuffle.storage import join, storage_of
from preshuffle.transforms._runtime.shelf import Shelf

_STRETCH = struct.Struct("<16sQQ")  # A file's name, an offset and a size.


class Transport:
    """Hands the blocks themselves to the runner's shuffle."""

    def park(self, block: Block) -> Block:
        """Makes a block light while it waits for the class counts.

        Payloads that it points to are left behind, because reading them again costs less than
        shuffling them.
        """
        in_place = "file" in block.examples.column_names
        return Block(block.key, without(block.examples, "payload")) if in_place else block

    def fetch(self, block: Block, *, evicting: bool) -> Block:
        """Loads the payloads of a parked block, so that they can be sent to their ranges."""
        examples = block.examples
        if "file" not in examples.column_names:
            return block
        loaded = with_columns(without(examples, *POINTERS), payload=payloads_of(examples))
        if evicting:
            evict(examples)
        return Block(block.key, loaded)

    def send(self, exchange: str, parcels: Iterable[Parcel]) -> Iterator[tuple[int, bytes]]:
        """Yields keys with their tickets. `exchange` names the shuffle that they belong to."""
        for parcel in parcels:
            write_stream(sink := pa.BufferOutputStream(), parcel.rows)
            yield parcel.key, bytes(sink.getvalue())

    def receive(self, tickets: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        return (rows for ticket in tickets for rows in pa.ipc.open_stream(ticket))

    def release(self, tickets: Iterable[bytes]) -> None:
        """Frees parcels that have been dealt with."""

    def hold_at_most(self, nbytes: int) -> None:
        """Keeps no more parcels than this in memory from now on. Call it between stages."""


@dataclass(frozen=True)
class StoreTransport(Transport):
    """Keeps large parcels in a folder that every worker reaches, such as one in an object store.

    Flink and Spark copy and sort each byte several times in the JVM, which costs far more than all
    the rest of a build. Here a worker writes the parcels of a block as one file, and each receiver
    reads its own stretch of that. A repeated bundle writes a new file, and no file is deleted
    before the commit, so any step can be retried.
    """

    folder: str
    renew_lease: Callable[[], None] = lambda: None  # Keeps other builds from clearing the folder.
    file_bytes: int = 64 * MIB  # What a sender holds before it writes.
    least_bytes: int = 64 << 10  # Less than this is not worth a request.

    def send(self, exchange: str, parcels: Iterable[Parcel]) -> Iterator[tuple[int, bytes]]:
        waiting = iter(parcels)
        for first in waiting:
            sink, stretches = pa.BufferOutputStream(), []
            for parcel in itertools.chain([first], waiting):
                start = sink.tell()
                write_stream(sink, parcel.rows)
                stretches.append((parcel.key, start, sink.tell() - start))
                if sink.tell() >= self.file_bytes:
                    break
            if len(data := sink.getvalue()) < self.least_bytes:
                yield from ((key, bytes(data[at : at + size])) for key, at, size in stretches)
                continue
            name = uuid.uuid4()  # Random names also spread the requests over a store's partitions.
            self.renew_lease()
            storage_of(self.folder).write(join(self.folder, name.hex), data.to_pybytes())
            yield from ((key, _STRETCH.pack(name.bytes, *rest)) for key, *rest in stretches)

    def receive(self, tickets: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        storage, held = storage_of(self.folder), list(tickets)

        def load(ticket: bytes) -> bytes:
            if len(ticket) != _STRETCH.size:  # Any Arrow stream is longer.
                return ticket
            name, offset, size = _STRETCH.unpack(ticket)
            return storage.read_range(join(self.folder, name.hex()), offset, size)

        sizes = [_STRETCH.unpack(x)[2] if len(x) == _STRETCH.size else 0 for x in held]
        for some in slices_within(np.array(sizes), self.file_bytes):
            yield from super().receive(storage.each(load, held[some]))


@dataclass(frozen=True)
class SpillTransport(Transport):
    """Keeps blocks in files, because Beam's local runner holds in memory all that it is given.

    Each worker appends a key's parcels to one file, and only that file's name passes through Beam.
    This relies on the local runner never repeating a bundle. Rows, which no pointer can stand for,
    stay on the shelf while it has room.
    """

    folder: str
    shelf: Shelf = field(default_factory=Shelf)

    def park(self, block: Block) -> Block:
        examples = block.examples
        if "size" in examples.column_names:  # Only bytes can be pointed to.
            return block
        if "file" not in examples.column_names or not storage_of(paths_of(examples)[0]).local:
            path = self._parking(block)
            with _appending(path) as file:
                file.write(unpack(examples["payload"])[0].data)
            examples = with_columns(examples, **pointers(path, 0, sizes_of(examples)))
        return Block(block.key, without(examples, "payload"))

    def fetch(self, block: Block, *, evicting: bool) -> Block:
        if sizes_of(block.examples).mean() >= LARGE_RECORD:
            return block  # Only pointers are shuffled; each record is read when its turn comes.
        is_parked = os.path.exists(self._parking(block))
        loaded = super().fetch(block, evicting=evicting and not is_parked)
        if is_parked:
            os.remove(self._parking(block))
        return loaded

    def send(self, exchange: str, parcels: Iterable[Parcel]) -> Iterator[tuple[int, bytes]]:
        for parcel in parcels:
            name = f"{exchange}-{parcel.key}-{threading.get_ident()}.arrows"
            ticket = os.fsencode(path := os.path.join(self.folder, name))
            rows, held = parcel.rows, self.shelf.parcels
            is_new = ticket not in held and not os.path.exists(path)
            size = stream_size(rows)
            if "size" in rows.column_names and (lent := self.shelf.lend(size)):
                held.setdefault(ticket, []).append(serialized(rows, lent))
            else:
                with _appending(path) as file:
                    if size > MIB:
                        write_stream(file, rows)
                    else:  # A copy costs less than a write for each column.
                        file.write(serialized(rows, pa.allocate_buffer(size)))
            if is_new:
                yield parcel.key, ticket

    def receive(self, tickets: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        for path in tickets:
            yield from super().receive(held := self.shelf.parcels.get(path, []))
            if not held or os.path.exists(path):
                yield from read_streams(path)

    def release(self, tickets: Iterable[bytes]) -> None:
        for path in tickets:
            if not self.shelf.parcels.pop(path, None) or os.path.exists(path):
                os.remove(path)

    def hold_at_most(self, nbytes: int) -> None:
        for path in self.shelf.shrink(nbytes):
            with _appending(os.fsdecode(path)) as file:
                file.writelines(self.shelf.parcels.pop(path))
        pa.default_memory_pool().release_unused()  # NumPy cannot use what Arrow has freed.

    def _parking(self, block: Block) -> str:
        return os.path.join(self.folder, f"block-{block.key}.payloads")


@contextlib.contextmanager
def _appending(path: str) -> Iterator[BinaryIO]:
    # No file stays open, so a low limit on open files is no obstacle.
    try:
        with open(path, "ab") as file:
            yield file
    except OSError as error:
        error.filename = os.path.dirname(path)
        if error.errno == errno.EFBIG:  # The usual cure is more shards, and this is no shard.
            raise PreshuffleError(
                f"{error.strerror}: a temporary file in {error.filename}.\n"
                "Lower --memory-limit for smaller temporary files, raise the limit on a file's "
                "size (ulimit -f), or put --temp-dir on a disk that takes larger files."
            ) from error
        raise
