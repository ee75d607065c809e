"""A keyed permutation of [0, n) that is computed for each index alone, so it needs no table.

For up to 32 items, it follows one index through a Fisher-Yates shuffle, which is exactly uniform.
For more, it is a Feistel network over the next power of two, applied repeatedly until the result is
below n. The rounds add where most networks XOR, because XOR gives only the even permutations.
"""

from typing import Any

import numpy as np

from preshuffle import kernel
from preshuffle.kernel.arrays import Hashes, Ints
from preshuffle.kernel.hashing import keyed

_SMALL = 32
_ROUNDS = 12


def permute(indices: Ints, size: int | Ints, key: int | Hashes) -> Ints:
    """Where each index goes. `size` and `key` are each one number, or one for each index."""
    if (indices >= size).any() or indices.min(initial=0) < 0:
        raise ValueError("an index lies outside its permutation")
    if kernel.compiled is None:
        return _apply(indices, size, key, backwards=False)
    moved = np.empty(indices.shape, np.int64)
    sizes, keys = np.ascontiguousarray(size, np.int64), np.ascontiguousarray(key, np.uint64)
    kernel.compiled.permute(np.ascontiguousarray(indices, np.int64), sizes, keys, moved)
    return moved


def unpermute(indices: Ints, size: int | Ints, key: int | Hashes) -> Ints:
    """The inverse of `permute`."""
    return _apply(indices, size, key, backwards=True)


def _apply(indices: Ints, size: int | Ints, key: int | Hashes, *, backwards: bool) -> Ints:
    moved = indices.astype(np.uint64)
    sizes = np.broadcast_to(np.asarray(size, np.uint64), moved.shape)
    keys = np.broadcast_to(np.asarray(key, np.uint64), moved.shape)
    small = sizes <= _SMALL
    moved[small] = _follow_swaps(moved[small], sizes[small], keys[small], backwards)
    walking = np.flatnonzero(~small)
    while len(walking):
        moved[walking] = _feistel(moved[walking], sizes[walking], keys[walking], backwards)
        walking = walking[moved[walking] >= sizes[walking]]
    return moved.astype(np.int64)


def _follow_swaps(x: Hashes, sizes: Hashes, keys: Hashes, backwards: bool) -> Hashes:
    for i in np.arange(1, int(sizes.max(initial=1)), dtype=np.uint64)[:: -1 if backwards else 1]:
        j = ((keyed(keys, np.array([i])) >> 32) * (i + 1)) >> 32
        x = np.where((i < sizes) & ((x == i) | (x == j)), x ^ i ^ j, x)
    return x


def _feistel(x: Hashes, sizes: Hashes, keys: Hashes, backwards: bool) -> Hashes:
    bits = np.frexp(sizes - 1)[1].astype(np.uint64)
    low_bits, one = bits >> 1, np.uint64(1)
    masks = (one << (bits - low_bits)) - one, (one << low_bits) - one
    halves: list[Any] = [x >> low_bits, x & masks[1]]
    for number in range(_ROUNDS)[:: -1 if backwards else 1]:
        side = number % 2
        term = keyed(keys, halves[1 - side] | np.uint64(number << 32))
        halves[side] += -term if backwards else term
        halves[side] &= masks[side]
    return np.asarray(halves[0] << low_bits | halves[1])
