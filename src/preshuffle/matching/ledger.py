"""Sets the past's claims against the copies that the input has now, in one part.

A *key* is a value in a class. Its copies are ranked: those that the input holds out, and then the
others, each in input order. The first ones take the held-out places that the key had, the next
count as seen, and the rest are *extra*.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from preshuffle.dataset.history import KEY
from preshuffle.kernel.arrays import Bools, Hashes, Ints, ints, starts_of, sums_by
from preshuffle.matching.past import Evidence
from preshuffle.matching.sightings import grouped, numbers_of
from preshuffle.records.block import concat
from preshuffle.records.marks import (
    FIRST_HELD_CODE,
    KEPT_CODE,
    SEEN_CODE,
    TRAIN_CODE,
    codes_of,
    names_in,
    splits_named,
)

_UNCHANGED = -1

_ROWS = dict.fromkeys(KEY, pa.uint64()) | {
    "split": pa.dictionary(pa.int16(), pa.large_string()),
    "count": pa.int32(),
}
_CLAIMS = pa.schema(_ROWS | {"evidence": pa.int8()})
_COPIES = pa.schema(_ROWS | {"start": pa.int32(), "source": pa.int32(), "block": pa.int64()})


class Ledger:
    """Arrays are by key, unless their names say otherwise. A fate is an index in `names`."""

    def __init__(self, parcels: list[pa.RecordBatch], *, may_move: bool) -> None:
        """Without `may_move`, every copy is in its final split, and is only seen or unseen."""
        claims, copies = (_joined(parcels, schema) for schema in (_CLAIMS, _COPIES))
        self._copies, self._may_move = copies, may_move
        self._names = names_in(claims["split"], copies["split"])
        columns = [np.concatenate([np.asarray(claims[x]), np.asarray(copies[x])]) for x in KEY]
        order, starts = grouped(columns)
        self._key_columns = high, low, _ = [column.take(order[starts]) for column in columns]
        self._values = np.append(0, (np.diff(high) | np.diff(low)) > 0).cumsum()
        claim_keys, self._copy_keys = np.split(numbers_of(order, starts), [len(claims)])
        self._copy_counts = ints(copies["count"])
        self._given = codes_of(copies["split"], self._names)
        self._present = self._summed(self._copy_keys, self._copy_counts)

        claim_keys, claim_fates = self._homes()[claim_keys], codes_of(claims["split"], self._names)
        counts, evidence = ints(claims["count"]), np.asarray(claims["evidence"])

        def claimed(chosen: Bools) -> Ints:
            return self._summed(claim_keys[chosen], counts[chosen])

        self._seen = claimed(claim_fates == SEEN_CODE)
        self._is_kept = np.zeros(len(starts), bool)
        self._is_kept[claim_keys[claim_fates == KEPT_CODE]] = True
        self._held: dict[int, Ints] = {}
        for fate in range(FIRST_HELD_CODE, len(self._names)):
            # What a history holds out is mostly in the shards beside it as well.
            own, is_stored = claim_fates == fate, evidence == Evidence.SHARD
            self._held[fate] = np.maximum(claimed(own & is_stored), claimed(own & ~is_stored))
        self._was_present = np.zeros(len(starts), bool)
        self._was_present[claim_keys[evidence != Evidence.ABSENT]] = True
        self._has_held = sum(self._held.values(), np.zeros_like(self._seen)) > 0
        self._is_value_held = self._of_value(self._has_held)
        self._in_train = np.zeros_like(self._copy_counts)  # By sighting; `answers` fills it.

    def answers(self) -> Iterator[pa.RecordBatch]:
        """`is_doubtful` says that the value was both held out and in `train`."""
        keys, counts, ranks = self._copy_keys, self._copy_counts, self._ranks()
        is_value_seen, is_value_kept = map(self._of_value, (self._seen > 0, self._is_kept))
        is_doubtful = (self._is_value_held & (is_value_seen | is_value_kept))[keys]
        done = np.zeros_like(counts)

        def answer(fates: Ints, stops: Ints) -> pa.RecordBatch:
            """Gives these fates to the copies of each sighting from `done` up to `stops`."""
            some = np.flatnonzero((stops > done) & (fates != _UNCHANGED))
            return pa.record_batch(
                {
                    "block": self._copies["block"].take(some),
                    "start": (ints(self._copies["start"]) + done)[some].astype(np.int32),
                    "count": (stops - done)[some].astype(np.int32),
                    "fate": splits_named(fates[some], self._names),
                    "is_doubtful": is_doubtful[some],
                }
            )

        def up_to(places: Ints) -> Ints:
            return np.asarray((places[keys] - ranks).clip(0, counts))

        if self._may_move:
            # If too few copies are left, one stays in `train` for a value that was seen.
            room, places = (self._present - (self._seen > 0)).clip(min=0), np.zeros_like(self._seen)
            for fate, held in self._held.items():
                places = np.minimum(places + held, room)
                stops = up_to(places)
                yield answer(np.full_like(counts, fate), stops)
                done = stops
            extras = self._fates_of_extras(is_value_seen[keys], is_value_kept[keys])
        else:
            places = self._summed(keys, counts * (self._given >= FIRST_HELD_CODE))
            done, extras = up_to(places), np.full_like(counts, _UNCHANGED)
        seen = up_to(places + self._seen)
        yield answer(np.full_like(counts, SEEN_CODE), seen)
        stays = np.where(extras == _UNCHANGED, self._given, extras) < FIRST_HELD_CODE
        self._in_train, done = np.where(stays, counts, seen) - done, seen
        yield answer(extras, counts)

    def history(self) -> pa.RecordBatch:
        """This part of the new history. Call it after `answers`."""
        in_train = self._summed(self._copy_keys, self._in_train)
        is_listed = (self._seen > 0) | (in_train > np.where(self._is_value_held, 0, 1))
        splits = [(TRAIN_CODE, is_listed, self._seen, in_train)]
        splits += [(x, held > 0, held, self._present - in_train) for x, held in self._held.items()]
        parts = []
        for fate, chosen, counts, copies in splits:
            keys = np.flatnonzero(chosen)
            parts.append(np.stack([keys, np.full_like(keys, fate), counts[keys], copies[keys]]))
        rows = np.hstack(parts)
        keys, fates, counts, copies = rows[:, np.argsort(rows[0], kind="stable")]
        columns = {name: x.take(keys) for name, x in zip(KEY, self._key_columns, strict=True)}
        split = splits_named(fates, self._names)
        return pa.record_batch(columns | {"split": split, "count": counts, "copies": copies})

    def sources_with_seen(self) -> set[int]:
        is_seen = self._of_value(self._seen > 0)[self._copy_keys]
        return set(np.flatnonzero(np.bincount(ints(self._copies["source"])[is_seen])).tolist())

    def lost(self) -> tuple[Hashes, Hashes]:
        """The class of each seen key that the input has lost since, and of each held-out one."""
        is_lost, classes = self._was_present & (self._present == 0), self._key_columns[2]
        return classes[is_lost & (self._seen > 0)], classes[is_lost & self._has_held]

    def _summed(self, keys: Ints, amounts: Ints) -> Ints:
        return sums_by(keys, amounts, len(self._values))

    def _of_value(self, flags: Bools) -> Bools:
        """For each key, whether any key of its value has the flag."""
        by_value = np.zeros(len(flags), bool)
        by_value[self._values[flags]] = True
        return by_value.take(self._values)

    def _homes(self) -> Ints:
        """The key that takes each key's claims: another if the value has changed its class."""
        homes = np.arange(len(self._values))
        moved = np.flatnonzero((self._present == 0) & self._of_value(self._present > 0))
        having = np.flatnonzero(self._present)
        homes[moved] = having[np.searchsorted(self._values[having], self._values[moved])]
        return homes

    def _ranks(self) -> Ints:
        """For each sighting, how many copies of its key come before it."""
        keys, counts = self._copy_keys, self._copy_counts
        ranks, shared = np.zeros_like(counts), np.flatnonzero(self._present[keys] > counts)
        blocks, given = ints(self._copies["block"])[shared], self._given[shared]
        shared = shared[np.lexsort([blocks, given, given < FIRST_HELD_CODE, keys[shared]])]
        before = starts_of(counts[shared])
        ranks[shared] = before - before[np.searchsorted(keys[shared], keys[shared])]
        return ranks

    def _fates_of_extras(self, is_seen: Bools, is_kept: Bools) -> Ints:
        """No new copy of a seen value is held out, nor is one of a held-out value trained on."""
        fates = np.where(is_kept, KEPT_CODE, _UNCHANGED)
        for fate, held in self._held.items():
            fates[(fates == _UNCHANGED) & self._of_value(held > 0)[self._copy_keys]] = fate
        fates[self._given >= FIRST_HELD_CODE] = _UNCHANGED
        fates[is_seen] = KEPT_CODE
        return fates


def _joined(parcels: list[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    own = [rows for rows in parcels if schema.names[-1] in rows.column_names]
    return (
        concat(own)
        if own
        else pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema)
    )
