import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from preshuffle.order.splits import ExactSplits


@settings(max_examples=300)
@given(
    st.lists(st.integers(1, 5) | st.integers(1, 200), min_size=1, max_size=30),
    st.lists(st.integers(0, 9), min_size=2, max_size=5).filter(any),
    st.integers(0, 99),
)
def test_each_class_and_each_total_is_within_one_of_its_share(sizes, parts, seed):
    sizes, parts = np.array(sizes), np.array(parts)
    classes = np.arange(len(sizes)).repeat(sizes)
    ordinals = np.concatenate([np.arange(size) for size in sizes])
    splits = ExactSplits(sizes, parts / parts.sum(), seed).of(classes, ordinals)
    counts = np.zeros((len(sizes), len(parts)), int)
    np.add.at(counts, (classes, splits), 1)
    gaps = counts * parts.sum() - np.outer(sizes, parts)
    assert np.abs(gaps).max() < parts.sum()
    assert np.abs(gaps.sum(axis=0)).max() < parts.sum()
