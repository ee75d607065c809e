"""What a Beam engineer might put between two steps works, or says what to write instead."""

import os
import pickle
from dataclasses import replace

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from apache_beam import window

from preshuffle import Options, UsageError
from preshuffle.records.block import with_columns
from preshuffle.transforms import (
    CollectExamples,
    MapExamples,
    OrderBatches,
    PackBatches,
    PackSequences,
    PartitionByClass,
    ReadExamples,
    ShuffleExamples,
    SplitExamples,
    WriteDataset,
)
from tests.graphs import finish, new_pipeline
from tests.support import build, read_records, values

WITH_OPTIONS = MapExamples, SplitExamples, PackSequences, PartitionByClass, WriteDataset
STEPS = *WITH_OPTIONS[:-1], ShuffleExamples, PackBatches, OrderBatches, WriteDataset
CURE = r"pass on every element once and unchanged\. Filter .* Options\(map=\.\.\.\) or before Coll"


def same(table):
    return table


def only_even(table):
    return table.filter(pc.equal(table["label"], 0))


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for first in (0, 10):
        rows = [
            {"id": i, "label": i % 2, "ids": [i] * (1 + i % 4), "note": "n" if i % 3 else None}
            for i in range(first, first + 10)
        ]
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{first}.parquet")
    return folder


def graph(source, out, own=None, before=STEPS, **given):
    """A build with `own` applied in front of each of the steps in `before`."""
    options = Options(input=source, output=out, **{"class_by": "label", "map": same} | given)
    elements = (pipeline := new_pipeline()) | ReadExamples(options)
    for step in STEPS:
        if own and step in before:
            elements |= f"Before{step.__name__}" >> beam.ptransform_fn(own)()
        elements |= step(options) if step in WITH_OPTIONS else step()
    return pipeline


def ids_in(out):
    return sorted(values(read_records(out), "id"))


def moved_about(elements):
    parts = (
        elements
        | beam.Filter(lambda _: True)
        | beam.Reshuffle()
        | beam.Partition(lambda element, count: element.nbytes % count, 2)
    )
    return tuple(parts) | beam.Flatten() | beam.WindowInto(window.FixedWindows(10))


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        {"split": "train=0.7,test=0.3", "epochs": 2, "batch_size": 2, "length_by": "ids"},
        {"format": "parquet", "pack": "ids", "pack_length": 8},
    ],
    ids=["records", "rows"],
)
def test_what_passes_on_every_element_works_between_all_the_steps(source, tmp_path, out, given):
    made = finish(graph(source, out, moved_about, **given), out)
    assert made == build(source, tmp_path / "whole", class_by="label", map=same, **given)


@pytest.mark.slow
def test_tables_of_a_file_whose_name_is_not_utf8_may_be_pickled_and_grouped(source, out):
    def there_and_back(elements):
        groups = elements | beam.Map(lambda x: (0, pickle.dumps(x))) | beam.GroupByKey()
        return groups | beam.FlatMap(lambda group: map(pickle.loads, group[1]))

    (source / "0.parquet").rename(source / os.fsdecode(b"caf\xe9.parquet"))
    finish(graph(source, out, there_and_back, [MapExamples]), out)
    assert ids_in(out) == list(range(20))


def assert_fails(pipeline, out, cause):
    with pytest.raises(Exception, match=f"{cause}.*\nBetween two steps, {CURE}"):
        pipeline.run().wait_until_finish()
    assert [path for path in out.rglob("*") if "-e0" in path.name or "manifest" in path.name] == []


def doubled(elements):
    return elements | beam.FlatMap(lambda element: [element, element])


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
def test_repeated_elements_fail_the_job_before_any_step(source, out, step):
    assert_fails(graph(source, out, doubled, [step]), out, f"{step.__name__} gets 2 of them and 2")


def without_a_row(block):
    return replace(block, table=block.table[1:])


def in_another_split(block):
    splits = pa.DictionaryArray.from_arrays(block.examples["split"].indices, ["test"])
    return replace(block, examples=with_columns(block.examples, split=splits))


def reversed_(placement):
    return replace(placement, positions=placement.positions[::-1])


