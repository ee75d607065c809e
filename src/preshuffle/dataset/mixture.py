"""The classes of a run over its steps, in a table that a continuation stores and `inspect` draws.

A *stretch* of steps is as long as a power of two, so that a longer run only joins stretches. A new
one also starts wherever the run changes to another dataset.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset import filenames
from preshuffle.dataset.index import first_steps
from preshuffle.dataset.open import StoredDataset
from preshuffle.kernel.arrays import Ints, ints

SCHEMA = pa.schema({"step": pa.int64(), "class": pa.large_string(), "examples": pa.int64()})
_STRETCHES, _CLASSES_IN_A_STRETCH = 256, 128


class _Counted(NamedTuple):
    step: int  # Of the run. All these examples are in the stretch of that step.
    classes: Ints
    examples: Ints | int


def earlier_mixture(old: StoredDataset, steps: int) -> pa.Table:
    """The examples of each class in each stretch of the run, through `steps` steps of `old`.

    `step` is the run's step at which the stretch starts. Where it has too many classes, some stand
    for their neighbours too.
    """
    earlier = old.manifest.inputs.earlier
    switches = [0, *itertools.accumulate(x.steps for x in earlier)]
    width = 1 << (max(switches[-1] + steps - 1, 0) // _STRETCHES).bit_length()

    def stretch_of(counted: _Counted) -> int:
        switch = max(step for step in switches if step <= counted.step)
        return max(counted.step - counted.step % width, switch)

    before = old.whole_table(filenames.EARLIER_MIXTURE) if earlier else SCHEMA.empty_table()
    names = with_names_of(before, old.class_names)
    counts = itertools.chain(_of_table(before, names), _of_indexes(old, switches[-1], steps, width))
    stretches = [SCHEMA.empty_table()]
    for step, parts in itertools.groupby(counts, stretch_of):
        totals = np.zeros(len(names), np.int64)
        for part in parts:
            np.add.at(totals, part.classes, part.examples)
        classes, examples = _thinned(totals)
        columns = [np.full(len(classes), step), names.take(classes), examples]
        stretches.append(pa.table(columns, schema=SCHEMA))
    return pa.concat_tables(stretches).combine_chunks()


def with_names_of(mixture: pa.Table, names: pa.Array) -> pa.Array:
    """These names, and then any other that the mixture has."""
    names, listed = names.cast(pa.large_string()), mixture["class"].unique()
    return pa.concat_arrays([names, listed.filter(pc.invert(pc.is_in(listed, names)))])


def _of_table(mixture: pa.Table, names: pa.Array) -> Iterator[_Counted]:
    steps, examples = ints(mixture["step"]), ints(mixture["examples"])
    classes = ints(pc.index_in(mixture["class"], names))
    for step in np.unique(steps).tolist():
        yield _Counted(step, classes[steps == step], examples[steps == step])


def _of_indexes(stored: StoredDataset, step: int, steps: int, width: int) -> Iterator[_Counted]:
    """`step` is the run's step at which the dataset begins."""
    shards = (shard for shard, _ in stored.manifest.splits["train"].shards())
    for rows in first_steps(stored, shards, steps):
        cuts = [0, *range(width - step % width, len(rows.sizes), width), len(rows.sizes)]
        for start, stop in itertools.pairwise(cuts):
            yield _Counted(step + start, rows.part(start, stop).classes(), 1)
        step += len(rows.sizes)


def _thinned(totals: Ints) -> tuple[Ints, Ints]:
    """The classes that have examples, and how many. Of too many, those at even quantiles."""
    classes = np.flatnonzero(totals)
    if len(classes) <= _CLASSES_IN_A_STRETCH:
        return classes, totals[classes]
    ends = np.cumsum(totals[classes])
    bounds = np.arange(_CLASSES_IN_A_STRETCH + 1) * ends[-1] // _CLASSES_IN_A_STRETCH
    middles = np.searchsorted(ends, (bounds[:-1] + bounds[1:]) // 2, side="right")
    chosen, firsts = np.unique(middles, return_index=True)
    return classes[chosen], np.add.reduceat(np.diff(bounds), firsts)
