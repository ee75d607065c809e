import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from preshuffle.report.palette import COLOURS, Palette


def palette_of(sizes):
    return Palette.of(pa.array([str(i) for i in range(len(sizes))]), np.array(sizes))


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=40))
def test_every_colour_has_a_run_of_classes(sizes):
    colours = palette_of(sizes).colours_of(np.arange(len(sizes)))
    assert np.all(np.diff(colours) >= 0)
    assert set(colours) == set(range(min(len(sizes), len(COLOURS))))


def test_a_huge_class_has_its_own_colour_and_the_rest_share_evenly():
    labels = palette_of([10**6] + [1] * 110).labels()
    assert labels[:3] == ["0", "1 to 10", "11 to 20"]
