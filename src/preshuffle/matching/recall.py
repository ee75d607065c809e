"""`--continue-from`: marks the examples that were seen, and keeps each in the split that it had.

Under `--pack` it takes two rounds. The first keeps whole examples in their splits. The second comes
once every split is final, and marks the pieces that were seen.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset import history
from preshuffle.dataset.manifest import Continued, EarlierDataset, Inputs
from preshuffle.kernel.arrays import Bools, Ints, bounds_of, ints
from preshuffle.matching.ledger import Ledger
from preshuffle.matching.matcher import Finding, Matcher
from preshuffle.matching.mismatches import Matches, checked_matches
from preshuffle.matching.past import Past
from preshuffle.matching.sightings import Routes, Sighted, answered, sightings_of
from preshuffle.options import Options
from preshuffle.order.batching.base import units_in
from preshuffle.records.block import Block, Parcel, with_columns, without
from preshuffle.records.labels import hash_labels
from preshuffle.records.marks import (
    FIRST_HELD_CODE,
    KEPT_CODE,
    SEEN_CODE,
    TRAIN_CODE,
    Precedence,
    codes_of,
    names_in,
    splits_named,
)
from preshuffle.records.pictures import with_fixed_pictures
from preshuffle.records.rows.types import items_of


@dataclass(frozen=True)
class _Moved(Finding):
    """Of one block."""

    to_train: int  # Examples that would have been held out.
    pictures: pa.RecordBatch | None  # Each `picture` of an example with a past, and its `split`.


@dataclass(frozen=True)
class Recaller(Matcher):
    options: Options
    marks_pieces: bool = False  # Whether this is the second round under --pack.

    @property
    def is_last(self) -> bool:
        return self.marks_pieces or not self.options.pack

    def sight(self, block: Block) -> Sighted:
        examples, prints = block.examples, block.examples["prints"]
        classes, splits = hash_labels(examples["class"]), examples["split"]
        if self.options.pack:
            prints, bounds = items_of(prints)
            owners = np.arange(len(examples)).repeat(np.diff(bounds))
            classes, splits = classes.take(owners), splits.take(owners)
        items = pa.record_batch([*prints.flatten(), classes, splits], [*history.KEY, "split"])
        order, sightings = sightings_of(items)
        source = pa.repeat(examples["source"][0], len(sightings))  # A block has only one.
        sightings = with_columns(sightings, source=source)
        if self.is_last:
            examples = without(examples, "prints", "source")
        return Sighted(Block(block.key, examples), order, sightings)

    def solve(
        self, part: int, parcels: list[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch | Parcel | Finding]:
        ledger = Ledger(parcels, may_move=not self.marks_pieces)
        yield from ledger.answers()
        if self.is_last:
            yield Matches.of(ledger.sources_with_seen(), *ledger.lost())
            if len(rows := ledger.history()):
                yield Parcel(part, rows)

    def apply(
        self, block: Block, order: Ints, answers: list[pa.RecordBatch]
    ) -> Iterator[Block | Finding]:
        examples = block.examples
        if not answers:
            yield block
        elif self.marks_pieces:
            yield Block(block.key, self._with_seen_pieces(examples, order, answers))
        else:
            yield from self._with_fates(block, *answered(order, answers))

    def account(
        self, inputs: Inputs, findings: Iterable[Finding], past: Past, routes: Routes
    ) -> Inputs:
        found, old = list(findings), past.stored
        moved = [each for each in found if isinstance(each, _Moved)]
        warnings = list(inputs.warnings)
        if to_train := sum(each.to_train for each in moved):
            warnings.append(
                f"{to_train:,} of the examples that would be held out stay in 'train', because "
                "the run has trained on their values."
            )
        if inputs.picture_splits:
            fixed = [each.pictures for each in moved if each.pictures]
            names = [*(self.options.split or ())]
            inputs = replace(
                inputs, picture_splits=with_fixed_pictures(inputs.picture_splits, fixed, names)
            )
        if self.is_last:
            matches = [each for each in found if isinstance(each, Matches)]
            warnings += checked_matches(matches, old, self.options, inputs)
        epoch_steps = [epoch.steps for epoch in old.manifest.splits["train"].epochs]
        own = EarlierDataset(id=old.id, steps=past.at_step, epoch_steps=epoch_steps)
        continued = Continued(
            earlier=[*old.manifest.inputs.earlier, own], history_parts=routes.parts
        )
        return replace(inputs, warnings=warnings, continued=continued)

    def _with_fates(
        self, block: Block, items: Ints, answers: pa.RecordBatch
    ) -> Iterator[Block | Finding]:
        examples, options = block.examples, self.options
        names = names_in(examples["split"], answers["fate"])
        rows, fates = items, codes_of(answers["fate"], names)
        if options.pack:
            bounds = items_of(examples["prints"])[1]
            rows, fates = _by_surest_piece(items, fates, np.asarray(answers["is_doubtful"]), bounds)
        splits, is_held = codes_of(examples["split"], names), fates >= FIRST_HELD_CODE
        to_train = int(np.count_nonzero((splits[rows] >= FIRST_HELD_CODE) & ~is_held))
        if options.dedup_by:
            precedence = np.array(examples["precedence"])
            ranks = Precedence.HELD, Precedence.SEEN
            precedence[rows] = np.select([is_held, fates == SEEN_CODE], ranks, Precedence.KEPT)
            examples = with_columns(examples, precedence=precedence)
        pictures = None
        if "picture" in examples.column_names:
            fixed = splits_named(np.where(is_held, fates, TRAIN_CODE), names)
            pictures = pa.record_batch({"picture": examples["picture"].take(rows), "split": fixed})
        if options.pack:
            fates[fates == SEEN_CODE] = KEPT_CODE
        if not options.split or options.split_by:  # Then no later step draws splits.
            fates[fates == KEPT_CODE] = TRAIN_CODE
        splits[rows] = fates
        yield Block(block.key, with_columns(examples, split=splits_named(splits, names)))
        yield _Moved(to_train, pictures)

    def _with_seen_pieces(
        self, examples: pa.RecordBatch, order: Ints, answers: list[pa.RecordBatch]
    ) -> pa.RecordBatch:
        pieces, _ = answered(order, answers)
        is_seen = np.zeros(len(order), bool)
        is_seen[pieces] = True
        counts = units_in(ints(examples["tokens"]), self.options.pack_length or 1, "keep")
        marks = pa.LargeListArray.from_arrays(bounds_of(counts), is_seen)
        names = names_in(examples["split"])  # They include the mark, under which pieces count.
        splits = splits_named(codes_of(examples["split"], names), names)
        return with_columns(examples, split=splits, is_seen=marks)


def _by_surest_piece(
    pieces: Ints, fates: Ints, is_doubtful: Bools, bounds: Ints
) -> tuple[Ints, Ints]:
    """The examples that have pieces with a past, and the fate of each.

    Examples may share a piece, such as a last token. All the pieces of a held-out example are known
    as such. So one that was only in `train` is the surest sign, and one that was in both the least.
    """
    owners = np.searchsorted(bounds, pieces, side="right") - 1
    doubt = np.select([is_doubtful, fates == SEEN_CODE, fates == KEPT_CODE], [3, 0, 1], 2)
    order = np.lexsort([pieces, doubt, owners])
    surest = order[np.diff(owners[order], prepend=-1) > 0]
    return owners[surest], fates[surest]
