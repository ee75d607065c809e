"""Batches in which no text occurs twice, against a plain build and sentence-transformers."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.checks import require
from benchmarks.entrants import unsynced_build
from benchmarks.row_data import batch_sizes, made_up_words, scaled, write_parquet
from benchmarks.trial import INPUT, OUTPUT, Trial, Work

BATCH_SIZE = 512
COLUMNS = "anchor", "positive"
_FREQUENT, _WORDS = 1000, 10


@dataclass(frozen=True)
class Pairs:
    """Pairs of sentences of about 70 bytes, each of which starts with a number that names it.

    A tenth are among 1,000 frequent ones, so nearly every random batch has one twice. Each of the
    others occurs about twice in all.
    """

    rows: int
    group_rows = 100_000

    @property
    def name(self) -> str:
        return f"pairs-{self.rows}"

    def __str__(self) -> str:
        return f"{self.rows:,} pairs of sentences as Parquet"

    def numbers(self, first: int) -> np.ndarray:
        """Of a group's sentences. Anchors are even and positives odd, or else frequent."""
        random, shape = np.random.default_rng(first), (min(self.group_rows, self.rows - first), 2)
        rare = _FREQUENT + 2 * random.integers(0, self.rows // 2 + 1, shape) + [0, 1]
        frequent = (random.integers(0, _FREQUENT, (shape[0], 1)) + np.array([0, 1])) % _FREQUENT
        return np.where(random.random(shape) < 0.1, frequent, rare)

    def group(self, first: int) -> pa.Table:
        columns = dict(zip(COLUMNS, map(_sentences, self.numbers(first).T), strict=True))
        return pa.table({"id": first + np.arange(len(columns["anchor"])), **columns})

    def write(self, folder: Path) -> None:
        write_parquet(self, folder)

    def check(self, ids: np.ndarray, sizes: np.ndarray, *, unique: bool) -> str:
        require(np.array_equal(np.sort(ids), np.arange(self.rows)), "pairs are lost or doubled")
        require(self.rows < 100 or (np.diff(ids) > 0).mean() < 0.6, "the order is the input's")
        numbers = np.concatenate([self.numbers(x) for x in range(0, self.rows, self.group_rows)])
        batches = np.split(numbers[ids], np.cumsum(sizes)[:-1])
        spoilt = sum(len(np.unique(batch)) < batch.size for batch in batches)
        require(not (unique and spoilt), f"{spoilt:,} batches have a sentence twice")
        return f"{spoilt:,} of {len(batches):,} batches have a sentence twice"

    def check_built(self, source: Path, output: Path, *, unique: bool) -> str:
        wanted, ids, found = self.group(0)[:1000], [], []
        for path in sorted(output.glob("*.parquet")):
            table = pq.read_table(path)
            ids.append(table["id"].to_numpy())
            found.append(table.filter(ids[-1] < 1000))
        require(pa.concat_tables(found).sort_by("id").equals(wanted), "a value has changed")
        return self.check(np.concatenate(ids), batch_sizes(output), unique=unique)

    def check_sampled(self, source: Path, output: Path) -> str:
        self.check(np.load(output / "ids.npy"), np.load(output / "sizes.npy"), unique=True)
        first, later = json.loads((output / "seconds.json").read_text())
        return f"the sampler alone took {first:.1f} s, and {later:.1f} s after its first batch"


def _sentences(numbers: np.ndarray) -> pa.Array:
    words = made_up_words()
    mixed = (numbers[:, None] * _WORDS + np.arange(_WORDS)).astype(np.uint64) * 0x9E3779B97F4A7C15
    draws = ((mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9 >> 40) / (1 << 24)
    ranks = (len(words) ** draws).astype(np.int32) - 1
    return pc.binary_join_element_wise(
        pa.array(numbers).cast("string"), *map(words.take, ranks.T), " "
    )


def _ours(data: Pairs, *, unique: bool) -> Trial:
    flags = ["--format=parquet", "--remainder=keep", f"--batch-size={BATCH_SIZE}"]
    return Trial(
        contender="preshuffle",
        variant="--unique-by" if unique else "plain",
        data=data,
        command=unsynced_build(*flags, *[f"--unique-by={','.join(COLUMNS)}"] * unique),
        check=partial(data.check_built, unique=unique),
    )


def against_plain(scale: float) -> Work:
    data = scaled(Pairs(4_000_000), scale)
    trials = [_ours(data, unique=False), _ours(data, unique=True)]
    return Work(task=f"batches of {BATCH_SIZE}", trials=trials)


def against_sampler(full_size: Pairs, ways: list[str], scale: float) -> Work:
    data = scaled(full_size, scale)
    script = sys.executable, "-m", "benchmarks.contenders.no_duplicates_sampler"
    samplers = [
        Trial(
            contender="sampler",
            variant=way,
            data=data,
            command=[*script, INPUT, OUTPUT, str(BATCH_SIZE), way],
            check=data.check_sampled,
            slow=True,
        )
        for way in ways
    ]
    task = f"batches of {BATCH_SIZE} without duplicates"
    return Work(task=task, trials=[_ours(data, unique=True), *samplers])


WORKS: dict[str, Callable[[float], Work]] = {
    "pairs": against_plain,
    "pairs-sampler": partial(against_sampler, Pairs(4_000_000), ["hashed", "default"]),
    "pairs-sampler-large": partial(against_sampler, Pairs(40_000_000), ["hashed"]),
}
