"""WebDataset tars to shuffled Parquet, against the library that reads and writes such tars."""

import io
import json
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.entrants import unsynced_build
from benchmarks.trial import INPUT, OUTPUT, Trial, Work, WrongOutputError

_IN_A_TAR, _SIDE, _PICTURES = 10_000, 256, 500


@dataclass(frozen=True)
class CaptionedTars:
    """As img2dataset writes them by default: JPEGs of 256 pixels at quality 95, about 30 KB."""

    samples: int

    @property
    def name(self) -> str:
        return f"captioned-tars-{self.samples}"

    def __str__(self) -> str:
        return f"{self.samples:,} JPEGs of 30 KB with captions and JSON, in tars"

    def write(self, folder: Path) -> None:
        import webdataset

        random = np.random.default_rng(0)
        pictures = [_picture(random) for _ in range(_PICTURES)]
        with webdataset.ShardWriter(f"{folder}/%05d.tar", _IN_A_TAR, verbose=0) as tars:
            for number in range(self.samples):
                key, caption = f"{number:09}", f"picture {number} " * (1 + number % 7)
                # A comment after the start marker makes each file distinct.
                jpeg = b"\xff\xd8\xff\xfe\0\x0b" + key.encode() + pictures[number % _PICTURES][2:]
                notes = {"caption": caption, "key": key, "status": "success", "width": _SIDE}
                tars.write({"__key__": key, "jpg": jpeg, "txt": caption, "json": json.dumps(notes)})


def _picture(random: np.random.Generator) -> bytes:
    coarse = Image.fromarray(random.integers(0, 256, (28, 28, 3), np.uint8))
    coarse.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC).save(
        file := io.BytesIO(), "JPEG", quality=95
    )
    return file.getvalue()


def _in_tars(folder: Path) -> Iterator[bytes]:
    for path in folder.glob("*.tar"):
        with tarfile.open(path) as tar:
            yield from (tar.extractfile(member).read() for member in tar)


def _in_parquet(folder: Path) -> Iterator[bytes]:
    for path in folder.glob("*.parquet"):
        for rows in pq.ParquetFile(path).iter_batches(1024, columns=["jpg", "txt", "json"]):
            for row in rows.to_pylist():
                jpeg = row["jpg"] if isinstance(row["jpg"], bytes) else row["jpg"]["bytes"]
                yield from (jpeg, row["txt"].encode(), row["json"].encode())


def _sum_of(contents: Iterable[bytes]) -> int:
    return sum(map(zlib.crc32, contents))


def _check(source: Path, output: Path) -> None:
    if _sum_of(_in_tars(output)) + _sum_of(_in_parquet(output)) != _sum_of(_in_tars(source)):
        raise WrongOutputError("its members are not those of the input")


def tars(scale: float) -> Work:
    data = CaptionedTars(max(round(160_000 * scale), 1))
    copy = [sys.executable, "-m", "benchmarks.contenders.webdataset_copy", INPUT, OUTPUT]
    commands = {
        ("preshuffle", "checks each image"): unsynced_build("--format=parquet"),
        ("preshuffle", "--types jpg=bytes"): unsynced_build(
            "--format=parquet", "--types=jpg=bytes"
        ),
        ("webdataset", "only copies"): [*copy, "1"],
        ("webdataset", "only copies, in 2 processes"): [*copy, "2"],
    }
    trials = [
        Trial(contender=name, variant=variant, data=data, command=command, check=_check)
        for (name, variant), command in commands.items()
    ]
    return Work(task="to shuffled Parquet", trials=trials)


WORKS: dict[str, Callable[[float], Work]] = {"tars": tars}
