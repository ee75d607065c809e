"""The steps one by one, in a pipeline of the user's own."""

import json
import time
from dataclasses import replace

import apache_beam as beam
import pytest

from preshuffle import Options, UsageError
from preshuffle.dataset.staging import Staging
from preshuffle.options import DestinationOptions
from preshuffle.transforms import (
    Block,
    BuildDataset,
    CollectExamples,
    NumberedBlock,
    OrderBatches,
    PackBatches,
    PackSequences,
    PartitionByClass,
    Placement,
    ReadExamples,
    ShuffleExamples,
    SplitExamples,
    WriteDataset,
)
from preshuffle.writing.destination import claim
from tests.graphs import finish, new_pipeline
from tests.sequences import write_tokens
from tests.stores import contents
from tests.support import build, example, read_records, shard_bytes, write_classes, write_records

PURE = {"class_by": "label", "batching": "pure", "batch_size": 4}


@pytest.fixture
def source(tmp_path):
    return write_classes(tmp_path / "in", {"a": 24, "b": 16})


def ordered(blocks, options, name=""):
    return (
        blocks
        | f"Partition{name}" >> PartitionByClass(options)
        | f"Shuffle{name}" >> ShuffleExamples()
        | f"Pack{name}" >> PackBatches()
        | f"Order{name}" >> OrderBatches()
    )


def own_build(output, rows=20, **options):
    pipeline = new_pipeline()
    elements = pipeline | beam.Create([{"id": i} for i in range(rows)])
    elements | BuildDataset(Options(output=output, **options))
    return pipeline


def test_making_a_graph_changes_nothing(tmp_path, out):
    own_build(out)
    assert not out.exists()
    running = Staging.new(str(out))
    with claim(running, DestinationOptions.of(Options(output=out))):
        part = write_records(f"{running.parts}/0", [b"half done"])
        before = contents(str(out))
        pipeline = own_build(out)
        with pytest.raises(Exception, match="Another build is writing"):
            pipeline.run().wait_until_finish()
        assert contents(str(out)) == before != {}
        assert part.removeprefix(f"{out}/") in before


def test_a_run_clears_what_dead_builds_left_and_spares_the_living(out, monkeypatch):
    monkeypatch.setattr("preshuffle.storage.lease.RENEWAL_SECONDS", 0.1)
    killed, failed, living = (Staging.new(str(out)) for _ in range(3))
    for staging in (killed, failed, living):
        write_records(f"{staging.parts}/0", [b"half done"])
    living.renew()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1e9)
        failed.renew()
    finish(own_build(out), out)
    assert [path.name for path in (out / ".preshuffle").iterdir()] == [living.id]


def test_of_two_runs_without_overwrite_the_second_is_refused(out):
    first, second = own_build(out, 20), own_build(out, 30)
    finish(first, out)
    with pytest.raises(Exception, match="exists, and holds a dataset"):
        second.run().wait_until_finish()
    assert len(read_records(out)) == 20


def test_each_step_may_be_given_only_its_own_options(source, tmp_path, out):
    pipeline = new_pipeline()
    blocks = pipeline | ReadExamples(Options(input=source, class_by="label", seed=5))
    placed = ordered(blocks, Options(batching="pure", batch_size=4, shards=3))
    placed | WriteDataset(Options(output=out, compression="gzip"))
    manifest = finish(pipeline, out)
    whole = build(source, tmp_path / "whole", **PURE, seed=5, shards=3, compression="gzip")
    assert shard_bytes(out) == shard_bytes(tmp_path / "whole")
    assert manifest == whole


@pytest.mark.parametrize(
    "steps", [[], [SplitExamples], [PackSequences], [SplitExamples, PackSequences]]
)
@pytest.mark.slow
def test_splitting_and_packing_happen_once_whether_or_not_they_are_applied(tmp_path, out, steps):
    source = write_tokens(tmp_path / "in.parquet", [5, 3, 9, 2, 2, 6, 1, 4, 7, 3] * 3)
    given = {"pack": "ids", "pack_length": 8, "split": "train=0.7,test=0.3", "seed": 4}
    options, pipeline = Options(input=source, output=out, **given), new_pipeline()
    blocks = pipeline | ReadExamples(options)
    for step in steps:
        blocks |= step(options)
    ordered(blocks, options) | WriteDataset(options)
    assert finish(pipeline, out) == build(source, tmp_path / "whole", **given)
    assert shard_bytes(out) == shard_bytes(tmp_path / "whole")


