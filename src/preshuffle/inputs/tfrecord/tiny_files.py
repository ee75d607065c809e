"""Reads many tiny TFRecord files as if they were one, since each read costs far more than it gives.

Anything unusual, such as a bad record, sends them back to be read one by one.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from preshuffle.formats.limits import Limits
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import binary, bounds_of, slices_within
from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.sources.files import Span
from preshuffle.storage import storage_of

TINY = 32 << 10
_MOST_FILES = 1024


def groups_of(spans: Sequence[Span], nbytes: int) -> Iterator[Sequence[Span]]:
    """Consecutive tiny files, within `nbytes`; and other spans alone."""
    for are_tiny, group in itertools.groupby(
        spans, lambda x: x.stop - x.start == x.file.size <= TINY
    ):
        alike = list(group)
        sizes = np.array([span.stop if are_tiny else nbytes + 1 for span in alike])
        sizes = np.maximum(sizes, nbytes // _MOST_FILES)
        yield from (alike[some] for some in slices_within(sizes, nbytes))


def joined(spans: Sequence[Span], limits: Limits) -> InputBlock | None:
    """The records of several tiny files, if all are plain and sound."""
    if len(spans) < 2:
        return None
    paths, storage = [span.file.path for span in spans], storage_of(spans[0].file.path)
    first = storage.read(paths[0])
    if first and frames.declared_length(first[: frames.HEADER]) is None:
        return None  # Without fetching the rest, which are probably compressed too.
    contents = [first, *storage.each(storage.read, paths[1:])]
    data = np.frombuffer(b"".join(contents), np.uint8)
    bounds, _ = frames.scan(data, max_count=limits.block_rows, max_length=limits.max_length)
    file_bounds = bounds_of(np.array([len(content) for content in contents]))
    firsts = np.searchsorted(bounds, file_bounds)  # The index of each file's first record.
    if firsts[-1] != len(bounds) - 1 or not np.array_equal(bounds[firsts], file_bounds):
        return None
    counts = np.diff(firsts)
    places = Places(
        np.array(paths, object).repeat(counts).tolist(),
        "record",
        np.arange(1, len(bounds)) - firsts[:-1].repeat(counts),
        bounds[:-1] - file_bounds[:-1].repeat(counts),
    )
    return InputBlock(binary(data, bounds), places)
