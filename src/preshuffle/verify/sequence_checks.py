"""Checks from the records what `--pack`, `--length-by` and `--unique-by` promise of an epoch."""

import numpy as np
import pyarrow as pa

from preshuffle.dataset.manifest import EpochInfo, Inputs
from preshuffle.formats.defects import Defect, Unwritable
from preshuffle.kernel.arrays import Bools, Ints, ints
from preshuffle.options import SequenceOptions
from preshuffle.order.seating import distinct_values
from preshuffle.records.measures import Measures
from preshuffle.records.packed import SEQ_LENGTHS
from preshuffle.verify.order_checks import CheckFailed


class SequenceChecks:
    def __init__(
        self, options: SequenceOptions, inputs: Inputs, counts: pa.Table, *, are_lines: bool
    ) -> None:
        self._options, self._counts, self._are_lines = options, counts, are_lines
        self._of_lists = bool(inputs.tokens and inputs.tokens.of_lists)
        self._tokens, self._padded = np.zeros(len(counts), np.int64), 0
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
            np.add.at(self._tokens, classes, found[1])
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
        if (total := self._tokens.sum()) != epoch.tokens.written:
            raise CheckFailed(f"there are {total:,} tokens, and should be {epoch.tokens.written:,}")
        if np.any(self._tokens != ints(self._counts["tokens"])):
            raise CheckFailed("some class has other tokens than the table of counts gives")
        if self._padded != epoch.tokens.padded:
            raise CheckFailed("the padding is not what the manifest says")

    def _values(self, payloads: pa.Array, steps: Ints) -> Ints:
        names = self._options.unique_by or ()
        lists, _ = Measures(payloads, names, are_lines=self._are_lines).values(names)
        table = distinct_values(np.asarray(lists.values.field("hash")), ints(lists.value_lengths()))
        return np.stack([steps[np.nonzero(table)[0]], table[table > 0].view(np.int64)])

    def _lengths(self, payloads: pa.Array, steps: Ints) -> Ints:
        options = self._options
        names = (*options.pack, SEQ_LENGTHS) if options.pack else (options.length_by or "",)
        measures = Measures(payloads, names, are_lines=self._are_lines)
        lengths = measures.lengths(names[0], as_lists=self._of_lists)
        if options.pack:
            others = [measures.lengths(name, as_lists=True) for name in options.pack[1:]]
            agree = np.all(np.stack([measures.sums(SEQ_LENGTHS), *others]) == lengths, axis=0)
            _require(steps, agree, "has a row whose lists and pieces differ in length")
            _require(steps, lengths <= (options.pack_length or 0), "has a row that is too long")
        return np.stack([steps, lengths])

    def _check_batches(self, steps: Ints, found: Ints) -> None:
        options = self._options
        if options.unique_by:
            order = np.lexsort((found, steps))
            differs = (np.diff(steps[order]) != 0) | (np.diff(found[order]) != 0)
            _require(steps[order], differs, "holds a value of --unique-by twice")
        elif options.pack_length:
            self._padded += options.pack_length * len(steps)
        elif len(steps):
            firsts = np.flatnonzero(np.diff(steps, prepend=-1))
            padded = np.maximum.reduceat(found, firsts) * np.diff(firsts, append=len(steps))
            self._padded += int(padded.sum())
            if options.batch_tokens:
                _require(steps[firsts], padded <= options.batch_tokens, "is over --batch-tokens")


def _require(steps: Ints, holds: Bools, problem: str) -> None:
    if not holds.all():
        raise CheckFailed(f"the batch at step {steps[holds.argmin()]:,} {problem}")
