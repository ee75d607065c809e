import os

import numpy as np
import pyarrow as pa

from preshuffle.records.block import Parcel, serialized, stream_size
from preshuffle.transforms._runtime.shelf import Shelf
from preshuffle.transforms._runtime.transport import SpillTransport


def test_lent_buffers_never_overlap_or_take_more_than_the_room():
    random, before = np.random.default_rng(0), pa.total_allocated_bytes()
    shelf, held, refused = Shelf(room=64_000), {}, 0
    for number in range(3000):
        if (lent := shelf.lend(int(random.integers(1, 4000)))) is not None:
            held[number] = np.frombuffer(lent, np.uint8)
            held[number][:] = number % 251
        refused += lent is None
        if held and random.random() < 0.45:
            gone = list(held)[random.integers(len(held))]
            assert (held.pop(gone) == gone % 251).all()
        assert pa.total_allocated_bytes() - before <= 64_000
    assert 100 < refused < 2000


def test_neighbours_that_come_back_make_room_for_a_larger_buffer():
    shelf = Shelf(room=640)
    shelf.lend(640)
    small = [shelf.lend(64) for _ in range(10)]
    assert all(small) and shelf.lend(1) is None
    del small[::2]
    assert shelf.lend(65) is None
    small.clear()
    assert shelf.lend(640).size == 640


def test_a_buffer_is_not_lent_again_while_any_slice_of_its_rows_lives():
    rows = pa.record_batch({"size": np.arange(1000)})
    shelf = Shelf(room=stream_size(rows) + 64)
    kept = next(iter(pa.ipc.open_stream(serialized(rows, shelf.lend(stream_size(rows))))))[5:7]
    assert shelf.lend(1000) is None and kept["size"].to_pylist() == [5, 6]
    del kept
    assert shelf.lend(1000) is not None


def test_parcels_that_give_way_go_to_the_disk_and_still_arrive(tmp_path):
    parcels = [Parcel(key, pa.record_batch({"size": np.full(1000, key)})) for key in range(5)]
    each = stream_size(parcels[0].rows) + 64
    transport = SpillTransport(str(tmp_path), Shelf(room=5 * each))
    tickets = dict(transport.send("exchange", parcels))
    assert not os.listdir(tmp_path)
    before = pa.total_allocated_bytes()
    transport.hold_at_most(2 * each)
    assert len(os.listdir(tmp_path)) == 3 and pa.total_allocated_bytes() < before - 24_000
    for parcel in parcels:
        assert list(transport.receive([tickets[parcel.key]])) == [parcel.rows]
        transport.release([tickets[parcel.key]])
    assert not os.listdir(tmp_path)
    transport.hold_at_most(5 * each)
    list(transport.send("next", parcels))
    assert len(os.listdir(tmp_path)) == 3
