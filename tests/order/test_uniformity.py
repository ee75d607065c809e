"""Holds the order against a uniform permutation, with tests that a buffer shuffle fails."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from preshuffle.kernel.hashing import keyed
from preshuffle.kernel.permutation import permute, unpermute
from preshuffle.order.turns.riffle import RiffleTurns
from tests.support import arrange

# All draws are seeded, so a sound order passes every time. This says how unlucky it may be.
ALPHA = 1e-4


def permutations(size, count):
    keys = keyed(size, np.arange(count)).repeat(size)
    return permute(np.tile(np.arange(size), count), size, keys).reshape(count, size)


def p_values(order):
    """How likely a uniform permutation is to be as regular as this one, in four respects."""
    n = len(order)

    def pairs(first, second):
        cells = np.bincount(first * 16 // n * 16 + second * 16 // n, minlength=256)
        return stats.chi2_contingency(cells.reshape(16, 16) + 1e-9).pvalue

    rises = np.count_nonzero(np.diff(order) > 0)
    return {
        "correlation": stats.spearmanr(order, np.arange(n)).pvalue,
        "position": pairs(np.arange(n), order),
        "neighbours": pairs(order[:-1:2], order[1::2]),
        "rises": 2 * stats.norm.sf(abs(rises - (n - 1) / 2) / math.sqrt((n + 1) / 12)),
    }


@pytest.mark.parametrize("size", range(2, 9))
def test_every_permutation_of_a_tiny_domain_is_as_likely(size):
    kinds = math.factorial(size)
    codes = permutations(size, max(8 * kinds, 20_000)) @ size ** np.arange(size)
    counts = np.unique(codes, return_counts=True)[1]
    assert stats.chisquare(np.append(counts, [0] * (kinds - len(counts)))).pvalue > ALPHA


@pytest.mark.parametrize("size", [32, 33, 40, 64, 65, 130])
def test_pairs_and_parity_are_uniform_where_the_network_takes_over(size):
    drawn = permutations(size, 8 * size * size if size < 100 else 4000)
    for other in (1, size // 2, size - 1):
        gaps = (drawn[:, other] - drawn[:, 0]) % size
        assert stats.chisquare(np.bincount(gaps)[1:]).pvalue > ALPHA
        assert stats.chisquare(np.bincount(drawn[:, other])).pvalue > ALPHA
    inversions = np.triu(drawn[:1000, :, None] > drawn[:1000, None, :]).sum(axis=(1, 2))
    assert stats.binomtest(int((inversions % 2).sum()), 1000).pvalue > ALPHA


@pytest.mark.parametrize("sizes", [[20_000], [15_000, 4_000, 999, 2], [3] * 5000])
def test_the_default_order_passes_for_uniform(sizes):
    starts = np.cumsum([0, *sizes])
    for batches in arrange(sizes, batch_size=50, remainder="keep", epochs=2):
        order = np.array([starts[c] + ordinal for c, ordinal in itertools.chain(*batches)])
        assert min(p_values(order).values()) > ALPHA


@pytest.mark.parametrize("options", [{}, {"steps": 1200}, {"steps": 1200, "batching": "pure"}])
def test_so_do_a_continuations_unseen_examples_and_its_next_lap(options):
    (batches,) = arrange([20_000], unseen=[8000], batch_size=25, **options)
    order = np.array([ordinal for _, ordinal in itertools.chain(*batches)])
    for lap, size in zip(
        np.split(order, [8000, 28_000]), [8000, 20_000][: 1 + bool(options)], strict=False
    ):
        assert sorted(lap) == list(range(size))
        assert min(p_values(lap).values()) > ALPHA


def test_unseen_examples_of_several_classes_mix_uniformly_beside_a_class_that_repeats():
    options = {"weights": "0=6,1=3,2=1", "steps": 200, "batch_size": 100}
    (batches,) = arrange([30_000, 9000, 50], unseen=[12_000, 6000, 7], **options)
    order = np.array([12_000 * c + ordinal for c, ordinal in itertools.chain(*batches) if c < 2])
    assert sorted(order) == list(range(18_000))
    assert min(p_values(order).values()) > ALPHA


@pytest.mark.parametrize("buffer", [1000, 10_000])
def test_a_buffer_shuffle_does_not(buffer):
    shuffled = tf.data.Dataset.range(20_000).shuffle(buffer, seed=0).batch(20_000)
    found = p_values(next(shuffled.as_numpy_iterator()))
    assert max(found["correlation"], found["position"], found["neighbours"]) < ALPHA


def test_four_examples_in_two_classes_come_in_all_24_orders_alike():
    orders = Counter(str(arrange([3, 1], seed=seed)) for seed in range(480))
    assert len(orders) == 24
    assert stats.chisquare(list(orders.values())).pvalue > ALPHA


def test_every_riffle_of_two_classes_is_as_likely():
    classes, turns = np.array([0, 0, 0, 1, 1]), np.array([0, 1, 2, 0, 1])
    keys = keyed(1, np.arange(500)).tolist()
    riffles = (RiffleTurns(np.array([3, 2]), key).sort_keys(classes, turns) for key in keys)
    orders = Counter(tuple(np.argsort(riffle)) for riffle in riffles)
    assert len(orders) == math.comb(5, 2)
    assert stats.chisquare(list(orders.values())).pvalue > ALPHA


def test_a_riffle_counts_the_turns_before_each_time(either_path):
    counts = np.array([5000, 65, 64, 2, 1, 0])
    classes, riffle = np.arange(6).repeat(counts), RiffleTurns(counts, 3)
    turns = np.concatenate([np.arange(count) for count in counts])
    times = riffle.time(classes, turns)
    assert np.array_equal(riffle.before(classes, times), turns)
    assert np.array_equal(riffle.before(classes, times + 1), turns + 1)
    assert np.array_equal(riffle.before(np.arange(6), np.full(6, riffle.times)), counts)


@pytest.mark.parametrize("size", [1, 2, 31, 32, 33, 1000, 1 << 20, (1 << 40) + 1])
def test_a_permutation_can_be_undone(size, either_path):
    indices = np.unique(np.linspace(0, size - 1, 1000).astype(np.int64))
    moved = permute(indices, size, 7)
    assert moved.min() >= 0 and moved.max() < size
    assert np.array_equal(unpermute(moved, size, 7), indices)
