"""Batches of the user's own elements, with no files."""

import pickle
import random
import threading
from collections import Counter
from dataclasses import dataclass

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import preshuffle
from preshuffle import DataError, UsageError
from preshuffle.kernel.image_header import PNG
from preshuffle.options.memory import Budget
from preshuffle.transforms import BuildDataset, PlanBatches
from tests.graphs import finish, new_pipeline
from tests.rows import write_parquet
from tests.support import TINY, example

slow = pytest.mark.slow

ROWS = [
    {"id": n, "label": "aabac"[n % 5], "user": {"id": n % 17}, "tokens": [n] * (1 + n % 9)}
    for n in range(120)
]


def planned(elements, folder, plan, budget=TINY, workers=1):
    """The batches, as a sink of the user's own gets them, in the order of training."""

    def save(batch):
        name = f"{batch.split}-{batch.epoch:03}-{batch.step:05}"
        with (folder / name).open("xb") as file:
            pickle.dump(batch, file)

    folder.mkdir()
    pipeline = new_pipeline(workers, budget=budget)
    if isinstance(elements, dict):
        sources = {name: pipeline | name >> beam.Create(some) for name, some in elements.items()}
    else:
        sources = pipeline | beam.Create(elements)
    sources | plan | beam.Reshuffle() | beam.Map(save)
    pipeline.run().wait_until_finish()
    return [pickle.loads(path.read_bytes()) for path in sorted(folder.iterdir())]


class Word:
    def __init__(self, text):
        self.text, self.letters = text, set(text)


def test_any_elements_come_back_once_and_shuffled_alike_in_any_order(tmp_path):
    elements = [*range(40), 0, 0, None, "text", (1, 2.5), {3: {4}}, {"x": 1}, {"x": "a"}, 1j]
    batches = planned(elements, tmp_path / "a", PlanBatches(batch_size=7))
    assert [(x.split, x.epoch, x.step, x.class_name) for x in batches] == [
        ("train", 0, step, None) for step in range(7)
    ]
    found = [element for batch in batches for element in batch.elements]
    assert Counter(map(repr, found)) == Counter(map(repr, elements))
    assert [x for x in found if type(x) is int] != sorted(elements[:42])
    again = random.Random(0).sample(elements, len(elements))
    assert planned(again, tmp_path / "b", PlanBatches(batch_size=7), Budget(), 3) == batches


@slow
def test_the_order_of_a_dict_s_keys_and_of_a_set_does_not_matter(tmp_path):
    ours = [
        {"id": n, "set": {0, 8, "a"}, "map": {1: 1, 2: 2}, "array": np.arange(n)} for n in range(20)
    ]
    theirs = [
        {"array": np.arange(n), "set": {"a", 8, 0}, "map": {2: 2, 1: 1}, "id": n} for n in range(20)
    ]
    a, b = (
        [x["id"] for x in planned(some, tmp_path / name, PlanBatches(batch_size=20))[0].elements]
        for name, some in {"a": ours, "b": theirs}.items()
    )
    assert a == b


@slow
def test_rows_get_the_same_batches_whether_or_not_a_runner_has_encoded_them(tmp_path):
    def ids(name, between):
        plan = PlanBatches(batch_size=4, split="train=0.5,test=0.5", split_by="@content")
        rows = beam.Map(lambda n: beam.Row(id=int(n), tags={n}))
        batches = planned(range(16), tmp_path / name, rows | between | plan)
        return [(batch.split, [row.id for row in batch.elements]) for batch in batches]

    assert ids("a", beam.Filter(lambda _: True)) == ids("b", beam.Reshuffle())


@slow
def test_an_element_that_its_declared_coder_cannot_take_gets_a_cure(tmp_path):
    rows = [{"point": {"x": 1}}]  # Beam's reader declares a row for this, and gives a dict.
    path = str(write_parquet(tmp_path / "in.parquet", pa.Table.from_pylist(rows)))

    def run(between):
        pipeline = new_pipeline()
        read = pipeline | beam.io.ReadFromParquet(path, as_rows=True)
        batches = (read | between if between else read) | PlanBatches()
        batches | beam.Map(lambda x: (tmp_path / "note").write_text(str(x.elements[0].point)))
        pipeline.run().wait_until_finish()

    with pytest.raises(DataError, match=r"with_output_types\(object\)"):
        run(None)
    run(beam.Map(lambda x: x).with_output_types(object))
    assert (tmp_path / "note").read_text() == "{'x': 1}"


@slow
def test_pure_batches_of_objects_take_turns_by_an_attribute(tmp_path):
    words = [Word(letter * 2) for letter in "abc" * 4]
    plan = PlanBatches(class_by="text", batching="pure", batch_size=2, order="round-robin")
    batches = planned(words, tmp_path / "a", plan)
    assert [batch.class_name for batch in batches] == ["aa", "bb", "cc"] * 2
    assert all(x.letters == set(batch.class_name) for batch in batches for x in batch.elements)


