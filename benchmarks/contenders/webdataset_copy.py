"""Reads tars with `webdataset` and writes them again. It decodes and shuffles nothing."""

import multiprocessing
import sys
from pathlib import Path

import webdataset


def copy(source: Path, output: Path) -> None:
    with webdataset.TarWriter(str(output / source.name), encoder=False) as tar:
        for sample in webdataset.WebDataset([str(source)], shardshuffle=False):
            tar.write(sample)


if __name__ == "__main__":
    source, output, processes = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    output.mkdir()
    with multiprocessing.Pool(processes) as pool:
        pool.starmap(copy, [(path, output) for path in sorted(source.glob("*.tar"))], chunksize=1)
