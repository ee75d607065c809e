"""Packs, cuts and separates the examples of a window. Each function has a twin in arranging.c."""

import bisect
import itertools

import numpy as np

from preshuffle import kernel
from preshuffle.kernel.arrays import Hashes, Ints
from preshuffle.kernel.hashing import keyed

_FEW_PROBES, _WASTE = 64, 4


def best_fit(lengths: Ints, groups: Ints, limit: int) -> Ints:
    """Puts each piece in turn into the fullest row that has room, and gives its row's number.

    The pieces of a group are neighbours, and share rows only with each other.
    """
    rows = np.empty(len(lengths), np.int64)
    if kernel.compiled is not None:
        kernel.compiled.best_fit(lengths, groups, limit, rows)
        return rows
    numbers = itertools.count()
    for _, own in itertools.groupby(range(len(lengths)), groups.__getitem__):
        rooms, open_rows = list[int](), list[int]()  # Sorted by their room.
        for piece in own:
            at = bisect.bisect_left(rooms, length := int(lengths[piece]))
            room, row = (rooms.pop(at), open_rows.pop(at)) if rooms[at:] else (limit, next(numbers))
            rows[piece] = row
            if room > length:
                at = bisect.bisect_left(rooms, room - length)
                rooms.insert(at, room - length)
                open_rows.insert(at, row)
    return rows


def cut_batches(lengths: Ints, groups: Ints, limit: int) -> Ints:
    """Numbers batches of neighbours in a group. A size times the longest is within `limit`."""
    batches = np.empty(len(lengths), np.int64)
    if kernel.compiled is not None:
        kernel.compiled.cut_batches(lengths, groups, limit, batches)
        return batches
    batch, size, longest = 0, 0, 1
    for i, length in enumerate(lengths.tolist()):
        longest = max(longest, length)
        if i and (groups[i] != groups[i - 1] or (size + 1) * longest > limit):
            batch, size, longest = batch + 1, 0, max(length, 1)
        batches[i], size = batch, size + 1
    return batches


def separate(
    values: Hashes, batches: Ints, starts: Ints, stops: Ints, ends: Ints, visits: Ints
) -> tuple[Ints, int]:
    """Moves examples so that no batch holds a value twice.

    Example i has the distinct values in row i, where 0 is none. It starts in seat i, which lies in
    `batches[i]`, and may take the seats of its class: those from `starts[i]` up to `stops[i]`.
    A continuation cuts a class into two such runs. Repeats come from both: `ends[i]` ends the last.

    1. In the order of `visits`, each example *settles* in its seat, unless its batch already holds
       one of its values.
    2. Each of the others seeks an example to change places with. It tries every seat of its class,
       until failed searches have wasted some passes over the window. From then on it tries a few.
    3. A seat in which none has settled gets a repeat. The settled examples take turns at that.

    Gives the example in each seat, and a seat that nothing could fill, or else -1.
    """
    who = np.arange(len(batches))
    if kernel.compiled is not None:
        return who, kernel.compiled.separate(values, batches, starts, stops, ends, visits, who)
    held, rows = set[tuple[int, int]](), values.tolist()

    def pairs(example: int, seat: int) -> set[tuple[int, int]]:
        return {(value, batches[seat]) for value in rows[example] if value}

    def fits(example: int, seat: int) -> bool:
        return held.isdisjoint(pairs(example, seat))

    seat_of, settled, waste = who.copy(), np.zeros(len(who), bool), 0
    for x in visits.tolist():
        if fits(x, x):
            held.update(pairs(x, x))
            settled[x] = True

    for x, draw in zip(visits.tolist(), keyed(0, seat_of).tolist(), strict=True):
        own, size = seat_of[x], int(stops[x] - starts[x])
        if settled[own]:
            continue
        probes = min(size, _FEW_PROBES) if waste > _WASTE * len(who) else size
        first = own - starts[x] if fits(x, own) else draw % size
        for seat in (starts[x] + (first + tried) % size for tried in range(probes)):
            y = who[seat]
            if fits(x, seat) and (not settled[seat] or fits(y, own)):
                if settled[seat]:
                    held.difference_update(pairs(y, seat))
                    held.update(pairs(y, own))
                    settled[own] = True
                held.update(pairs(x, seat))
                settled[seat], who[own], seat_of[y] = True, y, own
                who[seat], seat_of[x] = x, seat
                break
        else:
            waste += probes

    for first in [0, *np.unique(ends)[:-1].tolist()]:
        seats = np.arange(first, ends[first])
        turns = itertools.cycle(kept := seats[settled[seats]].tolist())
        for seat in seats[~settled[seats]].tolist():
            for other in itertools.islice(turns, len(kept)):
                if batches[other] != batches[seat] and fits(who[other], seat):
                    who[seat] = who[other]
                    held.update(pairs(who[seat], seat))
                    break
            else:
                return who, seat
    return who, -1