@slow
def test_sources_are_mixed_exactly_in_each_epoch(tmp_path):
    sources = {"web": list(range(90)), "books": [beam.Row(title=str(n)) for n in range(10)]}
    plan = PlanBatches(batching="stratified", batch_size=4, weights="web=3,books=1", epochs=2)
    batches = planned(sources, tmp_path / "a", plan)
    assert [(x.epoch, x.step) for x in batches] == [(e, s) for e in range(2) for s in range(30)]
    assert all(sum(type(x) is int for x in batch.elements) == 3 for batch in batches)
    titles = Counter(x.title for batch in batches for x in batch.elements if type(x) is not int)
    assert titles == {str(n): 6 for n in range(10)}
    assert [x.elements for x in batches[:30]] != [x.elements for x in batches[30:]]


@dataclass
class Locked:
    number: int
    lock: object  # No pickle can hold it.


class LockedCoder(beam.coders.Coder):
    def encode(self, value):
        return bytes([value.number])

    def decode(self, encoded):
        return Locked(encoded[0], threading.Lock())


@slow
def test_elements_travel_by_their_own_coder(tmp_path):
    beam.coders.registry.register_coder(Locked, LockedCoder)
    pipeline, note = new_pipeline(), tmp_path / "note"
    (
        pipeline
        | beam.Create(range(5))
        | beam.Map(lambda n: Locked(n, threading.Lock())).with_output_types(Locked)
        | PlanBatches(batch_size=5, order_by="number", no_shuffle=True)
        | beam.Map(lambda batch: note.write_bytes(bytes(x.number for x in batch.elements)))
    )
    pipeline.run().wait_until_finish()
    assert note.read_bytes() == bytes(range(5))


def as_example(row):
    return tf.train.Example.FromString(example(id=row["id"], label=row["label"], x=row["id"] / 10))


def with_picture(row):
    return row | {"image": PNG + bytes([row["id"] % 30])}


SPLIT = {"split": "train=0.75,test=0.25", "batch_size": 5}


@slow
@pytest.mark.parametrize(
    ("form", "options"),
    [
        (dict, {"class_by": "label", "batching": "pure", "remainder": "keep", "epochs": 2} | SPLIT),
        (dict, {"class_by": lambda x: x["id"] % 3, "weights": "0=2,1=1,2=1", "batch_size": 100}),
        (dict, {"split_by": "user/id"} | SPLIT),
        (dict, {"unique_by": "user/id", "batch_size": 4}),
        (dict, {"length_by": "tokens", "batch_tokens": 20}),
        (dict, {"split_by": "@content"} | SPLIT),
        (as_example, {"class_by": "label", "split_by": "@content"} | SPLIT),
        (with_picture, SPLIT),
    ],
)
def test_with_keys_the_batches_are_those_that_are_stored(form, options, tmp_path, out):
    elements, pipeline = list(map(form, ROWS)), new_pipeline()
    pipeline | beam.Create(elements) | BuildDataset(output=out, order_by="id", **options)
    stored = [
        (split, number, batch.step, batch.class_name, [elements[n] for n in batch.features["id"]])
        for split, info in sorted(finish(pipeline, out)["splits"].items())
        for number in range(len(info["epochs"]))
        for batch in preshuffle.load(out, split).batches(number)
    ]
    assert planned(elements, tmp_path / "a", PlanBatches(order_by="id", **options)) == stored


@slow
def test_a_warning_is_logged(tmp_path, caplog):
    plan = PlanBatches(class_by=lambda n: n > 0, batching="pure", batch_size=8, remainder="drop")
    assert len(planned(range(9), tmp_path / "a", plan)) == 1
    assert [x for x in caplog.records if x.name == "preshuffle" and "'0'" in x.message]


@slow
def test_an_element_without_its_class_fails_the_job(tmp_path):
    with pytest.raises(DataError, match="The element 3: it has no 'label'"):
        planned([{"label": "a"}, 3], tmp_path / "a", PlanBatches(class_by="label"))


@pytest.mark.parametrize(
    "options", [{"output": "out"}, {"format": "parquet"}, {"pack": "x", "pack_length": 4}], ids=str
)
def test_the_options_of_files_are_refused(options):
    with pytest.raises(UsageError, match="BuildDataset"):
        PlanBatches(**options)


@pytest.mark.parametrize(
    ("by", "kept"),
    [
        ("user/id", 17),
        *(pytest.param(*x, marks=slow) for x in [("@content", 120), ("tokens", 120)]),
    ],
)
def test_duplicates_are_dropped_across_sources(tmp_path, by, kept):
    sources = {"a": ROWS, "b": [dict(reversed(row.items())) for row in ROWS[:30]]}
    batches = planned(sources, tmp_path / "a", PlanBatches(dedup_by=by), budget=Budget())
    ids = [row["id"] for batch in batches for row in batch.elements]
    assert len(ids) == len({n % kept for n in ids}) == kept


@slow
def test_duplicates_of_elements_without_features_and_a_misspelt_name(tmp_path):
    batches = planned([1, "1", 1, (2, 3), (2, 3)], tmp_path / "a", PlanBatches(dedup_by="@content"))
    assert Counter(batch.elements[0] for batch in batches) == Counter([1, "1", (2, 3)])
    with pytest.raises(Exception, match="--dedup-by names 'lable'"):
        planned(ROWS, tmp_path / "b", PlanBatches(dedup_by="lable"))
