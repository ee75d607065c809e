"""Orders, weights, batching modes, epochs and splits, from files to TensorFlow."""

import itertools
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

from tests.support import (
    TINY,
    build,
    example,
    read_batches,
    read_records,
    values,
    write_classes,
    write_records,
)


def sources_of(folder, **ids):
    return [write_records(folder / name, (example(id=i) for i in own)) for name, own in ids.items()]


def ids(out, pattern="train-*"):
    return values(read_records(out, pattern), "id")


def labels(out, pattern="train-*"):
    return Counter(values(read_records(out, pattern), "label"))


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    sizes = {"cat": 300, "dog": 90, "eel": 10}
    return write_classes(tmp_path_factory.mktemp("pets") / "data", sizes)


def test_round_robin_takes_sources_in_the_order_given(tmp_path, out):
    sources = sources_of(tmp_path, z=[1, 2, 3], a=[4, 5, 6], m=[7, 8, 9])
    build(sources, out, order="round-robin", no_shuffle=True)
    assert ids(out) == [1, 4, 7, 2, 5, 8, 3, 6, 9]


def test_round_robin_takes_numbers_in_numeric_order(tmp_path, out):
    source = write_classes(tmp_path / "data", {10: 2, -1: 2, 9: 2})
    build(source, out, class_by="label", order="round-robin")
    assert values(read_records(out), "label") == [-1, 9, 10] * 2


@pytest.mark.parametrize(
    ("order", "cycle"), [("round-robin", [0, 1, 2]), ("pattern:b,a,a,c,a", [1, 0, 0, 2, 0])]
)
def test_uneven_sources_match_choose_from_datasets(tmp_path, out, order, cycle):
    sources = sources_of(tmp_path, a=range(40), b=range(100, 103), c=range(200, 290))
    build(sources, out, budget=TINY, order=order, no_shuffle=True)
    chosen = tf.data.Dataset.choose_from_datasets(
        [tf.data.TFRecordDataset(str(source)) for source in sources],
        tf.data.Dataset.from_tensor_slices(np.array(cycle * 100)),
        stop_on_empty_dataset=False,
    )
    assert read_records(out) == list(chosen.as_numpy_iterator())


def test_ratios_are_exact_where_sample_from_datasets_only_comes_near(tmp_path, out):
    sources = sources_of(tmp_path, a=range(500), b=range(1000, 1500))
    build(sources, out, weights="a=3,b=1", batching="stratified", batch_size=8, steps=200)
    sampled = tf.data.Dataset.sample_from_datasets(
        [tf.data.TFRecordDataset(str(source)).repeat() for source in sources], [0.75, 0.25], seed=0
    )
    theirs, ours = (
        (np.reshape(values(records, "id"), (200, 8)) < 1000).sum(axis=1)
        for records in (sampled.take(1600).as_numpy_iterator(), read_records(out))
    )
    assert set(ours) == {6}
    assert theirs.mean() == pytest.approx(6, abs=0.3)
    assert (theirs == 6).mean() < 0.5


def test_no_shuffle_picks_the_class_at_random(tmp_path, out):
    build(sources_of(tmp_path, a=range(300), b=range(300, 600)), out, no_shuffle=True)
    found = np.array(ids(out))
    assert [*found[found < 300], *found[found >= 300]] == list(range(600))
    assert 250 < np.count_nonzero(np.diff(found < 300)) < 350


def test_even_spreads_each_class_over_the_epoch(pets, out):
    build(pets, out, class_by="label", order="even")
    eels = np.flatnonzero(np.array(ids(out)) >= 390)
    assert set(np.diff(eels)) <= {39, 40, 41}


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"weights": "cat=2,dog=1,eel=1"}, [300, 150, 150]),
        ({"weights": "cat=2,dog=1,eel=1", "stop": "first-exhausted"}, [20, 10, 10]),
        ({"weights": "cat=1,dog=1,eel=0"}, [300, 300, 0]),
        ({"weights": "uniform", "steps": 20, "batch_size": 3}, [20, 20, 20]),
        ({"weights": "uniform", "batching": "pure", "batch_size": 8}, [304, 304, 304]),
        ({"temperature": 2, "steps": 1000}, [578, 317, 105]),
        ({"steps": 40}, [30, 9, 1]),
    ],
)
def test_counts_are_exact(pets, out, options, counts):
    build(pets, out, class_by="label", **options)
    assert [labels(out)[name] for name in ("cat", "dog", "eel")] == counts
    times = np.bincount(ids(out), minlength=400)
    assert all(np.ptp(own) <= 1 for own in np.split(times, [300, 390]))


