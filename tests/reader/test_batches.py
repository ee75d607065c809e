"""`batches()` against what TensorFlow reads from the same shards."""

import collections
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest

import preshuffle
from preshuffle import UsageError
from preshuffle.outputs.streams import fetchers
from preshuffle.reader import batch_reader, reshuffle
from tests.support import build, read_batches, read_records, values, write_classes

SIZES = {"a": 101, "b": 58, "c": 23}
BUILDS = {
    "mixed": {"epochs": 2},
    "gzip": {"compression": "gzip"},
    "short": {"remainder": "keep", "split": "train=0.8,test=0.2"},
    "short-gzip": {"remainder": "keep", "compression": "gzip"},
    "pure": {"batching": "pure", "remainder": "keep"},
    "pure-turns": {"batching": "pure", "order": "round-robin", "remainder": "keep"},
    "pure-even-gzip": {"batching": "pure", "order": "even", "compression": "gzip"},
    "mixed-pattern": {"order": "pattern:a,a,b,c"},
    "pure-in-order": {"batching": "pure", "no_shuffle": True},
    "mixed-in-order": {"no_shuffle": True},
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Builds each of BUILDS on first use, and gives its folder."""
    root = tmp_path_factory.mktemp("built")
    source = write_classes(root / "in.tfrecord", SIZES)

    def folder(name):
        if not (root / name).exists():
            build(source, root / name, batch_size=4, class_by="label", shards=3, **BUILDS[name])
        return root / name

    return folder


@pytest.fixture(params=["roomy", "tight"])
def limits(request, monkeypatch):
    """Runs a test again with limits so low that it needs many blocks, windows and sections."""
    if request.param == "tight":
        monkeypatch.setattr(batch_reader, "LOCAL_GROUP_BYTES", 1500)
        monkeypatch.setattr(reshuffle, "SECTION_STEPS", 35)
        monkeypatch.setattr(fetchers, "WINDOW", 1200)


def records(data, **arguments):
    return [batch.records for batch in data.batches(**arguments)]


@pytest.mark.parametrize("name", ["mixed", "gzip", "short", "short-gzip"])
def test_stored_epochs_are_what_tensorflow_reads(built, name, limits, either_path):
    data = preshuffle.load(built(name))
    for epoch in range(BUILDS[name].get("epochs", 1)):
        assert records(data, epoch=epoch) == read_batches(built(name), 4, f"train-e000{epoch}*")
    assert [(batch.step, batch.class_name) for batch in data] == [
        (i, None) for i in range(len(data))
    ]


def test_short_pure_batches_keep_their_bounds_and_names(built, limits):
    batches = list(preshuffle.load(built("pure")))
    assert [r for batch in batches for r in batch.records] == read_records(built("pure"))
    assert all(set(values(batch.records, "label")) == {batch.class_name} for batch in batches)
    short = {batch.class_name: len(batch) for batch in batches if len(batch) < 4}
    assert short == {"a": 1, "b": 2, "c": 3}


def test_another_split(built):
    data = preshuffle.load(built("short"), "test")
    assert records(data) == read_batches(built("short"), 4, "test-*")
    assert (data.batch_size, data.class_names) == (4, ["a", "b", "c"])


@pytest.mark.parametrize("name", ["pure", "gzip"])
@pytest.mark.parametrize("epoch", [0, 3])
def test_ranks_take_turns_and_equally_many_steps(built, name, epoch, limits):
    data = preshuffle.load(built(name))
    whole, steps = records(data, epoch=epoch), len(data)
    for start, world in itertools.product([0, 17, steps - 1, steps], [1, 3, 20]):
        for leftover, rounding in {"drop": np.floor, "repeat": np.ceil}.items():
            ranks = [
                list(data.batches(epoch, start, rank, world, leftover=leftover))
                for rank in range(world)
            ]
            assert len(ranks[0]) == rounding((steps - start) / world)
            joined = [batch for turn in zip(*ranks, strict=True) for batch in turn]
            assert [batch.step for batch in joined] == list(range(start, start + len(joined)))
            assert all(batch.records == whole[batch.step % steps] for batch in joined)


def test_several_epochs_follow_each_other(built):
    data = preshuffle.load(built("mixed"))
    share = {"rank": 1, "world_size": 3}
    apart = records(data, epoch=1, start=5, **share) + records(data, epoch=2, **share)
    assert records(data, epoch=1, start=5, epochs=2, **share) == apart


@pytest.mark.parametrize("name", BUILDS)
@pytest.mark.slow
def test_later_epochs_move_whole_batches(built, name, limits):
    data, stored = preshuffle.load(built(name)), BUILDS[name].get("epochs", 1)
    first, second, third = (records(data, epoch=stored * i) for i in range(3))
    assert sorted(first) == sorted(second) == sorted(third)
    assert records(preshuffle.load(built(name)), epoch=stored) == second
    assert records(data, epoch=stored, reshuffle=False) == first
    if name == "mixed-in-order":
        assert first == second == third
    else:
        assert first != second != third != first


@pytest.mark.parametrize("name", ["pure-turns", "pure-even-gzip", "mixed-pattern"])
@pytest.mark.slow
def test_later_epochs_keep_the_sequence_of_classes(built, name, limits):
    data = preshuffle.load(built(name))
    first, later = ([values(r, "label") for r in records(data, epoch=e)] for e in (0, 1))
    assert first == later


def test_later_epochs_keep_the_input_order_within_classes(built, limits):
    def streams(epoch):
        found = collections.defaultdict(list)
        for batch in preshuffle.load(built("pure-in-order")).batches(epoch):
            found[batch.class_name] += batch.records
        return found

    assert streams(0) == streams(1)


@pytest.mark.parametrize("name", ["short", "short-gzip"])
@pytest.mark.slow
def test_a_short_mixed_batch_stays_last(built, name, limits):
    data = preshuffle.load(built(name))
    last = records(data)[-1]
    assert len(last) < 4
    assert all(records(data, epoch=epoch)[-1] == last for epoch in range(1, 6))


@pytest.mark.slow
def test_any_batch_may_open_a_later_epoch(built):
    from scipy.stats import chisquare

    data = preshuffle.load(built("pure"))
    counts = collections.Counter(next(data.batches(epoch)).records[0] for epoch in range(1, 400))
    assert len(counts) == len(data)
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_the_order_of_later_epochs_is_pinned(built):
    """A run that resumes after an upgrade must meet the same order."""
    for name, expected in {
        "pure": [41, 5, 30, 19, 31, 32, 13, 29],
        "gzip": [34, 43, 37, 40, 30, 32, 44, 31],
    }.items():
        data = preshuffle.load(built(name))
        stored = records(data)
        assert [stored.index(batch) for batch in records(data, epoch=1)[:8]] == expected


def test_a_dataset_can_be_sent_to_another_process(built):
    data = preshuffle.load(built("pure"))
    assert records(pickle.loads(pickle.dumps(data)), epoch=1) == records(data, epoch=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epoch": -1}, "epoch cannot be -1"),
        ({"epoch": 1.5}, "epoch cannot be 1.5"),
        ({"epochs": 0}, "epochs cannot be 0"),
        ({"start": 47}, "from 0 to 46"),
        ({"rank": 2, "world_size": 2}, "rank cannot be 2"),
        ({"world_size": "2"}, "world_size cannot be '2'"),
        ({"world_size": 47}, "too few steps"),
        ({"leftover": "pad"}, "'drop' or 'repeat'"),
    ],
)
def test_wrong_arguments_are_refused_before_the_first_batch(built, arguments, message):
    with pytest.raises(UsageError, match=message):
        preshuffle.load(built("mixed")).batches(**arguments)


def test_reading_imports_no_framework(built):
    script = (
        "import sys, preshuffle\n"
        "for batch in preshuffle.load(sys.argv[1]).batches(1): batch.features\n"
        "print({'apache_beam', 'tensorflow', 'torch', 'pandas'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, built("pure")], text=True)
    assert output == "set()\n"
