"""Measures the pages of Parquet without decoding them: pages.c and its Python twin."""

import itertools
from collections.abc import Iterator

import numpy as np

from preshuffle import kernel
from preshuffle.kernel.arrays import Ints


def measure_texts(page: memoryview, count: int) -> Ints:
    """The lengths of up to `count` texts in the plain encoding, with 0 for any that is cut off."""
    lengths, at = np.zeros(min(count, len(page) // 4), np.int64), 0
    if kernel.compiled is not None:
        kernel.compiled.measure_texts(page, lengths)
        return lengths
    for text in range(len(lengths)):
        length = int.from_bytes(page[at : at + 4], "little")
        if (at := at + 4 + length) > len(page):
            break
        lengths[text] = length
    return lengths


def sum_weights(runs: memoryview, bits: int, weights: Ints, stops: Ints) -> Ints:
    """For each of the ascending stops, the sum of `weights[number]` over the numbers before it.

    The numbers are levels or a dictionary's indices, in Parquet's mix of repeated and packed runs.
    Those that the runs lack, or that have no weight, count as 0.
    """
    sums = np.zeros(len(stops), np.int64)
    if kernel.compiled is not None:
        kernel.compiled.sum_weights(runs, bits, weights, stops, sums)
        return sums
    numbers, weight_of = _numbers(runs, bits), dict(enumerate(weights.tolist()))
    for index, count in enumerate(np.diff(stops, prepend=0).tolist()):
        sums[index] = sum(weight_of.get(number, 0) for number in itertools.islice(numbers, count))
    return np.cumsum(sums)


def _numbers(runs: memoryview, bits: int) -> Iterator[int]:
    at, mask = 0, (1 << bits) - 1

    def read(size: int) -> int:
        nonlocal at
        at += size
        return int.from_bytes(runs[at - size : at], "little")

    while at < len(runs):
        header = 0
        for shift in range(0, 35, 7):
            header |= ((byte := read(1)) & 127) << shift
            if byte < 128:
                break
        if header & 1:
            for _ in range(header // 2):
                eight = read(bits)
                yield from (eight >> bits * n & mask for n in range(8))
        else:
            yield from itertools.repeat(read((bits + 7) // 8) & mask, header // 2)