FAILING = {
    "a filter of tables": (MapExamples, beam.Filter(lambda x: "/0." in x.first), "1 of them and 0"),
    "a changed table": (MapExamples, beam.Map(without_a_row), "0 of them and 2"),
    "a changed split": (PartitionByClass, beam.Map(in_another_split), "0 of them and 2"),
    "a changed order": (WriteDataset, beam.Map(reversed_), "0 of them and 2"),
    "other elements": (WriteDataset, beam.Map(lambda x: vars(x)["block"]), "0 of them and 2"),
    "sliding windows": (PackBatches, beam.WindowInto(window.SlidingWindows(2, 1)), "2 of them"),
    "an item": (SplitExamples, beam.Filter(lambda x: x["label"]), "A Block holds many examples"),
    "a field": (WriteDataset, beam.Filter(lambda x: x.label), "A Placement holds many examples"),
    "a new dict": (MapExamples, beam.Map(lambda x: {**x}), "A TableBlock holds many examples"),
    "distinct": (PartitionByClass, beam.Distinct(), "compares elements that each hold many"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("step", "own", "cause"), FAILING.values(), ids=FAILING)
def test_a_filter_or_a_change_fails_the_job(source, out, step, own, cause):
    assert_fails(graph(source, out, lambda elements: elements | own, [step]), out, cause)


@pytest.mark.parametrize("step", [MapExamples, PartitionByClass, WriteDataset])
@pytest.mark.parametrize(
    ("own", "cure"),
    [
        (lambda x: (x, x) | beam.Flatten(), "Instead of Flatten, .* use weights or epochs"),
        (lambda x: x | beam.combiners.Sample.FixedSizeGlobally(1), CURE),
        (lambda x: x | beam.BatchElements(), CURE),
        (lambda x: x | beam.WithKeys("key"), CURE),
        (lambda x: x | beam.Map(str), CURE),
    ],
    ids=["itself twice", "sample", "batches", "keys", "text"],
)
def test_what_the_graph_shows_is_refused_at_once(source, out, step, own, cure):
    with pytest.raises(UsageError, match=f"{step.__name__} expects .*\n.*{cure}"):
        graph(source, out, own, [step])


@pytest.mark.parametrize("step", STEPS[:-1])
def test_a_step_that_is_applied_twice_is_refused(source, out, step):
    def early(elements):
        return elements | (step(Options()) if step in WITH_OPTIONS else step())

    with pytest.raises(UsageError, match=f"applied to the result of {step.__name__}.\nThe order"):
        graph(source, out, early, [step])


def rest_of(blocks, options):
    placed = blocks | PartitionByClass(options) | ShuffleExamples() | PackBatches() | OrderBatches()
    placed | WriteDataset(options)
    finish(blocks.pipeline, options.output)
    return ids_in(options.output)


@pytest.mark.slow
def test_two_readings_become_one_with_two_sources(source, out):
    pipeline, files = new_pipeline(), sorted(source.iterdir())
    both = [pipeline | file.name >> ReadExamples(Options(input=file)) for file in files]
    with pytest.raises(UsageError, match=r"Instead of Flatten, .* Options\(input=\[A, B\]\)"):
        both | beam.Flatten() | PartitionByClass(Options())
    blocks = new_pipeline() | ReadExamples(Options(input=files))
    assert rest_of(blocks, Options(output=out)) == list(range(20))


def test_two_collections_become_a_dict_and_are_filtered_first(out):
    def sources():
        pipeline = new_pipeline()
        return {
            name: pipeline | name >> beam.Create([{"id": first}, {"id": first + 1}])
            for name, first in (("a", 0), ("b", 2))
        }

    both = [rows | f"Collect {x}" >> CollectExamples(Options()) for x, rows in sources().items()]
    with pytest.raises(UsageError, match="give CollectExamples a dict of PCollections"):
        both | beam.Flatten() | PartitionByClass(Options())
    odd = {
        name: rows | f"Odd {name}" >> beam.Filter(lambda row: row["id"] % 2)
        for name, rows in sources().items()
    }
    assert rest_of(odd | CollectExamples(Options()), Options(output=out)) == [1, 3]


def test_a_map_filters_and_epochs_repeat(source, out):
    finish(graph(source, out, map=only_even, epochs=2), out)
    assert ids_in(out) == sorted([*range(0, 20, 2)] * 2)
