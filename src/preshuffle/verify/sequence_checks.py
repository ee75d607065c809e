"""Checks from the records what `--pack`, `--length-by` and `--unique-by` promise of an epoch."""

from collections import Counter

import numpy as np
import pyarrow as pa

from preshuffle.dataset.manifest import EpochInfo, Inputs, TokenInfo
from preshuffle.formats.defects import Defect, Unwritable
from preshuffle.kernel.arrays import Bools, Ints, ints
from preshuffle.options import SequenceOptions
from preshuffle.order import millionths
from preshuffle.order.millionths import Lengths
from preshuffle.order.seating import distinct_values
from preshuffle.records.measures import Measures
from preshuffle.records.packed import SEQ_LENGTHS
from preshuffle.verify.order_checks import CheckFailed


class SequenceChecks:
    def __init__(
        self, options: SequenceOptions, inputs: Inputs, counts: pa.Table, *, are_lines: bool
    ) -> None:
        self._options, self._counts, self._are_lines = options, counts, are_lines
        self._token_info, self._row_type = inputs.tokens, inputs.rows.row_type
        self._tokens, self._padded = Counter[int](), 0  # In millionths.
        # The steps, and the lengths or the values, of the batch that the last records began.
        self._step, self._open = -1, np.empty((2, 0), np.int64)

    def check(self, payloads: pa.Array, classes: Ints, starts: Bools) -> None:
        """Takes the next records. `starts` marks those that begin a batch."""
        options = self._options
        if not (options.measured or options.unique_by):
            return
        steps = self._step + np.cumsum(starts)
        self._step = int(steps[-1])
        try:
            found = (
                self._values(payloads, steps)
                if options.unique_by
                else self._lengths(payloads, steps)
            )
        except Unwritable as error:
            raise CheckFailed(f"at step {steps[error.rows[0]]:,}, {error.defect.reason}") from None
        except Defect as defect:
            raise CheckFailed(defect.reason) from None
        if options.measured:
            self._tokens.update(millionths.totals_by(classes, found[1]))
        found = np.hstack([self._open, found])
        closed = np.searchsorted(found[0], self._step)
        self._check_batches(*found[:, :closed])
        self._open = found[:, closed:]

    def finish(self, epoch: EpochInfo) -> None:
        self._check_batches(*self._open)
        if not self._options.measured:
            return
        if not epoch.tokens or "tokens" not in self._counts.column_names:
            raise CheckFailed("the manifest does not count its tokens")
        tokens, total = epoch.tokens, millionths.as_length(self._tokens.total())
        if not are_equal_lengths(total, tokens.written, tokens.read + tokens.repeated):
            raise CheckFailed(f"there are {total:,} tokens, and should be {tokens.written:,}")
        by_class = np.zeros(len(self._counts))
        by_class[list(self._tokens)] = list(map(millionths.as_length, self._tokens.values()))
        if np.any(by_class != np.asarray(self._counts["tokens"])):
            raise CheckFailed("some class has other tokens than the table of counts gives")
        if not are_equal_lengths(millionths.as_length(self._padded), tokens.padded, tokens.padded):
            raise CheckFailed("the padding is not what the manifest says")

    def _values(self, payloads: pa.Array, steps: Ints) -> Ints:
        names = self._options.unique_by or ()
        measures = Measures(payloads, names, self._row_type, are_lines=self._are_lines)
        lists, _ = measures.values(names)
        table = distinct_values(np.asarray(lists.values.field("hash")), ints(lists.value_lengths()))
        return np.stack([steps[np.nonzero(table)[0]], table[table > 0].view(np.int64)])

    def _lengths(self, payloads: pa.Array, steps: Ints) -> Lengths:
        options = self._options
        if not self._token_info:
            raise CheckFailed("the manifest does not count its tokens")
        names = (*options.pack, SEQ_LENGTHS) if options.pack else (options.length_by or "",)
        measures = Measures(payloads, names, self._row_type, are_lines=self._are_lines)
        if not options.pack:
            return np.stack([steps, stored_lengths(measures, names[0], self._token_info)])
        lengths, *others = map(measures.item_counts, options.pack)
        agree = np.all(np.stack([measures.sums(SEQ_LENGTHS), *others]) == lengths, axis=0)
        _require(steps, agree, "has a row whose lists and pieces differ in length")
        _require(steps, lengths <= (options.pack_length or 0), "has a row that is too long")
        return np.stack([steps, lengths])

    def _check_batches(self, steps: Ints, found: Lengths) -> None:
        options = self._options
        if options.unique_by:
            order = np.lexsort((found, steps))
            differs = (np.diff(steps[order]) != 0) | (np.diff(found[order]) != 0)
            _require(steps[order], differs, "holds a value of --unique-by twice")
        elif options.pack_length:
            self._padded += options.pack_length * len(steps) * millionths.MILLION
        elif len(steps):
            firsts = np.flatnonzero(np.diff(steps, prepend=-1))
            longest, sizes = np.maximum.reduceat(found, firsts), np.diff(firsts, append=len(steps))
            self._padded += millionths.total(longest.repeat(sizes))
            if options.batch_tokens:
                fits = millionths.of(longest) <= millionths.within(options.batch_tokens) // sizes
                _require(steps[firsts], fits, "is over --batch-tokens")


def stored_lengths(measures: Measures, name: str, tokens: TokenInfo) -> Lengths:
    """The lengths by the rule that the dataset was built with."""
    if tokens.unit:
        return measures.lengths(name, as_lists=tokens.of_lists)
    if tokens.of_lists:
        return measures.item_counts(name)
    return np.ceil(measures.lengths(name, as_lists=False))


def are_equal_lengths(a: float, b: float, largest: float) -> bool:
    """A double rounds a sum with a fraction. `largest` is the largest term that gave either."""
    return abs(a - b) <= 1e-7 + 1e-15 * largest


def _require(steps: Ints, holds: Bools, problem: str) -> None:
    if not holds.all():
        raise CheckFailed(f"the batch at step {int(steps[holds.argmin()]):,} {problem}")
