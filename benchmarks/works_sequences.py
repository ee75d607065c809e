"""Packing and batching by length, against our plain shuffle and against TRL and Grain."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks.entrants import unsynced_build
from benchmarks.row_data import scaled
from benchmarks.sequence_data import TOKENS, Sequences, check_batched, check_packed
from benchmarks.trial import INPUT, OUTPUT, Trial, Work

LONG, SHORT = Sequences(1_000_000), Sequences(1_000_000, median=100)
LENGTH, BUDGET = 2048, 16_384
_PACK = f"--pack={TOKENS}", f"--pack-length={LENGTH}", "--batch-size=8"
_PACKED = partial(check_packed, length=LENGTH)


def _ours(data: Sequences, variant: str, check: Callable[..., str], *flags: str) -> Trial:
    command = unsynced_build("--format=parquet", "--remainder=keep", *flags)
    return Trial(contender="preshuffle", variant=variant, data=data, command=command, check=check)


def _peer(data: Sequences, name: str, way: str) -> Trial:
    script = sys.executable, "-m", f"benchmarks.contenders.{name}_packing"
    command = [*script, INPUT, OUTPUT, str(LENGTH), way]
    return Trial(contender=name, variant=way, data=data, command=command, check=_PACKED, slow=True)


def against_plain(data: Sequences, scale: float) -> Work:
    ours, by_length = partial(_ours, scaled(data, scale)), f"--length-by={TOKENS}"
    budgeted = by_length, f"--batch-tokens={BUDGET}", "--too-long=drop"
    trials = [
        ours("a plain shuffle, batches of 32", check_batched, "--batch-size=32"),
        ours(f"packed into {LENGTH:,}", _PACKED, *_PACK),
        ours("by length, batches of 32", check_batched, by_length, "--batch-size=32"),
        ours(f"by length, {BUDGET:,} tokens", partial(check_batched, budget=BUDGET), *budgeted),
    ]
    return Work(task="to shuffled Parquet", trials=trials)


def against_peers(scale: float) -> Work:
    data = scaled(LONG, scale)
    trials = [
        _ours(data, "", _PACKED, *_PACK),
        _peer(data, "trl", "on-disk"),
        _peer(data, "trl", "in-memory"),
        _peer(data, "grain", "first-fit"),
        _peer(data, "grain", "best-fit"),
    ]
    return Work(task=f"to shuffled Parquet in rows of {LENGTH:,}", trials=trials)


def tenfold(scale: float) -> Work:
    small, large = (scaled(LONG, x * scale) for x in (1, 10))
    trials = [_ours(data, f"{data.rows:,} examples", _PACKED, *_PACK) for data in (small, large)]
    return Work(task=f"rows of {LENGTH:,}", trials=[trials[0], replace(trials[1], slow=True)])


WORKS: dict[str, Callable[[float], Work]] = {
    "sequences": partial(against_plain, LONG),
    "sequences-short": partial(against_plain, SHORT),
    "packing": against_peers,
    "packing-tenfold": tenfold,
}
