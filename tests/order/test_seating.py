"""What one window does with its examples."""

from collections import Counter

import numpy as np
import pytest

from preshuffle.order import seating
from preshuffle.planning.reseating import LENGTH_WINDOW
from tests.sequences import log_normal


def padding(lengths, batches):
    return 1 - lengths.sum() / seating.padded_tokens(lengths, batches)


def follows(longest):
    """How well a batch's length predicts the next one's."""
    return abs(np.corrcoef(np.log(longest[:-1]), np.log(longest[1:]))[0, 1])


def test_the_smallest_window_pads_little_in_batches_of_32():
    lengths = log_normal(LENGTH_WINDOW // 2, 100)
    sizes = np.full(len(lengths) // 32, 32)
    who = seating.by_length(lengths, np.zeros_like(lengths), sizes, key=1)
    assert sorted(who) == list(range(len(lengths)))
    assert padding(lengths[who], np.arange(len(who)) // 32) < 0.05
    assert follows(lengths[who].reshape(-1, 32).max(axis=1)) < 0.1


def test_the_smallest_window_pads_little_under_a_budget():
    lengths = log_normal(LENGTH_WINDOW // 2, 100)
    numbers, seats, _ = seating.by_tokens(lengths, np.zeros_like(lengths), 16384, key=1)
    np.maximum.at(longest := np.zeros(numbers.max() + 1, int), numbers, lengths)
    assert np.all(longest * np.bincount(numbers) <= 16384)
    assert len(set(zip(numbers, seats, strict=True))) == len(lengths)
    assert padding(lengths, numbers) < 0.03
    assert follows(longest) < 0.15


def apart(values, size, key, classes=None):
    values = np.asarray(values, np.uint64).reshape(len(values), -1)
    classes = np.zeros(len(values), int) if classes is None else classes
    return seating.apart(values, classes, np.full(len(values) // size, size), key)


def test_nothing_is_lost_while_an_example_shares_values_with_half_as_many_as_there_are_batches():
    for seed in range(150):
        random = np.random.default_rng(seed)
        size, steps = int(random.integers(2, 9)), int(random.integers(4, 16))
        count, most = size * steps, steps // 2
        # Every example is in two cliques that are as large as the promise allows, and side by side.
        first, second = most // 2 + 1, most - most // 2 + 1
        values = np.stack(
            [np.arange(count) // first, count + random.permutation(count) // second], 1
        )
        who = apart(values + 1, size, seed)
        assert sorted(who) == list(range(count))
        assert all(len(set(batch)) == 2 * size for batch in values[who].reshape(steps, -1))


def test_examples_stay_in_their_class_and_values_stay_apart_across_classes():
    random = np.random.default_rng(0)
    classes, values = random.integers(0, 5, 4000), random.integers(1, 300, 4000)
    who = apart(values, 20, 0, classes)
    assert sorted(who) == list(range(4000))
    assert np.array_equal(classes[who], classes)
    assert all(len(set(batch)) == 20 for batch in values[who].reshape(-1, 20))


def test_a_value_in_a_quarter_of_the_examples_is_once_in_every_batch():
    values = np.where(np.arange(64_000) % 4, np.arange(64_000) + 2, 1)
    who = apart(values, 64, key=0)
    assert np.all((values[who].reshape(-1, 64) == 1).sum(axis=1) == 1)
    uses = np.bincount(who, minlength=len(who))
    assert set(uses[values > 1]) == {1, 2}
    kept = np.flatnonzero((values == 1) & (uses > 0))
    assert abs(kept.mean() / len(who) - 0.5) < 0.03  # Neither early nor late ones are favoured.


def test_no_example_and_no_frequent_value_is_pushed_towards_an_end():
    values = np.append(np.arange(240) // 12, 100 + np.arange(240)) + 1
    steps = []
    for key in range(300):
        start = np.random.default_rng(key).permutation(480)
        who = start[apart(values[start], 20, key)]
        steps.append(np.argsort(who) // 20)
    steps = np.array(steps)
    assert np.abs(steps.mean(axis=0) - 11.5).max() < 4.5 * 6.9 / np.sqrt(300)
    by_step = Counter(steps[:, :240].ravel())
    assert max(abs(count / 3000 - 1) for count in by_step.values()) < 0.05


def test_too_few_values_are_refused():
    with pytest.raises(seating.Stuck):
        apart(np.arange(100) % 4 + 1, 5, key=0)
