"""Reads many tiny files as if they were one, since each read costs far more than a few rows.

A format joins files only where that is sure to give what they would give one by one. Anything
unusual, such as a bad record, sends it back to single files, which also word the messages.
"""

import itertools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from preshuffle.dataset.demands import Demands
from preshuffle.inputs.base import Span
from preshuffle.kernel.arrays import Ints, bounds_of, slices_within
from preshuffle.records.places import Places
from preshuffle.storage import storage_of

TINY = 32 << 10
_MOST_FILES = 1024


def groups_of(spans: Sequence[Span], nbytes: int, demands: Demands) -> Iterator[Sequence[Span]]:
    """Consecutive tiny files with the same partitions, within `nbytes`; and other spans alone."""
    if demands.wants_tables:  # What the function of --map gives is traced to its table's one file.
        yield from ([span] for span in spans)
        return
    for (is_tiny, _), group in itertools.groupby(spans, _likeness):
        own = list(group)
        sizes = np.array([x.stop if is_tiny else nbytes + 1 for x in own])
        sizes = np.maximum(sizes, nbytes // _MOST_FILES)
        yield from (own[some] for some in slices_within(sizes, nbytes))


def _likeness(span: Span) -> tuple[bool, str]:
    folder = os.path.dirname(span.file.name)
    return span.stop - span.start == span.file.size <= TINY, folder * ("=" in folder)


def contents_of(spans: Sequence[Span]) -> list[bytes]:
    storage = storage_of(spans[0].file.path)
    return storage.each(storage.read, [span.file.path for span in spans])


def places_in(
    spans: Sequence[Span], contents: Sequence[bytes], bounds: Ints, unit: str
) -> tuple[Places, Ints] | None:
    """Where each record lies, and the index of its file's first. None if one spans two files.

    `bounds` are those of the records in the joined `contents`.
    """
    file_bounds = bounds_of(np.array([*map(len, contents)]))
    firsts = np.searchsorted(bounds, file_bounds)
    if firsts[-1] != len(bounds) - 1 or not np.array_equal(bounds[firsts], file_bounds):
        return None
    counts = np.diff(firsts)
    paths = np.array([span.file.path for span in spans], object).repeat(counts).tolist()
    own = firsts[:-1].repeat(counts)
    return Places(paths, unit, lambda: np.arange(1, len(own) + 1) - own), own
