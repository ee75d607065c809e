import numpy as np

from preshuffle.kernel.pages import measure_deltas, measure_texts, sum_weights


def test_texts_are_measured_even_if_the_page_is_cut_off(either_path):
    page = memoryview(b"\2\0\0\0ab" + b"\0\0\0\0" + b"\3\0\0\0abc")
    found = [measure_texts(page[:size], 3).tolist() for size in (0, 3, 6, 16, 17)]
    assert found == [[], [], [2], [2, 0, 0], [2, 0, 3]]


def test_weights_are_summed_over_repeated_and_packed_runs(either_path):
    runs = memoryview(b"\x0a\x02" + b"\x03\x88\xc6\xfa")  # Five times 2, and then 0 to 7.
    weights, stops = 10 ** np.arange(7), np.array([0, 2, 5, 7, 13, 99])
    assert sum_weights(runs, 3, weights, stops).tolist() == [0, 200, 500, 511, 1111611, 1111611]


def test_deltas_give_lengths_and_the_rest_of_the_page(either_path):
    # From 7, with a least difference of -2, and then 0, 0, 0, 3, 3, 3, 3 more in two bits each.
    page = memoryview(b"\x08\x01\x08\x0e" + b"\x03\x02\xc0\x3f" + b"rest")
    lengths, rest = measure_deltas(page, 9)
    assert (lengths.tolist(), rest) == ([7, 5, 3, 1, 2, 3, 4, 5, 0], b"rest")
