"""The forecast of disk space, against what a build is seen to take."""

import contextlib
import os
import random

import pytest

from preshuffle import Options
from preshuffle.options.memory import Budget
from preshuffle.pipelines.runners.dry_run import dry_run
from preshuffle.pipelines.runners.launch import run_build
from preshuffle.transforms._runtime.monitor import LocalMonitor
from tests.support import example, write_records


class Gauge(LocalMonitor):
    def __init__(self, output, temp):
        super().__init__()
        self.folders, self.seen = (output, temp), []

    def advance(self, phase, nbytes):
        self.seen.append([weigh(folder) for folder in self.folders])


def weigh(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(parent, name))
    return total


@pytest.mark.slow
@pytest.mark.parametrize(
    ("record", "compression", "mapped", "options"),
    [
        (400, "", 0, {"shards": 12}),
        (400, "GZIP", 0, {"shards": 1, "epochs": 2}),
        (40_000, "", 0, {"shards": 12}),
        (40_000, "GZIP", 0, {"shards": 1}),
        (400, "GZIP", 1 << 30, {"shards": 12}),
    ],
)
def test_the_forecast_is_close_to_the_peak(tmp_path, out, record, compression, mapped, options):
    noise, temp = random.Random(0), tmp_path / "temp"
    payloads = (example(data=noise.randbytes(record)) for _ in range(4_000_000 // record))
    path = write_records(tmp_path / "in", payloads, compression)
    options = Options(input=path, output=out, temp_dir=temp, **options)
    budget = Budget(workers=1, block_bytes=200_000, range_bytes=800_000, mapped_bytes=mapped)
    space = dry_run(options, budget=budget).space
    run_build(options, budget=budget, monitor=(gauge := Gauge(out, temp)))
    assert space.dataset == sum(shard.stat().st_size for shard in out.glob("train-*"))
    slack = 0.1 * space.dataset
    assert space.output == pytest.approx(max(output for output, _ in gauge.seen), abs=slack)
    assert space.temp == pytest.approx(max(temp for _, temp in gauge.seen), abs=slack)
    assert space.together == pytest.approx(max(map(sum, gauge.seen)), abs=slack)
