"""Estimates how many distinct values many blocks hold, from 64 bytes of each: a HyperLogLog."""

from collections.abc import Iterable

import numpy as np

from preshuffle.kernel.arrays import Hashes

_REGISTERS = 64
_BIAS = 0.709  # For that many registers.


def sketch_of(hashes: Hashes) -> bytes:
    """For each register, the most leading zeros in any of its hashes, plus one."""
    registers = np.zeros(_REGISTERS, np.uint8)
    ranks = 65 - np.frexp(hashes.astype(np.float64))[1]
    np.maximum.at(registers, (hashes % _REGISTERS).astype(np.intp), ranks.astype(np.uint8))
    return registers.tobytes()


def distinct(sketches: Iterable[bytes]) -> int:
    """The estimate is mostly within a quarter of the truth, but never below 45."""
    registers = np.frombuffer(b"".join(sketches), np.uint8).reshape(-1, _REGISTERS)
    return int(_BIAS * _REGISTERS**2 / (0.5 ** registers.max(axis=0, initial=0)).sum())
