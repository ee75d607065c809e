"""Grain's global shuffle and packing, written as Parquet: `grain_packing INPUT OUTPUT LENGTH WAY`.

Grain needs random access, so all the tokens are in memory. A process on each core packs a slice.
"""

import itertools
import multiprocessing
import os
import sys
from pathlib import Path

import grain
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CORES, BINS, GROUP_ROWS = os.cpu_count(), 1024, 4096
PACKERS = {
    "first-fit": grain.experimental.FirstFitPackIterDataset,
    "best-fit": grain.experimental.BestFitPackIterDataset,
}
SCHEMA = pa.schema({"input_ids": pa.list_(pa.int32()), "seq_lengths": pa.list_(pa.int32())})


def read_pieces(source: Path, length: int) -> list[dict[str, np.ndarray]]:
    """Grain refuses an example that is longer than a row, so those are cut here."""
    pieces = []
    for lists in pq.read_table(source)["input_ids"].chunks:
        tokens = lists.values.to_numpy()
        for start, stop in itertools.pairwise(lists.offsets.to_pylist()):
            cuts = [*range(start, stop, length), stop]
            pieces += [{"input_ids": tokens[a:b]} for a, b in itertools.pairwise(cuts)]
    return pieces


def write(pieces: grain.MapDataset, path: Path, length: int, way: str) -> None:
    stream = pieces.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    rows = iter(PACKERS[way](stream, length_struct={"input_ids": length}, num_packing_bins=BINS))
    with pq.ParquetWriter(path, SCHEMA) as writer:
        while group := list(itertools.islice(rows, GROUP_ROWS)):
            sizes = [np.bincount(row["input_ids_segment_ids"])[1:] for row in group]
            tokens = [row["input_ids"][: x.sum()] for row, x in zip(group, sizes, strict=True)]
            writer.write_table(pa.table([tokens, sizes], schema=SCHEMA))


def main(source: Path, output: Path, length: int, way: str) -> None:
    output.mkdir()
    pieces = grain.MapDataset.source(read_pieces(source, length)).shuffle(seed=0)
    fork = multiprocessing.get_context("fork")
    writers = [
        fork.Process(target=write, args=(pieces[n::CORES], output / f"{n:02}.parquet", length, way))
        for n in range(CORES)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
