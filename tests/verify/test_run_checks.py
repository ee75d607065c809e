"""False continuations whose files, counts and hashes all agree, as a faulty build would write."""

import numpy as np
import pytest

from preshuffle import Options
from preshuffle.matching.recall import Recaller
from preshuffle.order.ring import Rings
from preshuffle.pipelines.runners.launch import run_build
from preshuffle.records.block import Block, with_columns
from preshuffle.records.marks import SEEN, codes_of, names_in, splits_named
from preshuffle.verify.dataset_checks import verify
from tests.rows import write_json
from tests.support import build

PACKED = {"pack": "tokens", "pack_length": 4}


def faults_after(tmp_path, first, then):
    rows = [{"tokens": [n] * 4} for n in range(60)]
    old, new = tmp_path / "old", tmp_path / "new"
    build(write_json(tmp_path / "a.jsonl", rows), old, format="jsonl", batch_size=2, **first)
    run_build(Options(continue_from=old, at_step=10, output=new, **then))
    return verify(str(new)).faults


def swap_marks(monkeypatch, one, other):
    """One example that is marked or split as `one` changes places with one that is `other`."""
    apply = Recaller.apply

    def faulty(self, *arguments):
        for result in apply(self, *arguments):
            if isinstance(result, Block):
                names = names_in(result.examples["split"])
                splits = codes_of(result.examples["split"], names)
                rows = [np.argmax(splits == names.index(name)) for name in (one, other)]
                splits[rows] = splits[rows[::-1]]
                swapped = with_columns(result.examples, split=splits_named(splits, names))
                result = Block(result.key, swapped)
            yield result

    monkeypatch.setattr(Recaller, "apply", faulty)


def test_a_seen_example_among_the_unseen_is_found(tmp_path, monkeypatch):
    swap_marks(monkeypatch, SEEN, "train")
    (fault,) = faults_after(tmp_path, {}, {})
    assert fault.endswith("of 'train' has a seen example, before the unseen ones are used up")


def test_a_held_out_example_in_train_is_found(tmp_path, monkeypatch):
    swap_marks(monkeypatch, "val", "@kept")
    (fault,) = faults_after(tmp_path, {"split": "train=0.8,val=0.2"}, {})
    assert fault.endswith("of 'train' has an example that the run holds out")


@pytest.mark.slow
def test_a_seen_example_that_is_held_out_is_found(tmp_path, monkeypatch):
    swap_marks(monkeypatch, "val", SEEN)
    (fault,) = faults_after(tmp_path, {"split": "train=0.8,val=0.2"}, {})
    assert fault.endswith("of 'val' has an example that the run trained on")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, PACKED])
def test_laps_that_mingle_are_found(tmp_path, monkeypatch, options):
    monkeypatch.setattr(Rings, "crosses_laps", False)
    (fault,) = faults_after(tmp_path, options, {"steps": 50})
    assert fault.endswith("has a seen example, before the unseen ones are used up")


@pytest.mark.slow
def test_an_unseen_example_that_is_counted_as_seen_is_found(tmp_path, monkeypatch):
    apply = Recaller.apply

    def faulty(self, block, order, answers):
        all_seen = splits_named(np.zeros(len(block.examples)), [SEEN])
        return apply(
            self, Block(block.key, with_columns(block.examples, split=all_seen)), order, []
        )

    monkeypatch.setattr(Recaller, "apply", faulty)
    (fault,) = faults_after(tmp_path, {}, {})
    assert fault.endswith("has an unseen example, after its class has begun to repeat")
