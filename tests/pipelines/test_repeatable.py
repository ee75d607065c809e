"""The same input, options and seed give the same bytes, however and wherever they are built."""

import fcntl
import os
import shutil

import numpy as np
import pytest

from preshuffle import kernel
from preshuffle.options.memory import Budget
from tests.support import TINY, build, example, read_records, shard_bytes, values, write_records

MODES = {
    "mixed": {"batch_size": 7, "shards": 2},
    "pure": {"batching": "pure", "batch_size": 7, "remainder": "keep", "epochs": 2},
    "stratified": {"batching": "stratified", "batch_size": 8, "temperature": 3},
    "pk": {"batching": "pk", "batch_size": 6, "classes_per_batch": 3, "compression": "gzip"},
    "even": {"order": "even", "batch_size": 5, "weights": "uniform", "steps": "30,50"},
    "riffle": {"no_shuffle": True, "batch_size": 9, "remainder": "drop"},
    "split": {"order": "round-robin", "split": "train=0.7,val=0.1,test=0.2", "batch_size": 4},
    "split-by": {"split": "train=0.7,test=0.3", "split_by": "group", "batching": "pure"},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    payloads = [
        example(id=i, label=int(rng.zipf(1.6) % 12), group=i // 5, pad="x" * rng.integers(60))
        for i in range(400)
    ]
    write_records(folder / "a", payloads[:290])
    write_records(folder / "b", payloads[290:300])
    write_records(folder / "c", payloads[300:], "GZIP")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_workers_memory_and_kernel_change_nothing(data, tmp_path, monkeypatch, mode):
    options = MODES[mode] | {"class_by": "label"}
    usual = build(data, tmp_path / "usual", **options)
    tiny = build(data, tmp_path / "tiny", budget=TINY, **options)
    monkeypatch.setattr(kernel, "compiled", None)
    plain = build(data, tmp_path / "plain", workers=1, memory_limit="400MiB", **options)
    assert usual == tiny == plain
    assert shard_bytes(tmp_path / "usual") == shard_bytes(tmp_path / "tiny")
    assert shard_bytes(tmp_path / "usual") == shard_bytes(tmp_path / "plain")


@pytest.mark.slow
def test_an_input_that_outgrows_the_page_cache_takes_another_path_to_the_same_bytes(
    data, tmp_path, monkeypatch
):
    evicted = []

    def advise(descriptor, offset, length, advice):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:  # Not a shard.
            evicted.append(length)

    monkeypatch.setattr(os, "posix_fadvise", advise, raising=False)
    options = MODES["pure"] | {"class_by": "label"}
    build(data, tmp_path / "usual", **options)
    assert not evicted
    budget = Budget(
        workers=1, block_bytes=512, widest=3, direct=True, cached_bytes=0, in_place=True
    )
    build(data, tmp_path / "vast", budget=budget, **options)
    assert shard_bytes(tmp_path / "usual") == shard_bytes(tmp_path / "vast")
    assert sum(evicted) == (data / "a").stat().st_size + (data / "b").stat().st_size


@pytest.mark.slow
def test_large_records_take_another_path_to_the_same_order(tmp_path):
    for name, pad in (("small", 0), ("large", 40_000)):
        payloads = [example(id=i, label=i % 3, pad="x" * pad) for i in range(90)]
        write_records(tmp_path / name / "a", payloads[:60])
        write_records(tmp_path / name / "b", payloads[60:], "GZIP")
        options = {"class_by": "label", "batching": "pure", "batch_size": 4, "epochs": 2}
        build(tmp_path / name, tmp_path / f"{name}-out", **options)
    small, large = (read_records(tmp_path / f"{name}-out") for name in ("small", "large"))
    assert values(small, "id") == values(large, "id")


@pytest.mark.slow
def test_the_folder_changes_nothing(data, tmp_path, monkeypatch):
    build(data, tmp_path / "here", class_by="label")
    shutil.copytree(data, tmp_path / "far/away")
    monkeypatch.chdir(tmp_path / "far")
    build("away", "there", class_by="label")
    assert shard_bytes(tmp_path / "here") == shard_bytes(tmp_path / "far/there")


@pytest.mark.slow
def test_seeds_and_epochs_are_independent(data, tmp_path):
    orders = []
    for seed in (0, 1):
        build(data, out := tmp_path / str(seed), seed=seed, epochs=2)
        orders += [values(read_records(out, f"train-e000{epoch}*"), "id") for epoch in (0, 1)]
    assert np.abs(np.corrcoef(orders) - np.eye(4)).max() < 0.18
