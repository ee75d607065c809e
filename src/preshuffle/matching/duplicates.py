"""`--dedup-by`: keeps one example for each value."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.manifest import Duplicates, Inputs
from preshuffle.kernel.arrays import Ints, ints
from preshuffle.matching.matcher import Finding, Matcher
from preshuffle.matching.sightings import Sighted, answered, grouped, numbers_of, sightings_of
from preshuffle.order import millionths
from preshuffle.records.block import Block, concat, sizes_of, with_columns, without
from preshuffle.records.example_splits import count_splits
from preshuffle.records.marks import Precedence


@dataclass(frozen=True)
class _Dropped(Finding):
    examples: Counter[str]
    nbytes: int
    tokens: int  # In millionths.


class Deduplicator(Matcher):
    """Keeps the example with the lowest `precedence`, and of several the first."""

    def sight(self, block: Block) -> Sighted:
        examples, keys = block.examples, block.examples["key"]
        items = with_columns(
            pa.RecordBatch.from_struct_array(keys.drop_null()),
            precedence=examples["precedence"].filter(keys.is_valid()),
        )
        order, sightings = sightings_of(items)
        order = np.flatnonzero(keys.is_valid())[order]
        sightings = with_columns(sightings, row=order[ints(sightings["start"])].astype(np.int32))
        return Sighted(Block(block.key, without(examples, "key")), order, sightings)

    def solve(self, part: int, parcels: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rows = concat(parcels)
        values = numbers_of(*grouped([np.asarray(rows["high"]), np.asarray(rows["low"])]))
        repeated = np.flatnonzero(np.bincount(values, rows["count"])[values] > 1)
        rows, values = rows.take(repeated), values[repeated]
        order = np.lexsort([*(ints(rows[x]) for x in ("row", "block", "precedence")), values])
        is_kept = np.diff(values[order], prepend=-1) > 0
        starts, counts = ints(rows["start"])[order] + is_kept, ints(rows["count"])[order] - is_kept
        dropped = {"block": rows["block"].take(order), "start": starts, "count": counts}
        yield pa.record_batch(dropped).filter(counts > 0)

    def apply(
        self, block: Block, order: Ints, answers: list[pa.RecordBatch]
    ) -> Iterator[Block | Finding]:
        examples = block.examples
        if answers:
            rows, _ = answered(order, answers)
            yield _dropped(examples, rows)
            examples = examples.take(np.delete(np.arange(len(examples)), rows))
        if len(examples):
            yield Block(block.key, without(examples, "precedence"))

    def account(self, inputs: Inputs, findings: Iterable[_Dropped]) -> Inputs:
        found = list(findings)
        examples = sum((each.examples for each in found), Counter[str]())
        duplicates = Duplicates(
            examples=dict(sorted(examples.items())),
            bytes=sum(each.nbytes for each in found),
            tokens=millionths.as_length(sum(each.tokens for each in found)),
        )
        return replace(inputs, duplicates=duplicates)


def _dropped(examples: pa.RecordBatch, rows: Ints) -> _Dropped:
    is_held_out = np.isin(ints(examples["precedence"])[rows], (Precedence.HELD, Precedence.BROUGHT))
    counts = count_splits(examples["split"].take(rows[is_held_out]))
    counts["train"] += int((~is_held_out).sum())
    lengths = (
        np.asarray(examples["tokens"])[rows] if "tokens" in examples.column_names else rows[:0]
    )
    return _Dropped(counts, int(sizes_of(examples)[rows].sum()), millionths.total(lengths))