def test_many_repeats_get_a_warning(pets, out):
    (warning,) = build(pets, out, class_by="label", weights="uniform")["warnings"]
    assert "'eel' repeat up to 30 times" in warning


def test_an_undersampled_class_carries_on_where_it_stopped(pets, out):
    build(pets, out, class_by="label", weights="uniform", steps="100,250,80,20", batch_size=2)
    epochs = [ids(out, f"train-e000{epoch}-*") for epoch in range(4)]
    assert [len(epoch) for epoch in epochs] == [200, 500, 160, 40]
    cats = [i for i in itertools.chain(*epochs) if i < 300]
    assert len(set(cats)) == len(cats) >= 299


def test_each_epoch_has_other_batch_mates(pets, out):
    build(pets, out, class_by="label", batching="pure", batch_size=5, epochs=3)
    epochs = [read_batches(out, 5, f"train-e000{epoch}-*") for epoch in range(3)]
    assert all(len(set(itertools.chain(*epoch))) == 400 for epoch in epochs)
    assert len({frozenset(batch) for epoch in epochs for batch in epoch}) > 235


def test_stratified_batches_hold_each_share_and_spread_the_rare(pets, out):
    build(pets, out, class_by="label", batching="stratified", batch_size=10)
    batches = [Counter(values(batch, "label")) for batch in read_batches(out, 10)]
    assert {batch["cat"] for batch in batches} == {7, 8}
    assert {batch["dog"] for batch in batches} == {2, 3}
    with_eel = [step for step, batch in enumerate(batches) if batch["eel"] == 1]
    assert len(with_eel) == 10
    assert np.diff([-1, *with_eel, 40]).max() <= 8


@pytest.mark.parametrize(
    ("remainder", "written", "cost"),
    [("fill", 600, "200 examples are repeated"), ("drop", 200, "200 examples are dropped")],
)
def test_a_class_too_big_for_pk(pets, out, remainder, written, cost):
    options = {"batching": "pk", "batch_size": 4, "classes_per_batch": 2, "remainder": remainder}
    manifest = build(pets, out, class_by="label", **options)
    batches = [Counter(values(batch, "label")) for batch in read_batches(out, 4)]
    assert all(list(batch.values()) == [2, 2] for batch in batches)
    assert len(batches) * 4 == written
    assert any("'cat'" in warning and cost in warning for warning in manifest["warnings"])


@pytest.mark.slow
def test_pk_with_100_000_small_classes(tmp_path, out):
    sizes = np.random.default_rng(0).integers(2, 21, 100_000)
    payloads = (payload for c, n in enumerate(sizes) for payload in [example(label=c)] * n)
    options = {"batching": "pk", "batch_size": 16, "classes_per_batch": 8, "epochs": 2}
    build(write_records(tmp_path / "data", payloads), out, class_by="label", **options)
    meetings = []
    for epoch in range(2):
        records = tf.data.TFRecordDataset(sorted(map(str, out.glob(f"train-e000{epoch}-*"))))
        spec = {"label": tf.io.FixedLenFeature([], tf.int64)}
        found = [tf.io.parse_example(batch, spec)["label"] for batch in records.batch(1 << 16)]
        batches = np.sort(np.concatenate(found).reshape(-1, 16))
        assert (np.bincount(batches.ravel()) >= sizes).all()
        assert (batches[:, ::2] == batches[:, 1::2]).all()
        assert (np.diff(batches[:, ::2]) > 0).all()
        first, second = np.triu_indices(8, 1)
        meetings.append(batches[:, 2 * first] * len(sizes) + batches[:, 2 * second])
    assert len(np.unique(meetings)) > 0.99 * np.size(meetings)


