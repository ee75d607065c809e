"""TRL's `pack_dataset`, `shuffle` and `to_parquet`: `trl_packing INPUT OUTPUT LENGTH WAY`.

Every step has a process on each core. The way `in-memory` keeps no Arrow files between the steps.
"""

import multiprocessing
import os
import sys
from pathlib import Path

import datasets
from trl import pack_dataset

CORES = os.cpu_count()


def write(shuffled: datasets.Dataset, number: int, output: Path) -> None:
    # The defaults that are turned off serve uploads to the Hub, and take time.
    shuffled.shard(CORES, number, contiguous=True, keep_in_memory=True).to_parquet(
        output / f"{number:02}.parquet", use_content_defined_chunking=False, write_page_index=False
    )


def main(source: Path, output: Path, length: int, in_memory: bool) -> None:
    datasets.disable_progress_bars()
    output.mkdir()
    files, cache = sorted(map(str, source.iterdir())), str(output.with_name("cache"))
    data = datasets.Dataset.from_parquet(files, cache_dir=cache, num_proc=CORES)
    settings = {"num_proc": CORES, "keep_in_memory": in_memory}
    shuffled = pack_dataset(data, length, "bfd_split", settings).shuffle(0, keep_in_memory=True)
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=write, args=(shuffled, n, output)) for n in range(CORES)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "in-memory")
