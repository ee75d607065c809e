"""Check a contender's output against its input, so that none wins by doing less."""

import struct
from array import array
from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from benchmarks import encode
from benchmarks.trial import WrongOutputError
from benchmarks.zipf import CHECKSUMS, ID_DIGITS, ID_PREFIX, ZipfExamples


@dataclass(frozen=True)
class Expected:
    """A check that every record written is an intact input record, and that the order is right.

    Each class must appear `epochs` times over, give or take its remainder. With `resampled`,
    weights decide the shares, so only the total is held, to within a factor of two.
    """

    data: ZipfExamples
    batch_size: int = 1
    pure: bool = False
    shuffled: bool = True
    epochs: int = 1
    resampled: bool = False

    def __call__(self, source: Path, output: Path) -> None:
        crcs = np.load(source / CHECKSUMS)
        labels = self.data.labels()
        shards = {path.name: _positions(path, crcs) for path in sorted(output.glob("*.tfrecord"))}
        require(bool(shards), "no TFRecord file was written")
        self._check_counts(np.concatenate(list(shards.values())), labels)

        # Evaluation splits hold short batches, and no training order.
        training = [shard for name, shard in shards.items() if not name.startswith("test-")]
        order = np.concatenate(training)
        if self.pure:
            require(len(order) % self.batch_size == 0, "a batch is short")
            batches = labels[order].reshape(-1, self.batch_size)
            require(bool((batches == batches[:, :1]).all()), "a batch mixes classes")
        if self.shuffled:
            self._check_shuffled(order, labels)

    def _check_counts(self, positions: NDArray[np.int64], labels: NDArray[np.int64]) -> None:
        if self.resampled:
            require(0.5 < len(positions) / len(labels) < 2, f"{len(positions):,} records written")
            return
        sizes = np.bincount(labels)
        seen = np.zeros(len(labels), bool)
        seen[positions] = True
        missing = np.bincount(labels[~seen], minlength=len(sizes))
        require(missing.max() < self.batch_size, "more than a remainder is missing")
        excess = np.bincount(labels[positions], minlength=len(sizes)) - sizes * self.epochs
        require(
            np.abs(excess).max() < self.batch_size * self.epochs,
            "a class's count is off by more than its remainder",
        )

    def _check_shuffled(self, order: NDArray[np.int64], labels: NDArray[np.int64]) -> None:
        # Loose on purpose: this catches work left undone, not a slight bias.
        rises = np.diff(order)[np.diff(labels[order]) == 0] > 0
        require(len(rises) < 100 or rises.mean() < 0.75, "a class is still in input order")
        firsts = order[:: self.batch_size]
        require(
            len(firsts) < 100 or np.corrcoef(firsts, np.arange(len(firsts)))[0, 1] < 0.9,
            "the batches are still in input order",
        )


def _positions(path: Path, input_crcs: NDArray[np.uint32]) -> NDArray[np.int64]:
    """The input position of each record in a TFRecord file."""
    found, crcs, footers = array("q"), array("I"), bytearray()
    try:
        with path.open("rb", 1 << 18) as file:
            while header := file.read(12):
                record = file.read(struct.unpack("<QI", header)[0])
                footers += file.read(4)
                crcs.append(google_crc32c.value(record))
                start = record.index(ID_PREFIX) + len(ID_PREFIX)
                found.append(int(record[start : start + ID_DIGITS]))
        positions = np.array(found, np.int64)
        expected = input_crcs[positions]
    except (struct.error, ValueError, IndexError, OverflowError, MemoryError) as error:
        raise WrongOutputError(f"{path.name} holds something other than input records") from error
    require(np.array_equal(expected, crcs), f"{path.name} holds an altered record")
    require(encode.masked(expected).tobytes() == footers, f"{path.name} holds a wrong checksum")
    return positions


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise WrongOutputError(fault)
