import numpy as np
import pyarrow as pa

from preshuffle.transforms._runtime.shelf import Shelf


def test_a_full_shelf_keeps_no_block_alive_for_a_slice_of_it():
    block, shelf = pa.record_batch({"size": np.arange(10_000)}), Shelf(room=1000)
    assert not shelf.put(b"all", block)
    assert shelf.put(b"some", block[50:100])
    (held,) = shelf.get(b"some")
    assert held == block[50:100] and held.get_total_buffer_size() < 1000
