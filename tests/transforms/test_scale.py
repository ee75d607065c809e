"""What a cluster needs of the graph: bounded pieces, no hot key, and work that can be repeated.

The bounds are those of docs/scale.md.
"""

from dataclasses import replace

import apache_beam as beam
import pytest

from preshuffle import Options
from preshuffle.options.memory import Budget
from preshuffle.pipelines.build import add_build
from preshuffle.transforms import BuildDataset
from tests.graphs import finish, new_pipeline
from tests.probes import Flaky, Unordered, measure
from tests.stores import contents
from tests.support import TINY, build, example, write_classes, write_records

pytestmark = pytest.mark.slow

KIB = 1024
BUDGET = Budget(
    workers=4,
    block_bytes=128 * KIB,
    block_rows=512,
    range_bytes=512 * KIB,
    bucket_rows=4096,
    fan_out=8,
)
EXAMPLES = 24_000
BLOCKS = 60  # At most.

FILES = {"one class is 99%": lambda i: int(i % 100 == 0), "500 classes": lambda i: i % 500}
ELEMENTS = {"distinct elements": lambda i: i, "99% identical": lambda i: 0 if i % 100 else i}


@pytest.fixture(scope="module", params=[*FILES, *ELEMENTS])
def sizes(request, tmp_path_factory):
    """What passes through the graph, for records of 256 bytes that weigh as much as 17 ranges."""
    folder, pipeline = tmp_path_factory.mktemp("scale"), new_pipeline(budget=BUDGET)
    options = Options(output=folder / "out", batching="pure", batch_size=4)
    if label_of := FILES.get(request.param):
        labelled = [example(label=label, filler=bytes(200)) for label in range(500)]
        write_records(folder / "in", (labelled[label_of(i)] for i in range(EXAMPLES)))
        add_build(pipeline, replace(options, input=folder / "in", class_by="label"))
    else:
        id_of = ELEMENTS[request.param]
        (
            pipeline
            | beam.Impulse()
            | beam.FlatMap(lambda _: (id_of(i).to_bytes(240) for i in range(EXAMPLES)))
            | BuildDataset(options)
        )
    found = measure(pipeline)
    assert finish(pipeline, folder / "out")["splits"]["train"]["epochs"][0]["read"] == EXAMPLES
    return found


def over(sizes, limit):
    assert sizes
    return {step: size for step, size in sizes.items() if size > limit}


def test_no_element_is_much_larger_than_a_block(sizes):
    assert not over(sizes.elements, 2 * BUDGET.block_bytes)


def test_no_key_holds_more_than_a_range_or_two_on_the_way_there(sizes):
    passing = {step: size for step, size in sizes.groups.items() if "/Detour/" in step}
    held = {step: size for step, size in sizes.groups.items() if step not in passing}
    assert not over(held, 1.25 * BUDGET.range_bytes)
    assert not over(passing, 2 * BUDGET.range_bytes)


def test_no_side_input_grows_with_the_examples(sizes):
    samples = {step: size for step, size in sizes.side_inputs.items() if "WriteDataset" in step}
    others = {step: size for step, size in sizes.side_inputs.items() if step not in samples}
    assert not over(samples, 8192 * 44 + BLOCKS * KIB)
    assert not over(others, 500 * 100 + BLOCKS * KIB)


OPTIONS = {
    "class_by": "label",
    "batching": "pure",
    "batch_size": 4,
    "weights": "uniform",
    "split": "train=0.8,test=0.2",
    "shards": 2,
}


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calm")
    write_classes(folder / "in", {"a": 150, "b": 30, "c": 7})
    build(folder / "in", folder / "out", **OPTIONS)
    return folder


@pytest.mark.parametrize(
    "trouble",
    [{"monitor": Flaky()}, {"repeat": 1, "workers": 3, "transport": Unordered()}],
    ids=["failed and abandoned", "duplicated and out of order"],
)
def test_repeated_bundles_leave_the_same_files(calm, trouble, out):
    pipeline = new_pipeline(budget=TINY, **trouble)
    add_build(pipeline, Options(input=calm / "in", output=out, **OPTIONS))
    finish(pipeline, out)
    assert contents(str(out)) == contents(str(calm / "out"))
    if "monitor" in trouble:
        assert Flaky.lost.keys() >= {"read", "shuffle", "write", "join"}


def test_repeated_bundles_of_a_pcollection_leave_the_same_files(tmp_path):
    for name, trouble in {"calm": {}, "rough": {"monitor": Flaky(), "repeat": 1}}.items():
        pipeline = new_pipeline(budget=TINY, **trouble)
        rows = pipeline | beam.Create([{"id": i % 50} for i in range(80)])
        rows | BuildDataset(Options(output=tmp_path / name))
        finish(pipeline, tmp_path / name)
    assert contents(str(tmp_path / "rough")) == contents(str(tmp_path / "calm"))
