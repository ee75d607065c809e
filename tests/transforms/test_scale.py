"""What a cluster needs of the graph: bounded pieces, no hot key, and work that can be repeated.

The bounds are those of docs/scale.md.
"""

import functools
import itertools
import random
from collections import defaultdict
from dataclasses import replace

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from preshuffle import Options
from preshuffle.options.memory import Budget
from preshuffle.pipelines.build import add_build
from preshuffle.storage import buckets, storage_of
from preshuffle.transforms import BuildDataset, PartitionByClass, ReadExamples
from preshuffle.transforms._runtime.transport import StoreTransport
from tests.graphs import finish, new_pipeline
from tests.probes import Flaky, Unordered, measure
from tests.stores import contents, fresh
from tests.support import TINY, build, example, shard_bytes, write_classes, write_records

pytestmark = pytest.mark.slow

KIB = 1024
BUDGET = Budget(
    workers=4,
    block_bytes=128 * KIB,
    block_rows=512,
    range_bytes=512 * KIB,
    bucket_rows=4096,
    stripe_blocks=16,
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
    passing = {step: size for step, size in sizes.groups.items() if "/MoveToRanges/" in step}
    held = {step: size for step, size in sizes.groups.items() if step not in passing}
    assert not over(held, 1.25 * BUDGET.range_bytes)
    assert not over(passing, 2 * BUDGET.range_bytes)


def test_no_side_input_grows_with_the_examples(sizes):
    samples = {step: size for step, size in sizes.side_inputs.items() if "WriteDataset" in step}
    others = {step: size for step, size in sizes.side_inputs.items() if step not in samples}
    assert not over(samples, 8192 * 44 + BLOCKS * KIB)
    assert not over(others, 500 * 100 + BLOCKS * KIB)


COUNTING = Budget(workers=1, block_rows=64, bucket_rows=256, stripe_blocks=16)
FEW, MANY = 24, 240  # Blocks. Two levels of 16 are enough for 256.


def labels_of(blocks, classes):
    draw = random.Random(blocks).randrange
    return [draw(classes) for _ in range(blocks * COUNTING.block_rows)]


def write_labels(path, labels):
    write_records(path, map(functools.cache(lambda label: example(label=label)), labels))


def count(folder, labels, budget=COUNTING):
    """Measures PartitionByClass, and insists on the right ordinals."""
    write_labels(folder / "in", labels)
    options, pipeline = Options(input=folder / "in", class_by="label"), new_pipeline(budget=budget)
    numbered = pipeline | ReadExamples(options) | PartitionByClass(options)
    found, seen = measure(pipeline, "^PartitionByClass"), defaultdict(itertools.count)
    columns = numbered | beam.Map(lambda each: each.block.examples.select(["origin", "ordinal"]))
    pairs = columns | beam.FlatMap(lambda rows: zip(*rows.to_pydict().values(), strict=True))
    expected = [(origin, next(seen[label])) for origin, label in enumerate(labels)]
    assert_that(pairs | beam.combiners.ToList() | beam.Map(sorted), equal_to([expected]))
    pipeline.run().wait_until_finish()
    return found.keys.values(), found.parcels.values()


@pytest.mark.parametrize("classes", [3, 1000, 10**9])
def test_ten_times_the_blocks_make_no_larger_key_and_boundedly_many_parcels_each(tmp_path, classes):
    runs = [count(tmp_path / str(blocks), labels_of(blocks, classes)) for blocks in (FEW, MANY)]
    largest = [max(max(keys.values()) for keys in sizes) for sizes, _ in runs]
    sent = [sum(keys.total() for keys in parcels) for _, parcels in runs]
    # On the way back, a key has a parcel for each block of its stripe and for each final bucket.
    assert max(max(keys.values()) for keys in runs[1][1]) <= 2 * COUNTING.stripe_blocks
    assert largest[1] <= 1.25 * largest[0]
    # A block is parked and counted, and then meets each bucket of its stripe three times. The
    # stripes' own parcels, there and back, come to at most two more for each block and bucket.
    buckets = COUNTING.stripe_blocks * COUNTING.block_rows // COUNTING.bucket_rows
    for blocks, parcels in zip((FEW, MANY), sent, strict=True):
        assert 4 * blocks <= parcels <= (2 + 5 * buckets) * blocks


@pytest.mark.parametrize("classes", [3, 300])
def test_the_parcels_of_counts_grow_as_the_blocks_if_a_stripe_repeats_its_classes(
    tmp_path, classes
):
    """As in 100 TB with a million classes, a block hardly repeats any of the 300."""
    budget, sent = replace(COUNTING, stripe_blocks=32), []
    for blocks in (32, 320):
        _, parcels = count(tmp_path / str(blocks), labels_of(blocks, classes), budget)
        sent.append(sum(keys.total() for keys in parcels))
    assert sent[1] <= 11 * sent[0]


MOVING = replace(COUNTING, block_bytes=8 * KIB, range_bytes=32 * KIB, fan_out=4)


@pytest.mark.parametrize("classes", [3, 10**9])
@pytest.mark.parametrize(("blocks", "hops"), [(FEW, 2), (MANY, 3)])
def test_ten_times_the_blocks_take_one_more_hop_within_the_same_bounds(
    tmp_path, out, blocks, hops, classes
):
    write_labels(tmp_path / "in", labels_of(blocks, classes))
    pipeline = new_pipeline(budget=MOVING)
    add_build(pipeline, Options(input=tmp_path / "in", output=out, class_by="label"))
    found = measure(pipeline, "/MoveToRanges/|/Write/")
    finish(pipeline, out)
    assert len(found.keys) == hops
    for step, parcels in found.parcels.items():
        # A key that is forwarded leaves one last block that is not full.
        assert blocks < parcels.total() <= MOVING.fan_out * (blocks + len(parcels))
        assert max(parcels.values()) <= 2 * MOVING.fan_out * blocks / len(parcels)
        assert found.groups[step] <= 2 * MOVING.range_bytes
    build(tmp_path / "in", tmp_path / "one hop", class_by="label")
    assert shard_bytes(out) == shard_bytes(tmp_path / "one hop")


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
    pipeline = new_pipeline(budget=replace(TINY, stripe_blocks=3, fan_out=1, hops=3), **trouble)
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


@pytest.mark.parametrize(("root", "least_bytes"), [("disk", 0), ("s3", 3000)], indirect=["root"])
def test_parcels_may_travel_through_a_store(calm, root, out, least_bytes):
    transport = StoreTransport(fresh(root), file_bytes=4000, least_bytes=least_bytes)
    pipeline = new_pipeline(repeat=1, budget=TINY, transport=transport)
    add_build(pipeline, Options(input=calm / "in", output=out, **OPTIONS))
    found = measure(pipeline)
    finish(pipeline, out)
    assert contents(str(out)) == contents(str(calm / "out"))
    assert contents(transport.folder)
    (largest,) = (size for step, size in found.elements.items() if "/SetOut1/" in step)
    assert largest < least_bytes + 100


@pytest.mark.parametrize("root", ["s3"], indirect=True)
def test_many_workers_list_commit_and_clear_up_in_a_store(root, tmp_path, out, monkeypatch):
    monkeypatch.setattr(buckets, "LISTED_ALONE", 2)
    monkeypatch.setattr(buckets, "SECTIONS", 3)
    source, output = fresh(root), fresh(root)
    for number in range(12):
        name = f"{number % 6}/deep/{number}" if number else "top"
        file = write_records(tmp_path / "in" / name, [example(id=5 * number + i) for i in range(3)])
        storage_of(source).write(f"{source}/{name}", file.read_bytes())
    options, pipeline = (
        Options(input=f"{source}/*", output=output, shards=36),
        new_pipeline(repeat=1),
    )
    add_build(pipeline, options)
    found = measure(pipeline, "/Sections/|/Commit/")
    pipeline.run().wait_until_finish()

    def keys(step):
        return [len(keys) for name, keys in found.keys.items() if step in name]

    assert keys("/Sections/") == [7, 7]  # Before the reading, and again before the commit.
    assert keys("/Place/") == [2]
    assert keys("/Sweep/")[0] > 3
    build(f"{source}/*", out, shards=36)
    assert contents(output) == contents(str(out))
