import pytest

import preshuffle
from preshuffle import UsageError
from tests.quick_read import save
from tests.support import build


def test_ranks_leave_out_no_held_out_example_unasked(tmp_path, out):
    for name in ("train", "test"):
        save(tmp_path / f"in/{name}.csv", "id\n0\n1\n2\n")
    build(tmp_path / "in", out, format="parquet")
    test = preshuffle.load(out, "test")

    def ids(data, ranks, **given):
        batches = [x for n in range(ranks) for x in data.batches(rank=n, world_size=ranks, **given)]
        return sorted(x.features["id"][0] for x in batches if x.step < len(data))

    with pytest.raises(UsageError, match=r"the last 1 of the 3 steps of 'test'.\n.*'repeat'"):
        ids(test, 2)
    assert ids(test, 2, leftover="repeat") == ids(test, 3) == [0, 1, 2]
    assert len(ids(test, 2, leftover="drop")) == len(ids(preshuffle.load(out), 2)) == 2
