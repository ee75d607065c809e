"""TFDS output, against the builder that TFDS's users write."""

import json
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from benchmarks import entrants
from benchmarks.trial import INPUT, OUTPUT, Trial, Work, WrongOutputError
from benchmarks.zipf import ID_PREFIX, ZipfExamples
from preshuffle.kernel.example import Example

# A quarter of the usual small examples: the builder takes minutes for these already.
SMALL = ZipfExamples(count=1_000_000, record_bytes=250)
LARGE = ZipfExamples(count=20_000, record_bytes=60_000)


def against_builder(full_size: ZipfExamples, format_: str, scale: float) -> Work:
    data = full_size.scaled(scale)
    flags = ["--format", format_, "--name", "zipf", "--remainder", "keep"]
    ours = replace(entrants.preshuffle(data, batching="mixed", flags=flags), check=check)
    file_format = "array_record" if format_ == "array-record" else "tfrecord"
    module = "benchmarks.contenders.tfds_builder"
    builder = Trial(
        contender="tfds-builder",
        variant="GeneratorBasedBuilder",
        data=data,
        command=[sys.executable, "-m", module, INPUT, OUTPUT, file_format],
        check=check,
        slow=data.count >= 500_000,
    )
    return Work(task=f"a shuffled dataset in --format {format_}", trials=[ours, builder])


def check(source: Path, output: Path) -> None:
    """The folder describes, and holds, every input example once, in another order."""
    folder = output / "zipf" / "1.0.0"
    shards = sorted(folder.glob("zipf-train.*"))
    if not shards or not (folder / "features.json").exists():
        raise WrongOutputError("no TFDS dataset was written")
    written = _identify(chain.from_iterable(map(_payloads, shards)))
    given = _identify(chain.from_iterable(map(_payloads, sorted(source.glob("*.tfrecord")))))
    if not np.array_equal(np.sort(written), given):
        raise WrongOutputError("the examples are not those of the input")
    (split,) = json.loads((folder / "dataset_info.json").read_text())["splits"]
    if sum(map(int, split["shardLengths"])) != len(given):
        raise WrongOutputError("dataset_info.json miscounts the examples")
    if len(given) >= 100 and np.mean(np.diff(written) > 0) > 0.75:
        raise WrongOutputError("the examples are still in input order")


def _identify(payloads: Iterable[bytes]) -> NDArray[np.int64]:
    """Each example's input position, above a checksum of its values. A builder encodes anew."""

    def identify(payload: bytes) -> int:
        example = Example.FromString(payload)
        position = int(example.features.feature["id"].bytes_list.value[0][len(ID_PREFIX) :])
        return position << 32 | google_crc32c.value(example.SerializeToString(deterministic=True))

    return np.fromiter(map(identify, payloads), np.int64)


def _payloads(path: Path) -> Iterator[bytes]:
    if ".array_record" in path.name:
        from array_record.python.array_record_module import ArrayRecordReader

        reader = ArrayRecordReader(str(path))
        yield from (reader.read() for _ in range(reader.num_records()))
        reader.close()
        return
    with path.open("rb", 1 << 18) as file:
        while header := file.read(12):
            yield file.read(struct.unpack("<QI", header)[0] + 4)[:-4]


WORKS: dict[str, Callable[[float], Work]] = {
    "tfds-small": partial(against_builder, SMALL, "tfds"),
    "tfds-large": partial(against_builder, LARGE, "tfds"),
    "array-record-small": partial(against_builder, SMALL, "array-record"),
    "array-record-large": partial(against_builder, LARGE, "array-record"),
}