@pytest.mark.parametrize("step", [SplitExamples, PackSequences])
@pytest.mark.parametrize("late", [{"seed": 3}, {"split": "train=0.5,test=0.5"}], ids=str)
def test_the_splits_are_settled_before_packing(source, step, late):
    blocks = new_pipeline() | ReadExamples(Options(input=source))
    with pytest.raises(UsageError, match=f"but {step.__name__} has already"):
        blocks | step(Options()) | PartitionByClass(Options(**late))
    blocks | "Another build" >> PartitionByClass(Options(**late))


def test_the_format_may_be_given_to_the_last_step_alone(source, tmp_path, out):
    pipeline = new_pipeline()
    placed = ordered(pipeline | ReadExamples(Options(input=source)), Options())
    placed | WriteDataset(Options(output=out, format="tfds", name="late"))
    assert finish(pipeline, out) == build(source, tmp_path / "whole", format="tfds", name="late")


@pytest.mark.parametrize(
    ("step", "late", "user"),
    [
        (1, {"class_by": "label"}, "ReadExamples"),
        (1, {"split_by": "id", "split": "train=0.5,test=0.5"}, "ReadExamples"),
        (1, {"max_bad_records": 3}, "ReadExamples"),
        (2, {"shards": 3}, "PartitionByClass"),
        (2, {"seed": 3}, "PartitionByClass"),
        (2, {"features": "f.json", "format": "tfds"}, "ReadExamples"),
    ],
)
def test_an_option_that_comes_too_late_is_refused_by_name(source, out, step, late, user):
    options = Options(input=source, output=out)
    given = [replace(options, **late) if number >= step else options for number in range(3)]
    with pytest.raises(UsageError, match=f"is given {next(iter(late))}=.*but {user} has already"):
        ordered(new_pipeline() | ReadExamples(given[0]), given[1]) | WriteDataset(given[2])


def test_a_default_that_is_named_too_late_is_refused(source, out):
    placed = ordered(new_pipeline() | ReadExamples(Options(input=source)), Options(seed=5))
    with pytest.raises(UsageError, match="is given seed=0"):
        placed | WriteDataset(Options(output=out, seed=0))


def test_each_step_may_get_a_copy_of_common_options(source, tmp_path, out):
    common, pipeline = Options(**PURE), new_pipeline()
    blocks = pipeline | ReadExamples(replace(common, input=source, max_bad_records=1))
    ordered(blocks, common) | WriteDataset(replace(common, output=out))
    assert finish(pipeline, out) == build(source, tmp_path / "whole", **PURE, max_bad_records=1)


def test_examples_that_were_read_for_tfds_go_to_no_other_format(source):
    blocks = new_pipeline() | ReadExamples(Options(input=source, format="tfds"))
    with pytest.raises(UsageError, match="format='tfrecord', but ReadExamples has already"):
        blocks | PartitionByClass(Options(format="tfrecord"))


def test_overwrite_is_not_inherited(source, tmp_path, out):
    build(source, out)
    options = Options(input=source, output=tmp_path / "other", overwrite=True)
    with pytest.raises(UsageError, match="holds a dataset"):
        ordered(new_pipeline() | ReadExamples(options), options) | WriteDataset(Options(output=out))


@pytest.mark.parametrize("second", ["", "inside", ".."])
def test_two_builds_of_one_pipeline_cannot_share_a_folder(tmp_path, second):
    rows, first = new_pipeline() | beam.Create([b""]), tmp_path / "a" / "b"
    rows | "First" >> BuildDataset(Options(output=first))
    with pytest.raises(UsageError, match="a folder of its own"):
        rows | "Second" >> BuildDataset(Options(output=first / second))


def test_a_class_function_cannot_be_named():
    with pytest.raises(UsageError, match="only says in a manifest"):
        CollectExamples(Options(class_by="@function"))


def test_an_input_order_cannot_be_kept_where_none_was_given():
    blocks = new_pipeline() | beam.Create([b""]) | CollectExamples(Options())
    with pytest.raises(UsageError, match="no_shuffle=True"):
        blocks | PartitionByClass(Options(no_shuffle=True))


