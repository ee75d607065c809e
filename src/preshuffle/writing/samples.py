"""Small, repeatable samples of the input's order and the output's, which `inspect` draws."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import Ints, ints
from preshuffle.kernel.hashing import keyed
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.positions import Placement

_SIZE = 8192  # About this many examples of each split are taken from each order.

INPUT_SCHEMA = pa.schema({"split": pa.string(), "origin": pa.int64(), "class": pa.int64()})
OUTPUT_SCHEMA = INPUT_SCHEMA.append(pa.field("step", pa.int64())).append(
    pa.field("seat", pa.int64())
)


@dataclass(frozen=True)
class Sample:
    rows: pa.RecordBatch


def sample_input(placement: Placement) -> list[Sample]:
    if placement.epoch.number:
        return []
    examples = placement.block.examples
    rows = np.append(placement.rows[~placement.repeats], placement.dropped)
    rows = rows[chosen(ints(examples["origin"]).take(rows), int(placement.epoch.found.sum()))]
    columns = [ints(examples[name])[rows] for name in ("origin", "class_index")]
    return _sample(placement.epoch, columns, INPUT_SCHEMA)


def sample_output(
    epoch: EpochPlan, first_step: int, sizes: Ints, rows: pa.RecordBatch
) -> list[Sample]:
    """Samples a sorted range, whose batches have these sizes."""
    if epoch.number:
        return []
    some, ends = chosen(ints(rows["position"]), int(epoch.written.sum())), np.cumsum(sizes)
    batches = np.searchsorted(ends, some, side="right")
    columns = [ints(rows[name].take(some)) for name in ("origin", "class_index")]
    seats = some - (ends - sizes)[batches]
    return _sample(epoch, [*columns, first_step + batches, seats], OUTPUT_SCHEMA)


def collect(samples: Iterable[Sample], schema: pa.Schema) -> pa.Table:
    table = pa.Table.from_batches([s.rows for s in samples if s.rows.schema == schema], schema)
    by = ["step", "seat"] if "step" in schema.names else ["origin"]
    return table.sort_by([(name, "ascending") for name in ("split", *by)]).combine_chunks()


def chosen(ids: Ints, among: int) -> Ints:
    """The indices of the ids that are in the sample, which is drawn from `among` examples."""
    return np.flatnonzero(keyed(1, ids) <= min((_SIZE << 64) // among, (1 << 64) - 1))


def _sample(epoch: EpochPlan, columns: list[Ints], schema: pa.Schema) -> list[Sample]:
    splits = pa.repeat(epoch.split, len(columns[0]))
    return [Sample(pa.record_batch([splits, *columns], schema=schema))] if len(splits) else []
