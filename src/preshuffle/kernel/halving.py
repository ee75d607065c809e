"""Finds the steps of stratified batches by halving their columns. The C is in halving.c."""

import numpy as np

from preshuffle import kernel
from preshuffle.kernel.arrays import Ints


def find_steps(firsts: Ints, counts: Ints, k: Ints, start: int, columns: int) -> tuple[Ints, Ints]:
    """The step and the seat of card number `k`, in step order, of a run of dealt cards.

    Dealing starts at column `start`, and a run is `counts` cards from `firsts` on. These two have
    one entry for each `k`, or one for all.
    """
    row, low = np.divmod(firsts, columns)
    last_row, high = np.divmod(firsts + counts, columns)
    rows, steps = last_row - row, np.zeros_like(k)
    if kernel.compiled is not None:
        runs, seats = np.stack([rows, low, high], axis=1), k.copy()
        kernel.compiled.find_steps(runs, start, columns, seats, steps)
        return steps, row + seats
    # Four counts of the current half's columns: those before the run's first card, those before its
    # end, those before the column where dealing started, and all of them.
    before = np.stack(np.broadcast_arrays(low, high, start, columns, k)[:4])
    for _ in range((columns - 1).bit_length()):
        evens = (before + 1) >> 1
        early = rows * evens[3] + evens[1] - evens[0]
        late = k >= early
        k, steps = k - early * late, steps + evens[3] * late
        before = (before + ~late) >> 1
    return steps, row + before[0] - before[2] + k