def test_kept_short_batches_among_full_ones_get_a_warning(pets, out, cli):
    flags = ["--class-by=label", "--batching=pure", "--batch-size=7", "--remainder=keep"]
    result = cli("build", "--input", pets, "--output", out, *flags)
    assert "short batches lie among the full ones" in result.stderr
    assert "preshuffle.load(" in result.stdout


def test_the_cure_for_short_batches_names_their_split(pets, out):
    options = {"batching": "pure", "batch_size": 4, "split": "train=0.7,test=0.3"}
    (warning,) = build(pets, out, class_by="label", **options)["warnings"]
    assert "--remainder test=fill" in warning


@pytest.mark.slow
def test_splits_are_exact_and_ignore_batching_weights_and_epochs(pets, tmp_path):
    options = {"class_by": "label", "split": "train=0.7,val=0.1,test=0.2"}
    build(pets, plain := tmp_path / "plain", **options)
    assert labels(plain, "val-*") == {"cat": 30, "dog": 9, "eel": 1}
    assert labels(plain, "test-*") == {"cat": 60, "dog": 18, "eel": 2}
    assert sorted(ids(plain, "*.tfrecord")) == list(range(400))
    assert max(ids(plain, "val-*")) > 389 and min(ids(plain, "val-*")) < 100
    more = {"batching": "pure", "batch_size": 8, "weights": "uniform", "epochs": 2}
    build(pets, other := tmp_path / "other", **options, **more)
    for split in ("val-*", "test-*"):
        assert sorted(ids(other, split)) == sorted(ids(plain, split))
    assert set(ids(other)) == set(ids(plain))


def test_the_remainder_of_one_split(pets, out):
    build(pets, out, batch_size=32, split="train=0.8,val=0.1,test=0.1", remainder="test=fill")
    assert [len(ids(out, f"{split}-*")) for split in ("train", "val", "test")] == [320, 40, 64]


def test_an_empty_split_is_left_out(tmp_path, out):
    manifest = build(sources_of(tmp_path, a=range(3)), out, split="train=0.999,test=0.001")
    assert list(manifest["splits"]) == ["train"]
    assert "'test'" in manifest["warnings"][0]


@pytest.mark.slow
def test_a_group_stays_in_its_split_when_data_is_added(tmp_path, cli):
    def splits_of_patients(count):
        source, out = tmp_path / f"data{count}", tmp_path / f"out{count}"
        write_records(source, (example(id=i % (count // 3), visit=i) for i in range(count)))
        flags = ["--split", "train=0.75,test=0.25", "--split-by", "id"]
        summary = cli("build", "--input", source, "--output", out, *flags).stdout
        assert cli("verify", out).returncode == 0
        assert f"{len(ids(out, 'test-*')) / count:.1%}" in summary
        return set(ids(out)), set(ids(out, "test-*"))

    (train, test), (more_train, more_test) = splits_of_patients(300), splits_of_patients(1500)
    assert not more_train & more_test
    assert train < more_train and test < more_test
    assert 95 < len(more_test) < 155


def test_class_names_with_any_text(tmp_path, cli):
    names = ["a b", "x,y", "k=1,v=2", "größe 猫", "no", "01", ""]
    source = write_classes(tmp_path / "data", dict.fromkeys(names, 4))
    config = tmp_path / "config.yaml"
    config.write_text(
        "class_by: label\nsteps: 28\nweights:\n"
        '  a b: 1\n  x,y: 2\n  k=1,v=2: 3\n  größe 猫: 4\n  no: 5\n  01: 6\n  "": 7\n'
        'order: [a b, "x,y", "k=1,v=2", größe 猫, no, 01, ""]\n',
        encoding="utf-8",
    )
    result = cli("build", "--input", source, "--output", tmp_path / "out", "--config", config)
    assert result.returncode == 0, result.stderr
    assert labels(tmp_path / "out") == dict(zip(names, range(1, 8), strict=True))
    assert values(read_records(tmp_path / "out"), "label")[:7] == names
