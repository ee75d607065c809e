"""How parcels get from one worker to another: through Beam on a cluster, or through files."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa

from preshuffle.kernel.arrays import unpack
from preshuffle.options.memory import LARGE_RECORD
from preshuffle.records.block import Block, Parcel, sizes_of, with_columns, without
from preshuffle.records.pointers import POINTERS, evict, paths_of, payloads_of, pointers
from preshuffle.storage import storage_of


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

    def send(self, exchange: str, parcel: Parcel) -> bytes | None:
        """Returns the *ticket* that passes through Beam for this parcel, if one has to."""
        _write(sink := pa.BufferOutputStream(), parcel.rows)
        return bytes(sink.getvalue())

    def receive(self, tickets: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        return (rows for ticket in tickets for rows in pa.ipc.open_stream(ticket))

    def release(self, tickets: Iterable[bytes]) -> None:
        """Frees parcels that have been dealt with."""


@dataclass(frozen=True)
class SpillTransport(Transport):
    """Keeps blocks in files, because Beam's local runner holds in memory all that it is given.

    Each worker appends a key's parcels to one file, and only that file's name passes through Beam.
    This relies on the local runner never repeating a bundle.
    """

    folder: str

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

    def send(self, exchange: str, parcel: Parcel) -> bytes | None:
        path = os.path.join(self.folder, f"{exchange}-{parcel.key}-{threading.get_ident()}.arrows")
        is_new = not os.path.exists(path)
        with _appending(path) as file:
            _write(file, parcel.rows)
        return os.fsencode(path) if is_new else None

    def receive(self, tickets: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        for path in tickets:
            with pa.OSFile(path) as file:
                while file.tell() < file.size():
                    yield from pa.ipc.open_stream(file)

    def release(self, tickets: Iterable[bytes]) -> None:
        for path in tickets:
            os.remove(path)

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
        raise


def _write(sink: Any, rows: pa.RecordBatch) -> None:
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_batch(rows)
