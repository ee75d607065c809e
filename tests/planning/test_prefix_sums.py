"""The sums of the counts, without a graph. tests/transforms/test_scale.py has the graph's."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from preshuffle.kernel.hashing import keyed
from preshuffle.options.memory import Budget
from preshuffle.planning import prefix_sums
from preshuffle.planning.prefix_sums import BlockSize, BucketTotals
from preshuffle.planning.sketch import distinct, sketch_of
from preshuffle.records.block import Block, Parcel


@pytest.mark.parametrize("count", [300, 10_000, 1_000_000])
def test_sketches_of_overlapping_blocks_estimate_their_distinct_values(count):
    hashes = keyed(count, np.arange(count))
    blocks = [*np.array_split(hashes, 7), *np.array_split(hashes, 3)]
    assert distinct(map(sketch_of, blocks)) == pytest.approx(count, rel=0.3)


@pytest.mark.slow
def test_the_final_buckets_follow_the_classes_and_not_the_counts_of_the_blocks():
    """One tenth of the 100 TB of docs/scale.md."""
    sketch = sketch_of(keyed(0, np.arange(1_000_000)))
    blocks = (BlockSize(key, 33_500, 33_000, sketch) for key in range(298_000))
    routing = prefix_sums.choose_routing(blocks, Budget())
    assert (len(routing.stripe_starts), routing.stripe_buckets, routing.buckets) == (73, 129, 129)


def exchange(results, work, *arguments):
    keys = defaultdict(list)
    for parcel in (result for result in results if isinstance(result, Parcel)):
        keys[parcel.key].append(parcel.rows)
    return [result for key, rows in keys.items() for result in work(key, rows, *arguments)]


@pytest.mark.parametrize("has_tokens", [True, False])
def test_tokens_are_summed_by_class_through_the_stripes(has_tokens):
    columns = {
        "class": pa.array(list("abab")).dictionary_encode(),
        "split": pa.array(["train"] * 4).dictionary_encode(),
        "payload": pa.array([b"x"] * 4, pa.large_binary()),
        "hash": np.zeros(4, np.uint64),
    }
    examples = pa.record_batch(columns | ({"tokens": [1, 20, 3, 40]} if has_tokens else {}))
    counted = [x for key in range(3) for x in prefix_sums.count_block(Block(key, examples))]
    sizes = [x for x in counted if isinstance(x, BlockSize)]
    routing = prefix_sums.choose_routing(sizes, Budget(stripe_blocks=2))
    striped = exchange(counted, prefix_sums.to_stripe, routing)
    summed = exchange(exchange(striped, prefix_sums.sum_stripe, 9), prefix_sums.sum_bucket)
    (totals,) = (x for x in summed if isinstance(x, BucketTotals))
    assert totals.names.to_pylist() == ["a", "b"]
    assert totals.tokens.tolist() == [[12, 180] if has_tokens else [0, 0]]
