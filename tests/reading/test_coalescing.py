from dataclasses import replace

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from preshuffle.options.memory import LARGE_RECORD, Budget
from preshuffle.reading.coalescing import coalesce
from preshuffle.records.block import sizes_of
from preshuffle.records.pointers import pointers

BUDGET = Budget(workers=2, block_bytes=200_000, block_rows=100, widest=3, in_place=True)


def stretches(shapes, path="in"):
    """A batch for each (count, size), with `id` counting through them all."""
    first = 0
    for count, size in shapes:
        columns = {
            "id": np.arange(first, first + count),
            "payload": pa.array([bytes(size)] * count, pa.large_binary()),
        }
        yield pa.record_batch(columns | pointers(path, 0, np.full(count, size)))
        first += count


@given(
    st.lists(st.tuples(st.integers(0, 5), st.sampled_from([20, 9000, 30_000])), max_size=60),
    st.sampled_from([(0, 1), (1 << 40, 3)]),
)
def test_no_block_loads_more_than_its_room_in_the_second_pass(shapes, case):
    input_bytes, room = case
    blocks = list(coalesce(stretches(shapes), BUDGET, input_bytes))
    ids = [number for block in blocks for number in block["id"].to_pylist()]
    assert ids == list(range(sum(count for count, _ in shapes)))
    for block in blocks:
        sizes = sizes_of(block)
        assert "payload" not in block.column_names
        assert len(block) <= room * BUDGET.block_rows
        assert sizes.mean() >= LARGE_RECORD or sizes.sum() <= room * BUDGET.block_bytes


def test_large_records_and_large_inputs_make_few_blocks():
    def rows(size, input_bytes):
        return [len(block) for block in coalesce(stretches([(5, size)] * 60), BUDGET, input_bytes)]

    assert rows(9000, 0) == [20] * 15
    assert rows(9000, 1 << 40) == [65] * 4 + [40]
    assert rows(30_000, 0) == [100] * 3


def test_a_cluster_keeps_the_records_and_the_usual_blocks():
    blocks = list(coalesce(stretches([(5, 20)] * 60), replace(BUDGET, in_place=False), 1 << 40))
    assert [len(block["payload"]) for block in blocks] == [100] * 3
