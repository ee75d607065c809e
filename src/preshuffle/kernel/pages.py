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


def measure_deltas(page: memoryview, count: int) -> tuple[Ints, memoryview]:
    """`count` lengths in the delta encoding, with 0 for any that it lacks, and what follows."""
    lengths = np.zeros(count, np.int64)
    if kernel.compiled is not None:
        return lengths, page[kernel.compiled.measure_deltas(page, lengths) :]
    cursor = _Cursor(page)
    block, parts, stored, first = cursor.varint(), cursor.varint(), cursor.varint(), cursor.signed()
    sums = itertools.accumulate(
        _differences(cursor, parts, parts and block // parts), initial=first
    )
    found = [length % (1 << 31) for length in itertools.islice(sums, min(stored, count))]
    lengths[: len(found)] = found
    return lengths, page[cursor.at :]


def sum_weights(runs: memoryview, bits: int, weights: Ints, stops: Ints) -> Ints:
    """For each of the ascending stops, the sum of `weights[number]` over the numbers before it.

    The numbers are levels or a dictionary's indices, in Parquet's mix of repeated and packed runs.
    Those that the runs lack, or that have no weight, count as 0.
    """
    sums = np.zeros(len(stops), np.int64)
    if kernel.compiled is not None:
        kernel.compiled.sum_weights(runs, bits, weights, stops, sums)
        return sums
    numbers, weight_of = _numbers(_Cursor(runs), bits), dict(enumerate(weights.tolist()))
    for index, count in enumerate(np.diff(stops, prepend=0).tolist()):
        sums[index] = sum(weight_of.get(number, 0) for number in itertools.islice(numbers, count))
    return np.cumsum(sums)


class _Cursor:
    """Reads zeros beyond the end."""

    def __init__(self, data: memoryview) -> None:
        self.data, self.at = data, 0

    def take(self, size: int) -> memoryview:
        self.at += size
        return self.data[self.at - size : self.at]

    def varint(self) -> int:
        number = 0
        for shift in range(0, 35, 7):
            number |= ((byte := int.from_bytes(self.take(1))) & 127) << shift
            if byte < 128:
                break
        return number

    def signed(self) -> int:
        return (number := self.varint()) >> 1 ^ -(number & 1)

    def packed(self, count: int, bits: int) -> Iterator[int]:
        start = self.at
        self.at += count * bits // 8
        for byte, shift in (divmod(8 * start + n * bits, 8) for n in range(count)):
            yield int.from_bytes(self.data[byte : byte + 8], "little") >> shift & (1 << bits) - 1


def _numbers(runs: _Cursor, bits: int) -> Iterator[int]:
    while runs.at < len(runs.data):
        count, is_packed = divmod(runs.varint(), 2)
        if is_packed:
            yield from runs.packed(8 * count, bits)
        else:
            number = int.from_bytes(runs.take((bits + 7) // 8), "little")
            yield from itertools.repeat(number & (1 << bits) - 1, count)


def _differences(page: _Cursor, parts: int, each: int) -> Iterator[int]:
    while each and page.at < len(page.data):
        least, widths = page.signed(), page.take(parts)
        for part in range(parts):
            bits = int.from_bytes(widths[part : part + 1]) % 33
            yield from (least + number for number in page.packed(each, bits))
