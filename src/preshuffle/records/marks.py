"""How a block says what an earlier dataset of the run has made of its examples.

A mark stands in the column `split`, in the place of `train`, so counting needs nothing new.
"""

import enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.kernel.arrays import Ints, ints

SEEN = "@seen"
"""The example was trained on."""

KEPT = "@kept"
"""It is unseen, and `--split` must leave it in `train`. The mark is gone after that step."""

IN_TRAIN = "train", KEPT, SEEN
TRAIN_CODE, KEPT_CODE, SEEN_CODE, FIRST_HELD_CODE = range(4)  # Their indices in `names_in`.


class Precedence(enum.IntEnum):
    """Of examples with the same value, `--dedup-by` keeps the one that is first here."""

    SEEN = 0
    HELD = 1  # By an earlier dataset.
    BROUGHT = 2  # The input puts it in a held-out split.
    KEPT = 3
    OTHER = 4


def codes_of(splits: pa.DictionaryArray, names: list[str]) -> Ints:
    """The index in `names` of each split, or -1."""
    known = pc.index_in(splits.dictionary, pa.array(names, splits.dictionary.type))
    return ints(known.fill_null(-1)).take(ints(splits.indices))


def splits_named(codes: Ints, names: list[str]) -> pa.DictionaryArray:
    """The inverse of `codes_of`."""
    dictionary = pa.array(names, pa.large_string())
    return pa.DictionaryArray.from_arrays(codes.astype(np.int16), dictionary, safe=False)


def names_in(*columns: pa.DictionaryArray) -> list[str]:
    """`IN_TRAIN`, and then the held-out splits that these columns may have, sorted."""
    found = {name for column in columns for name in column.dictionary.to_pylist()}
    return [*IN_TRAIN, *sorted(found.difference(IN_TRAIN))]
