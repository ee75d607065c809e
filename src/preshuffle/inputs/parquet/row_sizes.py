"""Finds where along a row group its decoded bytes lie, so that no batch gets too many of them.

The footer bounds most columns well enough. Else the pages' headers may, and else a page's levels
and indices say how long its lists are and which texts it repeats.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from preshuffle.inputs.parquet.column_chunk import UNREADABLE, ColumnChunk, Page, text_lengths
from preshuffle.kernel.arrays import Ints, bounds_of, slices_within, sums_by
from preshuffle.kernel.pages import sum_weights

_MOST_STRETCHES = 1 << 16  # Of one page, or of bytes that are spread evenly.


class _Stretches(NamedTuple):
    """Consecutive rows of one column: the row before which each stretch stops, and its bytes."""

    stops: Ints
    sizes: Ints


def cut_rows(
    chunks: Sequence[ColumnChunk], rows: int, row_bytes: int, room: int
) -> tuple[Ints, int]:
    """The lengths of batches that fit the room, and the bytes of all of them.

    `chunks` are the columns whose rows differ in size, and the others take `row_bytes` together.
    """
    size = rows * row_bytes
    likely = size + sum(max(x.size, x.values * width_of(x.leaf)) for x in chunks)
    # Small row groups are joined, and what is uncertain about each of them adds up.
    slack = min(max(8 * likely, room // 64), room) // max(len(chunks), 1) + 1
    found = list[_Stretches]()
    for sizes in (_ChunkSizes(chunk, slack, room) for chunk in chunks):
        if sizes.most <= slack:
            size += sizes.most
        else:
            found += sizes.stretches(rows)
    if (total := size + sum(int(x.sizes.sum()) for x in found)) <= room:
        return np.array([rows]), total
    stops, weights = map(np.concatenate, zip(*found, _evenly(0, rows, size, slack), strict=True))
    stops, which = np.unique(stops.clip(1, rows), return_inverse=True)
    runs = slices_within(sums_by(which, weights, len(stops)), room)
    return np.diff([0, *(stops[run.stop - 1] for run in runs)]), total


def width_of(leaf: Any) -> int:
    """What a value takes with its levels or its offset, apart from a text's own bytes."""
    return int(max(leaf.length, 8))


def _evenly(start: int, stop: int, size: int, slack: int) -> _Stretches:
    count = min(8 * size // slack + 1, _MOST_STRETCHES)
    stops = start - (start - stop) * np.arange(1, count + 1) // count  # Rounded up.
    return _Stretches(stops, np.full(count, min(size // count, 1 << 40)))


class _ChunkSizes:
    """Up to `slack` bytes, or one page within the room, may lie elsewhere than is said."""

    def __init__(self, chunk: ColumnChunk, slack: int, room: int) -> None:
        self._chunk, self._leaf, self._slack, self._room = chunk, chunk.leaf, slack, room
        self._is_text, self._width = chunk.leaf.physical_type == "BYTE_ARRAY", width_of(chunk.leaf)
        self._entries = np.zeros(0, np.int64)  # The length of each text in the dictionary.
        # The most by which one value may grow when it is decoded.
        repeats_texts = self._is_text and (chunk.has_dictionary or chunk.has_prefixes)
        self._growth = chunk.size if repeats_texts else 0
        self.most = self._most(chunk.values, chunk.size)

    def _most(self, values: int, size: int) -> int:
        """What values can take at most, if their pages have this size."""
        return values * (self._width + self._growth) + (size if self._is_text else 0)

    def stretches(self, rows: int) -> Iterator[_Stretches]:
        row, values, size = 0, self._chunk.values, self._chunk.size
        with contextlib.suppress(*UNREADABLE):
            for page in self._chunk.pages():
                if page.is_dictionary and self._is_text:
                    self._entries = self._entries_of(page)
                    if not self._chunk.has_prefixes:
                        self._growth = int(self._entries.max(initial=0))
                elif page.values and not page.is_dictionary:
                    if not (page.has_indices or self._chunk.has_prefixes):
                        self._growth = 0  # A writer that gives up its dictionary does so for good.
                    yield (stretches := self._of_page(page, row))
                    row, values = int(stretches.stops[-1]), values - page.values
                size -= page.size
                if self._most(values, size) <= self._slack:
                    break
        yield _evenly(row, rows, self._most(values, size), self._slack)

    def _entries_of(self, dictionary: Page) -> Ints:
        """Their mean will do if each was used once before the writer gave up, as is usual."""
        unused = dictionary.values
        for page in itertools.islice(self._chunk.pages(), 1, None):
            if unused == 0 and not page.has_indices and dictionary.size <= self._slack:
                return np.full(dictionary.values, dictionary.size // max(dictionary.values, 1))
            if (unused := unused - page.values) < 0:
                break
        return text_lengths(dictionary, self._chunk.contents(dictionary)[2])

    def _of_page(self, page: Page, row: int) -> _Stretches:
        most = self._most(page.values, page.size)
        rows = page.rows if self._leaf.max_repetition_level else page.values
        # Arrow holds a whole page anyway, so one that hardly grows is not worth a look.
        if rows is not None and most <= max(self._slack, min(2 * page.size, self._room)):
            return _evenly(row, row + rows, most, self._slack)
        repetitions, definitions, data = self._chunk.contents(page)
        has_texts, grain = self._is_text and not page.has_indices, self._slack // 8 + 1
        lengths = text_lengths(page, data) if has_texts else self._entries
        largest = self._width + int(lengths.max(initial=0))
        step = max(grain // largest, page.values // _MOST_STRETCHES, 1)
        stops = np.append(np.arange(step, page.values, step), page.values)
        sizes = stops * self._width
        if self._is_text:
            deepest = self._leaf.max_definition_level
            present = _count_levels(definitions, deepest, deepest, stops)
            if has_texts:
                sizes += bounds_of(lengths)[present]
            elif data:
                sizes += sum_weights(data[1:], data[0], lengths, present)
        ends = row + _count_levels(repetitions, 0, self._leaf.max_repetition_level, stops)
        kept = np.diff(sizes // grain, prepend=0) > 0
        kept[-1] = True
        return _Stretches(ends[kept], np.diff(sizes[kept], prepend=0))


def _count_levels(levels: memoryview, level: int, most: int, stops: Ints) -> Ints:
    """How often a level occurs before each stop. Where 0 is the only one, none are stored."""
    weights = (np.arange(most + 1) == level).astype(np.int64)
    return sum_weights(levels, most.bit_length(), weights, stops) if most else stops
