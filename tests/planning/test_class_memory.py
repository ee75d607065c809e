"""Classes count against the memory limit. `make stress` measures what they really take."""

import gc
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from preshuffle.errors import UsageError
from preshuffle.options import Options
from preshuffle.options.memory import MIB, Budget
from preshuffle.pipelines.runners.launch import run_build
from preshuffle.planning.plan import Plan
from preshuffle.transforms._runtime.monitor import LocalMonitor
from tests.support import build, plan_for, shard_bytes


def write_classes(path, count, name_bytes=1):
    names = [f"{number:0{name_bytes}}" for number in range(count)]
    pq.write_table(pa.table({"id": range(count), "label": names}), path)
    return str(path)


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"split": {"train": 0.9, "test": 0.1}, "length_by": "id"}])
def test_too_many_classes_are_refused_with_a_limit_that_serves_every_step(tmp_path, out, more):
    source = write_classes(tmp_path / "in.parquet", 20_000, name_bytes=800)
    options = {"class_by": "label", "format": "parquet", "batch_size": 100, **more}
    with pytest.raises(UsageError, match="20,000 classes do not fit") as refusal:
        build(source, out, memory_limit="320MiB", **options)
    assert not shard_bytes(out)
    (advised,) = re.findall(r"--memory-limit (\w+)", str(refusal.value))
    assert build(source, out, memory_limit=advised, **options)["classes"] == 20_000
    build(source, tmp_path / "roomy", **options)
    assert shard_bytes(out) == shard_bytes(tmp_path / "roomy")


def test_the_advice_allows_for_the_workers_that_a_higher_limit_lets_in(monkeypatch):
    monkeypatch.setattr("preshuffle.options.memory._cores", lambda: 16)

    def check(limit):
        Budget.within(limit * MIB, None).check_classes(7, lambda workers: workers * 100 * MIB)

    with pytest.raises(UsageError, match="--memory-limit 2657MiB"):
        check(512)
    check(2657)


def test_ranges_shrink_beside_many_classes_and_shards_stay():
    budget = Budget.within(320 * MIB, 1)
    few = plan_for([200_000] * 10, budget, shards=2).epochs[0]
    many = plan_for([10] * 200_000, budget, shards=2).epochs[0]
    assert len(many.cuts) > 1.5 * len(few.cuts)
    assert many.shard_steps.tolist() == few.shard_steps.tolist()


def test_the_workers_of_a_local_build_share_each_plan(tmp_path, out):
    source, copies = write_classes(tmp_path / "in.parquet", 37), []

    class Counting(LocalMonitor):
        def advance(self, phase, nbytes):
            if phase == "write":
                plans = (x for x in gc.get_objects() if type(x) is Plan)
                copies.append(sum(x.inputs.sources[0].path == source for x in plans))

    options = Options(input=source, output=out, class_by="label", unique_by="id", workers=2)
    run_build(options, monitor=Counting())
    assert max(copies) == 2  # The draft, and the final one.