@pytest.mark.parametrize(
    "step",
    [ReadExamples, CollectExamples, SplitExamples, PackSequences, PartitionByClass, WriteDataset],
)
@pytest.mark.parametrize("option", [{"workers": 2}, {"temp_dir": "t"}, {"reuse": True}], ids=str)
def test_the_options_of_a_driver_are_refused_by_name(step, option):
    with pytest.raises(UsageError, match=f"option {next(iter(option))} has no meaning"):
        step(Options(output="out", **option))


@pytest.mark.slow
def test_two_builds_share_a_pipeline_and_its_reading(tmp_path):
    """The second takes an option back, and each gets the one bad record."""
    rows = [example(id=i, label=i % 2) for i in range(40)]
    source = write_records(tmp_path / "in", [*rows, example(id=40)])
    options, pipeline = Options(input=source, max_bad_records=1, **PURE), new_pipeline()
    blocks = pipeline | ReadExamples(options)
    variants = {"pure": {}, "mixed": {"batching": "mixed", "seed": 1}}
    for name, changes in variants.items():
        own = replace(options, output=tmp_path / name, **changes)
        ordered(blocks, own, name) | name >> WriteDataset(own)
    pipeline.run().wait_until_finish()
    for name, changes in variants.items():
        build(source, tmp_path / f"{name}-alone", max_bad_records=1, **PURE | changes)
        assert contents(str(tmp_path / name)) == contents(str(tmp_path / f"{name}-alone"))
        assert "record 41" in json.loads((tmp_path / name / "_rejects.jsonl").read_text())["place"]


def test_transforms_of_ones_own_may_lie_between_the_steps(source, tmp_path, out):
    def passing(kind):
        def check(element):
            assert isinstance(element, kind)
            return element

        return beam.Map(check)

    options, pipeline = Options(input=source, output=out, **PURE), new_pipeline()
    (
        pipeline
        | ReadExamples(options)
        | "1" >> passing(Block)
        | "Moved" >> beam.Reshuffle()
        | PartitionByClass(options)
        | "2" >> passing(NumberedBlock)
        | ShuffleExamples()
        | PackBatches()
        | OrderBatches()
        | "3" >> passing(Placement)
        | "Moved again" >> beam.Reshuffle()
        | WriteDataset(options)
    )
    assert finish(pipeline, out) == build(source, tmp_path / "whole", **PURE)


@pytest.mark.parametrize("where", ["before the plan", "after it"])
def test_examples_that_such_a_transform_loses_fail_the_build(source, out, where):
    options, pipeline = Options(input=source, output=out), new_pipeline()
    blocks = pipeline | ReadExamples(options)
    if where == "before the plan":
        blocks |= beam.Map(lambda block: replace(block, examples=block.examples[1:]))
    placed = ordered(blocks, options)
    if where == "after it":
        placed |= beam.Filter(lambda _: False)
    placed | WriteDataset(options)
    with pytest.raises(Exception, match=r"pass on every \w+ once"):
        pipeline.run().wait_until_finish()
    assert not (out / "manifest.json").exists()


def test_a_step_in_the_wrong_place_says_what_it_expected(source, out):
    options, pipeline = Options(input=source, output=out), new_pipeline()
    numbers, blocks = pipeline | beam.Create([1]), pipeline | ReadExamples(options)
    both = (blocks, pipeline | "Again" >> ReadExamples(options)) | beam.Flatten()
    wrong = [
        (numbers, ReadExamples(options), "the pipeline itself"),
        (numbers, PartitionByClass(options), "ReadExamples or CollectExamples, .* something else"),
        (pipeline, ShuffleExamples(), "the result of PartitionByClass, .* something else"),
        (both, PartitionByClass(options), "of ReadExamples and the result of ReadExamples"),
        (blocks, PackBatches(), "ShuffleExamples, and is applied to the result of ReadExamples"),
        (blocks | PackSequences(options), SplitExamples(options), "the result of PackSequences"),
        (blocks, OrderBatches(), "the result of PackBatches"),
        (blocks, WriteDataset(options), "the result of OrderBatches"),
        (
            blocks,
            BuildDataset(Options(output=out)),
            "examples, and PCollection 'examples' holds Blocks",
        ),
    ]
    for number, (given, step, message) in enumerate(wrong):
        with pytest.raises(UsageError, match=f"expects? .*{message}"):
            given | str(number) >> step
