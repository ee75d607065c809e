"""The graph of a continuation, as a cluster gets it."""

import functools

import pytest

from preshuffle import Options
from preshuffle.matching import sightings
from preshuffle.pipelines.build import add_build
from tests.graphs import finish, new_pipeline
from tests.rows import write_json
from tests.support import TINY, build, shard_bytes

pytestmark = pytest.mark.slow

PACKED = {"pack": "tokens", "pack_length": 4}
UNIQUE = {"unique_by": "id", "batching": "pk", "classes_per_batch": 2}


def continuation(folder, options):
    rows = [{"id": n % 100, "kind": n % 5, "tokens": [n % 100] * (1 + n % 5)} for n in range(130)]
    options = {"class_by": "kind", "batch_size": 4, "split": "train=0.8,val=0.2", **options}
    build(write_json(folder / "a.jsonl", rows), folder / "old", format="parquet", **options)
    return {"continue_from": folder / "old", "at_step": 9, "steps": 30, "dedup_by": "id"}


def test_repeated_bundles_and_two_hops_give_the_local_bytes(tmp_path, out, monkeypatch):
    monkeypatch.setattr(sightings, "PART_ROWS", 60)
    options, pipeline = continuation(tmp_path, PACKED), new_pipeline(repeat=1, budget=TINY)
    add_build(pipeline, Options(output=out, **options))
    assert finish(pipeline, out) == build([], tmp_path / "local", **options)
    assert shard_bytes(out) == shard_bytes(tmp_path / "local")


@pytest.mark.parametrize("options", [PACKED, UNIQUE])
def test_the_longest_graphs_have_few_enough_paths_for_flink(tmp_path, out, options):
    """With a billion, its optimiser had not finished after nine minutes."""
    add_build(pipeline := new_pipeline(), Options(output=out, **continuation(tmp_path, options)))
    steps = pipeline.to_runner_api().components.transforms.values()
    inputs_of = {
        made: set(step.inputs.values())
        for step in steps
        for made in set(step.outputs.values()) - set(step.inputs.values())
        if not step.subtransforms
    }

    @functools.cache
    def visits(collection):
        return 1 + sum(map(visits, inputs_of[collection]))

    assert 10**6 < max(map(visits, inputs_of)) < 5 * 10**7
