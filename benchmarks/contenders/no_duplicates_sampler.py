"""One epoch of `NoDuplicatesBatchSampler`: `no_duplicates_sampler INPUT OUTPUT BATCH_SIZE WAY`.

It gives only the rows' numbers. The way `hashed` first hashes the texts, on every core.
"""

import json
import os
import sys
import time
from pathlib import Path

import datasets
import numpy as np
import torch
from sentence_transformers.base.sampler import NoDuplicatesBatchSampler


def main(source: Path, output: Path, batch_size: int, hashed: bool) -> None:
    datasets.disable_progress_bars()
    files, cache = sorted(map(str, source.iterdir())), str(output.with_name("cache"))
    pairs = datasets.Dataset.from_parquet(
        files, cache_dir=cache, columns=["anchor", "positive"], num_proc=os.cpu_count()
    )
    start = time.perf_counter()
    sampler = NoDuplicatesBatchSampler(
        pairs,
        batch_size,
        drop_last=False,
        generator=torch.Generator(),
        precompute_hashes=hashed,
        precompute_num_proc=os.cpu_count(),
        precompute_batch_size=10_000,
    )
    rest = map(np.array, sampler)
    batches, started = [next(rest)], time.perf_counter()
    batches += rest
    end = time.perf_counter()
    output.mkdir()
    np.save(output / "ids.npy", np.concatenate(batches))
    np.save(output / "sizes.npy", list(map(len, batches)))
    (output / "seconds.json").write_text(json.dumps([end - start, end - started]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "hashed")
