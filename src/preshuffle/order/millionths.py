"""Exact arithmetic on lengths, which may be fractions such as seconds.

A length is a whole number of millionths. So ten lengths of 0.1 make 1, and a sum is the same in
whatever order the workers add it up.
"""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from preshuffle.kernel.arrays import Ints, sums_by

MILLION = 10**6

Lengths: TypeAlias = npt.NDArray[Any]
"""Integers or doubles, in the user's unit."""


def rounded_up(numbers: npt.NDArray[np.float64]) -> Lengths:
    """The lengths of these decimal numbers, none of which is shorter than its number."""
    # The double for 0.67 lies a little above 0.67, which must not make it 0.670001.
    lengths = np.ceil(numbers * (MILLION * (1 - 1e-14))) / MILLION
    return np.where(np.floor(numbers) == numbers, numbers, lengths)


def parts_of(lengths: Lengths) -> tuple[Ints, Ints]:
    """The whole part of each length, and the millionths that are left. Their sums fit 64 bits."""
    whole = lengths.astype(np.int64)
    return whole, np.rint((lengths - whole) * MILLION).astype(np.int64)


def joined(whole: Ints, rest: Ints) -> Lengths:
    """The lengths with these parts, or sums of parts. They are integers if none had a fraction."""
    if not rest.any():
        return whole
    return np.where(rest, (whole * float(MILLION) + rest) / MILLION, whole)


def of(lengths: Lengths | float) -> Ints:
    whole, rest = parts_of(np.asarray(lengths))
    return whole * MILLION + rest


def within(limit: float) -> int:
    """The most millionths that do not exceed a limit."""
    nearest = int(of(limit))
    return nearest - (nearest / MILLION > limit)


def total(lengths: Lengths) -> int:
    whole, rest = parts_of(lengths)
    return int(whole.sum()) * MILLION + int(rest.sum())


def totals_by(groups: Ints, lengths: Lengths) -> dict[int, int]:
    """The `total` of each group that occurs."""
    found, numbers = np.unique(groups, return_inverse=True)
    whole, rest = (sums_by(numbers, x, len(found)).astype(object) for x in parts_of(lengths))
    return dict(zip(found.tolist(), whole * MILLION + rest, strict=True))


def as_length(millionths: int) -> float:
    """An int, if it is whole."""
    return millionths / MILLION if millionths % MILLION else millionths // MILLION


def add_lengths(lengths: npt.ArrayLike) -> float:
    return as_length(total(np.asarray(lengths)))
