"""What `inspect` draws of lengths, fill and stages."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Ints, ints
from preshuffle.kernel.decode import Array
from preshuffle.reader import load
from preshuffle.reader.batch import examples_in
from preshuffle.records.measures import Measures
from preshuffle.records.packed import SEQ_LENGTHS
from preshuffle.report.preview import Preview

_STEPS, _BYTES = 512, 64 << 20


class Lengths(NamedTuple):
    """Of the first batches, which are a random sample since their order is random."""

    lengths: Ints  # Of the examples or, in packed rows, of their pieces.
    fills: Array  # The share of each batch that is not padding.

    def histogram(self, bins: int) -> Array:
        """The counts in bins of equal ratio from the shortest to the longest; the largest is 1."""
        spans = np.log(self.lengths + 0.5), np.log(self.lengths + 1.5)
        # A whole length covers a span, so that no bin between two short lengths stays empty.
        edges = np.linspace(spans[0].min(), spans[1].max(), bins + 1)[:, None]
        counts = np.diff(((edges - spans[0]) / (spans[1] - spans[0])).clip(0, 1).sum(axis=1))
        return np.asarray(counts / counts.max())


@functools.lru_cache(maxsize=1)  # The page and the terminal both draw it.
def sample_lengths(view: Preview) -> Lengths | None:
    options, tokens = view.options.sequences, view.stored.manifest.inputs.tokens
    if not (tokens and options.measured):
        return None
    found, fills, nbytes = [], [], 0
    name = SEQ_LENGTHS if options.pack else options.measured
    for batch in load(view.stored.folder, view.split, schema={}).batches():
        records = frames.frame(pa.array(examples_in(batch), pa.large_binary()))
        measures = Measures(records, [name], are_lines=False)
        own = (
            measures.items(name)
            if options.pack
            else measures.lengths(name, as_lists=tokens.of_lists)
        )
        found.append(own)
        fills.append(own.sum() / max(len(batch) * (options.pack_length or own.max()), 1))
        if (nbytes := nbytes + records.nbytes) > _BYTES or len(fills) == _STEPS:
            break
    return Lengths(np.concatenate(found)[: 1 << 17], np.array(fills))


def stage_mixture(view: Preview, columns: int) -> Array | None:
    """Under --stage: each colour's share of the examples, in equal stretches of all the steps."""
    if not view.options.stage:
        return None
    ends = np.cumsum([epoch.steps for epoch in view.stored.manifest.splits[view.split].epochs])
    stages = np.searchsorted(ends, (np.arange(columns) + 0.5) * ends[-1] / columns).tolist()
    written = {x: ints(view.stored.counts(view.split, x)["written"]) for x in set(stages)}
    sums = np.stack([np.add.reduceat(written[x], view.palette.starts) for x in stages], axis=1)
    return np.asarray(sums / sums.sum(axis=0))
