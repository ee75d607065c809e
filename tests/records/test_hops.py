from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from preshuffle.options.memory import Budget
from preshuffle.records import hops

SMALL = Budget(block_bytes=4096, fan_out=3)


def move(senders, turn):
    """For each hop, the ids at each key. `turn` reorders a key's parcels."""
    sent, seen = [], []
    for left in reversed(range(SMALL.hops)):
        keys = defaultdict(list)
        for block in (x for key, rows in sent for x in hops.in_blocks(key, turn(rows), SMALL)):
            for parcel in hops.forward(block, left):
                keys[parcel.key].append(parcel.rows)
        for parcel in (x for given in senders for x in hops.set_out(given, left, SMALL)):
            keys[parcel.key].append(parcel.rows)
        sent = list(keys.items())
        seen.append({k: sorted(i for x in rows for i in x["id"].to_pylist()) for k, rows in sent})
    assert all(rows.column_names == ["id"] for _, some in sent for rows in some)
    return seen


@pytest.mark.parametrize(("count", "needed"), [(1, 1), (3, 1), (4, 2), (10, 3), (50, 3)])
def test_rows_reach_their_targets_by_keys_that_do_not_depend_on_the_order(count, needed):
    targets = np.random.default_rng(0).integers(count, size=600)
    senders = [
        hops.Addressed(n, pa.record_batch({"id": ids}), targets[ids], count, space=n % 2)
        for n, ids in enumerate(np.split(np.arange(600), [0, 100, 200, 300, 400, 500]))
    ]
    expected = defaultdict(list)
    for given in senders:
        for id_ in given.rows["id"].to_pylist():
            expected[given.space << 32 | int(targets[id_])].append(id_)
    seen = move(senders, list)
    assert seen[-1] == expected
    assert sum(map(bool, seen)) == needed
    assert seen == move(senders, reversed)


def test_a_hop_has_at_most_256_receivers_up_to_two_petabytes():
    counts = 256, 257, 256**2, 256**2 + 1, 745_000, 256**3
    found = [hops.digits(count, Budget()) for count in counts]
    assert found == [(1, 256), (2, 17), (2, 256), (3, 41), (3, 91), (3, 256)]
