"""What `inspect` draws of lengths, fill, stages and a continued run."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.dataset.mixture import earlier_mixture, with_names_of
from preshuffle.dataset.open import StoredDataset
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Ints, bounds_of, ints, sums_by
from preshuffle.kernel.decode import Array
from preshuffle.order.millionths import Lengths
from preshuffle.outputs import output_of
from preshuffle.reader import load
from preshuffle.reader.batch import Batch
from preshuffle.records.measures import Measures
from preshuffle.records.packed import SEQ_LENGTHS
from preshuffle.records.rows.types import as_rows
from preshuffle.report.palette import Palette
from preshuffle.report.preview import Preview
from preshuffle.report.words import figure
from preshuffle.verify.sequence_checks import stored_lengths

_STEPS, _BYTES = 512, 64 << 20


class LengthSample(NamedTuple):
    """Of the first batches, which are a random sample since their order is random."""

    lengths: Lengths  # Of the examples or, in packed rows, of their pieces.
    fills: Array  # The share of each batch that is not padding.

    def spread(self) -> list[str]:
        """The shortest, the median and the longest length, as they are shown."""
        return list(map(figure, np.quantile(self.lengths, [0, 0.5, 1], method="lower")))

    def histogram(self, bins: int) -> Array:
        """The counts in bins of equal ratio from the shortest to the longest; the largest is 1."""
        # A length covers the span of its last digit, so no bin between two short ones stays empty.
        digits = next((x for x in range(6) if (self.lengths.round(x) == self.lengths).all()), 6)
        whole = self.lengths * 10.0**digits
        spans = np.log(whole + 0.5), np.log(whole + 1.5)
        edges = np.linspace(spans[0].min(), spans[1].max(), bins + 1)[:, None]
        counts = np.diff(((edges - spans[0]) / (spans[1] - spans[0])).clip(0, 1).sum(axis=1))
        return np.asarray(counts / counts.max())


@functools.lru_cache(maxsize=1)  # The page and the terminal both draw it.
def sample_lengths(view: Preview) -> LengthSample | None:
    options, inputs = view.options.sequences, view.stored.manifest.inputs
    if not (inputs.tokens and options.measured):
        return None
    found, fills, nbytes = [], [], 0
    kind = output_of(view.stored.output_options).payloads.name
    for batch in load(view.stored.folder, view.split, schema={}).batches(view.number):
        payloads = _payloads_of(batch, kind, inputs)
        own, _ = lengths_in(view.stored, payloads)
        found.append(own)
        fills.append(own.sum() / (len(batch) * (options.pack_length or own.max() or 1)))
        if (nbytes := nbytes + payloads.nbytes) > _BYTES or len(fills) == _STEPS:
            break
    return LengthSample(np.concatenate(found)[: 1 << 17], np.array(fills))


def lengths_in(stored: StoredDataset, payloads: pa.Array) -> tuple[Lengths, Ints]:
    """The lengths of the examples or of their pieces, and the bounds of each one's among them."""
    inputs, name = stored.manifest.inputs, stored.options.length_by or SEQ_LENGTHS
    are_lines = output_of(stored.output_options).payloads.name == "lines"
    measures = Measures(payloads, [name], inputs.rows.row_type, are_lines=are_lines)
    if stored.options.pack:
        return measures.items(name), bounds_of(measures.item_counts(name))
    assert inputs.tokens
    return stored_lengths(measures, name, inputs.tokens), np.arange(len(payloads) + 1)


def _payloads_of(batch: Batch, kind: str, inputs: Inputs) -> pa.Array:
    if kind == "rows":
        return as_rows(batch.table, inputs.rows.row_type)
    records = pa.array(batch.records, pa.large_binary())
    return records if kind == "lines" else frames.frame(records)


def stage_mixture(view: Preview, columns: int) -> Array | None:
    """Under --stage: each colour's share of the examples, in equal stretches of all the steps."""
    if not view.options.stage:
        return None
    ends = np.cumsum([epoch.steps for epoch in view.stored.manifest.splits[view.split].epochs])
    stages = np.searchsorted(ends, (np.arange(columns) + 0.5) * ends[-1] / columns).tolist()
    written = {x: ints(view.stored.counts(view.split, x)["written"]) for x in set(stages)}
    sums = np.stack([np.add.reduceat(written[x], view.palette.starts) for x in stages], axis=1)
    return np.asarray(sums / sums.sum(axis=0))


def run_mixture(stored: StoredDataset, run_steps: int, columns: int) -> tuple[Array, Palette]:
    """The same for the steps of the run before a continuation, and then for its own."""
    table = earlier_mixture(stored, stored.manifest.splits["train"].steps)
    names = with_names_of(table, stored.class_names)
    classes, examples = ints(pc.index_in(table["class"], names)), ints(table["examples"])
    palette = Palette.of(names, sums_by(classes, examples, len(names)))
    starts, stretches = np.unique(ints(table["step"]), return_inverse=True)
    sums = np.zeros((len(palette), len(starts)))
    np.add.at(sums, (palette.colours_of(classes), stretches), examples)
    middles = (np.arange(columns) + 0.5) * run_steps / columns
    return (sums / sums.sum(axis=0))[:, np.searchsorted(starts, middles, "right") - 1], palette
