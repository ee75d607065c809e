"""How blocks get from one worker to another: the only difference between local and cluster runs."""

import os
import struct
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from preshuffle.arrays import unpack
from preshuffle.block import (
    POINTERS,
    Block,
    Parcel,
    lengths,
    pointers,
    records_of,
    with_columns,
    without,
)

_LENGTH = struct.Struct("<Q")
_LARGE_RECORD = (
    16 << 10
)  # From this mean size on, a disk reads single records at nearly full speed.


class Carrier:
    """Hands the blocks themselves to the runner's shuffle."""

    def park(self, block: Block) -> Block:
        """Readies a block to wait for the class counts."""
        return Block(block.key, without(block.examples, *POINTERS))

    def fetch(self, block: Block) -> Block:
        """Readies a parked block to be scattered."""
        return block

    def send(self, exchange: str, parcel: Parcel) -> bytes | None:
        """What has to pass through Beam for this parcel, if anything."""
        return bytes(_serialize(parcel.rows))

    def receive(self, tickets: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        return map(_deserialize, tickets)

    def release(self, tickets: Iterable[bytes]) -> None:
        """Frees parcels that have been dealt with."""


@dataclass(frozen=True)
class SpillCarrier(Carrier):
    """Keeps blocks in files, because Beam's local runner holds in memory all that it is given.

    Each worker appends a key's parcels to one file, and only that file's name passes through Beam.
    This relies on the local runner never repeating a bundle.
    """

    folder: str

    def park(self, block: Block) -> Block:
        examples = block.examples
        if "file" not in examples.column_names:
            path = self._parking(block)
            _append(path, unpack(examples["record"])[0])
            examples = with_columns(examples, **pointers(path, 0, lengths(examples)))
        return Block(block.key, without(examples, "record"))

    def fetch(self, block: Block) -> Block:
        examples = block.examples
        if lengths(examples).mean() >= _LARGE_RECORD:
            return block  # Only pointers are shuffled; each record is read when its turn comes.
        loaded = with_columns(without(examples, *POINTERS), record=records_of(examples))
        if os.path.exists(self._parking(block)):
            os.remove(self._parking(block))
        return Block(block.key, loaded)

    def send(self, exchange: str, parcel: Parcel) -> bytes | None:
        path = os.path.join(self.folder, f"{exchange}-{parcel.key}-{threading.get_ident()}.arrows")
        is_new = not os.path.exists(path)
        data = _serialize(parcel.rows)
        _append(path, _LENGTH.pack(len(data)), data)
        return os.fsencode(path) if is_new else None

    def receive(self, tickets: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        for path in tickets:
            with open(path, "rb") as file:
                while header := file.read(_LENGTH.size):
                    data = pa.allocate_buffer(*_LENGTH.unpack(header))
                    file.readinto(data)
                    yield _deserialize(data)

    def release(self, tickets: Iterable[bytes]) -> None:
        for path in tickets:
            os.remove(path)

    def _parking(self, block: Block) -> str:
        return os.path.join(self.folder, f"block-{block.key}.tfrecord")


def _append(path: str, *pieces: object) -> None:
    # No file stays open, so a low limit on open files is no obstacle.
    try:
        with open(path, "ab") as file:
            file.writelines(pieces)  # type: ignore[arg-type]
    except OSError as error:
        error.filename = os.path.dirname(path)
        raise


def _serialize(rows: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_batch(rows)
    return sink.getvalue()


def _deserialize(data: bytes | pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()
