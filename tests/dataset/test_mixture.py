"""The table of a run's classes over its steps, against the batches that the reader gives."""

from collections import Counter

import pytest

import preshuffle
from preshuffle.dataset.mixture import earlier_mixture
from preshuffle.dataset.open import open_dataset
from tests.samples import write_rows
from tests.support import build


def labels_by_step(folder):
    batches = preshuffle.load(folder).batches(epochs="all")
    return [batch.table["label"].to_pylist() for batch in batches]


def as_counter(mixture):
    return Counter({(x["step"], x["class"]): x["examples"] for x in mixture.to_pylist()})


def test_each_stretch_has_the_examples_of_its_steps(tmp_path, out):
    path = write_rows(tmp_path / "in.csv", [{"label": "aabc"[n % 4]} for n in range(600)])
    build(path, out, class_by="label", batch_size=2, epochs=2, shards=2, format="parquet")
    labels = labels_by_step(out)
    for steps, width in ((0, 1), (1, 1), (256, 1), (257, 2), (451, 2), (600, 4)):
        assert as_counter(earlier_mixture(open_dataset(str(out)), steps)) == Counter(
            (step - step % width, label) for step in range(steps) for label in labels[step]
        )


@pytest.mark.slow
def test_of_many_classes_some_stand_for_their_neighbours(tmp_path, out):
    rows = [{"label": f"c{min(n, 500 + n % 2 * n):04}"} for n in range(4000)]
    build(write_rows(tmp_path / "in.csv", rows), out, class_by="label", batch_size=4000)
    mixture = as_counter(earlier_mixture(open_dataset(str(out)), 1))
    assert len(mixture) <= 128
    assert mixture.total() == 4000
    assert mixture[0, "c0500"] == pytest.approx(1750, abs=4000 / 128)


@pytest.mark.slow
def test_a_longer_run_joins_the_stored_stretches_but_not_across_a_switch(tmp_path, out):
    path = write_rows(tmp_path / "in.csv", [{"label": "aabc"[n % 4]} for n in range(600)])
    build(path, tmp_path / "old", class_by="label", batch_size=2)
    build(path, out, continue_from=str(tmp_path / "old"), at_step=283, steps=400)
    labels = labels_by_step(tmp_path / "old")[:283] + labels_by_step(out)
    assert as_counter(earlier_mixture(open_dataset(str(out)), 400)) == Counter(
        (max(step - step % 4, 283 * (step >= 283)), label)
        for step, some in enumerate(labels)
        for label in some
    )
