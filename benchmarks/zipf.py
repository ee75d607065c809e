"""The synthetic input: TFRecord files of examples from Zipf classes, sorted by class."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from benchmarks import encode

# An example's `id` spells out its input position, which lets a check trace any output record.
ID_PREFIX = b"example-"
ID_DIGITS = 10

# Hidden, so that every contender sees a folder of TFRecord files alone.
CHECKSUMS = ".checksums.npy"

_BYTES_BESIDE_PAYLOAD = 112
_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True, kw_only=True)
class ZipfExamples:
    """Examples with the features `id`, `payload`, `label`, `score` and `timestamp`.

    Class k is drawn with probability proportional to 1 / (k + 1), so with very many classes some
    are empty. Payloads are random bytes, and vary in length by a quarter either way.
    """

    count: int
    record_bytes: int
    classes: int = 100
    files: int = 16
    seed: int = 0

    @property
    def name(self) -> str:
        return (
            f"{self.count}x{self.record_bytes}B-{self.classes}classes"
            f"-{self.files}files-seed{self.seed}"
        )

    def __str__(self) -> str:
        return (
            f"{self.count:,} examples of about {self.record_bytes:,} B in "
            f"{np.count_nonzero(self.class_sizes()):,} classes, in {self.files} file(s)"
        )

    def scaled(self, factor: float) -> Self:
        return replace(self, count=max(self.files, round(self.count * factor)))

    def class_sizes(self) -> NDArray[np.int64]:
        odds = 1 / np.arange(1, self.classes + 1)
        return np.random.default_rng(self.seed).multinomial(self.count, odds / odds.sum())

    def labels(self) -> NDArray[np.int64]:
        """Each example's class, in input order."""
        return np.repeat(np.arange(self.classes), self.class_sizes())

    def write(self, folder: Path) -> None:
        labels = self.labels()
        crcs = np.empty(self.count, np.uint32)
        block_size = max(1, _BLOCK_BYTES // self.record_bytes)
        for index in range(self.files):
            first, end = (self.count * k // self.files for k in (index, index + 1))
            with (folder / f"part-{index:05d}.tfrecord").open("wb") as file:
                for start in range(first, end, block_size):
                    block = slice(start, min(start + block_size, end))
                    records = self._examples(start, labels[block])
                    crcs[block] = encode.checksums(records)
                    file.write(encode.tfrecord(records, crcs[block]))
        np.save(folder / CHECKSUMS, crcs)

    def _examples(self, start: int, labels: NDArray[np.int64]) -> pa.Array:
        rng = np.random.default_rng([self.seed, 1, start])
        count = len(labels)

        positions = pa.array(np.arange(start, start + count)).cast(pa.string())
        digits = pc.ascii_lpad(positions, ID_DIGITS, "0").cast(pa.binary())
        ids = pc.binary_join_element_wise(ID_PREFIX, digits, b"")

        mean = self.record_bytes - _BYTES_BESIDE_PAYLOAD
        lengths = rng.integers(mean - mean // 4, mean + mean // 4, count, endpoint=True)
        noise = rng.bit_generator.random_raw(int(lengths.sum()) // 8 + 1).view(np.uint8)

        return encode.examples(
            {
                "id": encode.bytes_feature(ids),
                "payload": encode.bytes_feature(encode.strings(noise, lengths)),
                "label": encode.int64_feature(labels),
                "score": encode.float_feature(rng.random(count)),
                "timestamp": encode.int64_feature(rng.integers(16 * 10**8, 18 * 10**8, count)),
            }
        )
