import numpy as np
import pytest

from preshuffle import kernel
from preshuffle.kernel import arranging
from preshuffle.kernel.arrays import bounds_of
from preshuffle.order.seating import distinct_values

pytestmark = pytest.mark.skipif(kernel.compiled is None, reason="the kernel is not compiled")


def both(monkeypatch, function, *arguments):
    compiled = function(*arguments)
    with monkeypatch.context() as patch:
        patch.setattr(kernel, "compiled", None)
        return compiled, function(*arguments)


@pytest.mark.parametrize("function", [arranging.best_fit, arranging.cut_batches])
def test_packing_and_cutting_equal_their_twins(monkeypatch, function):
    for seed in range(60):
        random = np.random.default_rng(seed)
        count, limit = random.integers(0, 200), int(random.integers(1, 60))
        groups = np.sort(random.integers(0, 4, count))
        lengths = random.integers(1, limit + 1, count)
        assert np.array_equal(*both(monkeypatch, function, lengths, groups, limit))


def test_best_fit_takes_the_fullest_row_that_has_room():
    lengths = np.array([7, 6, 5, 4, 3, 3, 2, 2])
    groups = np.array([0, 0, 0, 0, 0, 0, 0, 1])
    assert arranging.best_fit(lengths, groups, 10).tolist() == [0, 1, 2, 1, 0, 2, 2, 3]


def test_separating_equals_its_twin(monkeypatch):
    outcomes = set()
    for seed in range(80):
        random = np.random.default_rng(seed)
        size, steps = random.integers(1, 7), random.integers(1, 40)
        count = size * steps
        classes = np.sort(random.integers(0, random.integers(1, 4), count))
        counts = random.integers(0, 3, count)
        hashes = random.zipf(random.uniform(1.1, 2), counts.sum()).astype(np.uint64)
        bounds, ends = bounds_of(np.bincount(classes, minlength=4)), classes | seed % 2
        given = random.permutation(count) // size, *bounds[[classes, classes + 1, ends + 1]]
        given = distinct_values(hashes, counts), *given, random.permutation(count)
        (who, stuck), twin = both(monkeypatch, arranging.separate, *given)
        assert (who.tolist(), stuck) == (twin[0].tolist(), twin[1])
        outcomes.add("stuck" if stuck >= 0 else len(set(who)) == count)
    assert outcomes == {"stuck", True, False}


def test_arrays_that_do_not_fit_are_refused():
    three, four = np.zeros(3, np.int64), np.zeros(4, np.int64)
    with pytest.raises(ValueError, match="do not fit"):
        arranging.best_fit(four, three, 5)
    with pytest.raises(ValueError, match="do not fit"):
        arranging.separate(np.ones((3, 1), np.uint64), three, three, three + 4, three + 4, three)
