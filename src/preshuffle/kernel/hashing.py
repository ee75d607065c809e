"""Keys and hashes that are the same on every machine and in every release."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import google_crc32c
import numpy as np
import numpy.typing as npt
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import (
    Bytes,
    Hashes,
    Ints,
    bounds_of,
    ranks_in_runs,
    slices_within,
    sums_between,
    unpack,
)

Prints: TypeAlias = Hashes
"""Fingerprints of 128 bits, with the shape (2, n). The two rows are independent lanes."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_STRIDES = np.array([[0xD1342543DE82EF95], [0xDA942042E4DD58B7]], np.uint64)  # Between places.
_UNSIGNED, _FRACTION, _LENGTH = np.arange(1, 4, dtype=np.uint64) << 60  # Each has its own places.


def derive(*parts: int | str) -> int:
    """A 64-bit key for these parts, such as (seed, "split"). Other parts give an unrelated key."""
    text = "".join(f"{len(str(part))}:{part}" for part in parts)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def keyed(key: int | Hashes, values: Ints | Hashes) -> Hashes:
    """A hash of each value under `key`: the n-th output of SplitMix64, seeded with `key`."""
    keys = np.asarray(key, np.uint64)
    if kernel.compiled is not None and keys.shape in ((), (1,), values.shape):
        values = np.ascontiguousarray(values, None if values.dtype == np.uint64 else np.int64)
        hashes = np.empty(values.shape, np.uint64)
        kernel.compiled.hash_keyed(np.ascontiguousarray(keys), values, hashes)
        return hashes
    x = keys + (values.astype(np.uint64) + np.uint64(1)) * _GOLDEN
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def hash_texts(texts: pa.Array) -> Hashes:
    """Hashes each string. Each byte is hashed with its index, and the sum with the length."""
    data, offsets = unpack(texts)
    lengths = np.diff(offsets)
    sums = np.zeros(len(texts), np.uint64)
    if kernel.compiled is not None:
        kernel.compiled.hash_texts(data, offsets, sums)
        return sums
    for some in slices_within(lengths, 1 << 16):
        bounds = offsets[some.start : some.stop + 1] - offsets[some.start]
        places = np.arange(bounds[-1]) - bounds[:-1].repeat(lengths[some])
        terms = keyed(0, places << 8 | data[offsets[some.start] : offsets[some.stop]])
        sums[some] = sums_between(terms, bounds)
    return keyed(sums, lengths)


def add_number_hashes(numbers: npt.NDArray[Any], key: int, sums: Hashes) -> None:
    """Adds a hash of each unsigned integer to its sum."""
    if kernel.compiled is None:
        sums += keyed(key, numbers)
    else:
        kernel.compiled.add_number_hashes(numbers, key, sums)


def add_byte_hashes(data: Bytes, offsets: Ints, key: int, sums: Hashes) -> None:
    """Adds a hash of the length and the CRC-32C of each stretch of `data` to its sum."""
    if kernel.compiled is None:
        whole, pairs = data.tobytes(), itertools.pairwise(offsets.tolist())
        crcs = np.array([google_crc32c.value(whole[a:b]) for a, b in pairs], np.int64)
        sums += keyed(key, np.diff(offsets) << 32 | crcs)
    else:
        kernel.compiled.add_byte_hashes(data, offsets, key, sums)


def hash_lists(items: npt.NDArray[Any], offsets: Ints, *, hashed: bool) -> Hashes:
    """Hashes each stretch of unsigned integers, which are first hashed unless they are already."""
    if kernel.compiled is not None:
        kernel.compiled.hash_lists(items, offsets, hashed, out := np.empty_like(offsets[1:], "u8"))
        return out
    lengths = np.diff(offsets)
    places = np.arange(len(items)) - offsets[:-1].repeat(lengths)
    return keyed(
        sums_between(keyed(items if hashed else keyed(0, items), places), offsets), lengths
    )


def add_number_prints(
    numbers: npt.NDArray[Any],
    offsets: Ints | None,
    keys: Sequence[int],
    places: Hashes,
    sums: Prints,
) -> None:
    """Adds the print of each number at its place, or of each stretch from its place onwards.

    Equal numbers have one print in any type, and so have all NaNs. Each lane has one of the `keys`.
    """
    if numbers.itemsize < 4 or numbers.dtype == np.uint32:
        numbers = numbers.astype(np.result_type(numbers, "f4" if numbers.dtype == "f2" else "i4"))
    if kernel.compiled is not None:
        cuts = b"" if offsets is None else offsets
        kernel.compiled.add_number_prints(numbers, numbers.dtype.kind, cuts, keys, places, sums)
        return
    offsets = np.arange(len(numbers) + 1) if offsets is None else offsets
    with np.errstate(invalid="ignore"):
        if numbers.dtype.kind == "f":
            numbers = np.where(np.isnan(numbers), np.nan, numbers.astype(np.float64))
        words = np.where(numbers < 0, numbers.astype("i8").view("u8"), numbers.astype("u8"))
        sorts = _UNSIGNED * (numbers >= 2**63)
        if numbers.dtype.kind == "f":
            is_whole = (numbers % 1 == 0) & (numbers >= -(2.0**63)) & (numbers < 2.0**64)
            words = np.where(is_whole, words, numbers.view(np.uint64))
            sorts[~is_whole] = _FRACTION
    sums += _sums_of_terms(keys, places.repeat(np.diff(offsets)) + sorts, words, offsets)


def add_byte_prints(
    data: Bytes, offsets: Ints, keys: Sequence[int], places: Hashes, sums: Prints
) -> None:
    """Adds the print of each stretch of `data`, which 1 to 8 zeros fill up to whole words."""
    if kernel.compiled is not None:
        kernel.compiled.add_byte_prints(data, offsets, keys, places, sums)
        return
    whole, pairs, lengths = data.tobytes(), itertools.pairwise(offsets.tolist()), np.diff(offsets)
    words = np.frombuffer(b"".join(whole[a:b] + bytes(8 - (b - a) % 8) for a, b in pairs), "u8")
    contents = _sums_of_terms(keys, np.uint64(0), words, bounds_of(lengths // 8 + 1))
    sums += _terms(contents, places + _LENGTH, lengths.astype(np.uint64))


def _sums_of_terms(keys: Sequence[int], firsts: Any, words: Hashes, bounds: Ints) -> Prints:
    places = firsts + ranks_in_runs(np.diff(bounds)).view(np.uint64)
    terms = _terms(np.array(keys, np.uint64)[:, None], places, words)
    return np.stack([sums_between(lane, bounds) for lane in terms])


def _terms(keys: Prints, places: Hashes, words: Hashes) -> Prints:
    return keyed(keys + places * _STRIDES, words ^ words >> np.uint64(32))


def ordered_total(hashes: Hashes, first: int = 0) -> int:
    """Like `total`, but the n-th hash counts 2n + 1 times, so that it matters where each lies."""
    return total(hashes * (2 * np.arange(first, first + len(hashes), dtype=np.uint64) + 1))


def total(hashes: Hashes) -> int:
    """The sum of hashes modulo 2**64, which does not depend on their order."""
    return int(hashes.sum(dtype=np.uint64))
