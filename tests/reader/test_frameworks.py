"""`as_tf_dataset` and `as_torch` give what `batches()` gives."""

import numpy as np
import pytest

import preshuffle
from preshuffle import UsageError
from preshuffle.reader import batch_reader
from tests.support import build, example, write_records

SHARE = {"epoch": 1, "start": 3, "rank": 1, "world_size": 2, "leftover": "repeat", "epochs": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("frameworks")
    rows = [example(id=i, x=[i / 100 - 1, 1.0], y=i // 100, text=f"t{i}") for i in range(200)]
    source = write_records(root / "in.tfrecord", rows)
    options = {"class_by": "y", "split": "train=0.79,test=0.21", "shards": 2}
    build(source, root / "out", batch_size=8, **options)
    return root / "out"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(batch_reader, "LOCAL_GROUP_BYTES", 3000)


def ids(batches):
    return [np.asarray(batch["id"]).tolist() for batch in batches]


@pytest.mark.parametrize(("split", "size"), [("train", 8), ("test", None)])
def test_tf_dataset_has_the_batches_their_spec_and_their_count(folder, split, size):
    import tensorflow as tf

    data = preshuffle.load(folder, split)
    dataset, batches = data.as_tf_dataset(**SHARE), list(data.batches(**SHARE))
    assert ids(dataset) == ids(dataset) == ids(batch.features for batch in batches)
    assert dataset.cardinality() == len(batches)
    assert dataset.element_spec == {
        "id": tf.TensorSpec([size], tf.int64),
        "text": tf.TensorSpec([size], tf.string),
        "x": tf.TensorSpec([size, 2], tf.float32),
        "y": tf.TensorSpec([size], tf.int64),
    }
    unparsed = data.as_tf_dataset(**SHARE, parse=False).as_numpy_iterator()
    assert [list(records) for records in unparsed] == [batch.records for batch in batches]


@pytest.mark.slow
def test_many_iterators_of_one_tf_dataset_do_not_disturb_each_other(folder):
    data = preshuffle.load(folder)
    dataset, expected = (
        data.as_tf_dataset(epochs=3),
        ids(b.features for b in data.batches(epochs=3)),
    )
    iterators = [iter(dataset) for _ in range(6)]
    heads = [[next(iterator) for _ in range(7 * i)] for i, iterator in enumerate(iterators)]
    for head, iterator in zip(heads, iterators, strict=True):
        assert ids([*head, *iterator]) == expected


def test_a_finished_epoch_is_an_empty_tf_dataset(folder):
    data = preshuffle.load(folder)
    dataset = data.as_tf_dataset(start=len(data))
    assert (len(dataset), list(dataset)) == (0, [])


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.slow
def test_torch_has_the_same_order_with_any_number_of_workers(folder, workers):
    import torch

    data = preshuffle.load(folder)
    dataset = data.as_torch(**SHARE, label="y")
    loader = torch.utils.data.DataLoader(
        dataset, batch_size=None, num_workers=workers, timeout=60 * bool(workers)
    )
    expected = [batch.features for batch in data.batches(**SHARE)]
    assert isinstance(dataset, torch.utils.data.IterableDataset)
    assert len(loader) == len(expected)
    for (features, label), batch in zip(loader, expected, strict=True):
        assert features["x"].dtype == torch.float32
        assert label.tolist() == batch["y"].tolist()
        assert {name: array.tolist() for name, array in features.items()} == {
            name: batch[name].tolist() for name in ("id", "text", "x")
        }


@pytest.mark.slow
def test_torch_gives_records_unparsed(folder):
    data = preshuffle.load(folder)
    assert list(data.as_torch(parse=False)) == [batch.records for batch in data]


@pytest.mark.parametrize("batching", ["mixed", "pure"])
@pytest.mark.slow
def test_the_class_can_be_the_label_even_if_no_feature_holds_it(tmp_path, batching):
    for name, numbers in {"cats": range(50), "dogs": range(50, 71)}.items():
        write_records(tmp_path / name, [example(id=i) for i in numbers])
    sources = [f"{name}={tmp_path / name}" for name in ("dogs", "cats")]
    build(sources, tmp_path / "out", batch_size=3, batching=batching, remainder="keep", shards=2)
    data = preshuffle.load(tmp_path / "out")
    for way in (data.as_tf_dataset, data.as_torch):
        pairs = list(way(epochs=2, label="@class"))
        assert len(pairs) == 2 * len(data)
        for features, classes in pairs:
            names = [data.class_names[i] for i in classes.numpy()]
            assert names == ["cats" if i < 50 else "dogs" for i in features["id"].numpy()]
        records, classes = next(iter(way(label="@class", parse=False)))
        assert classes.numpy().tolist() == pairs[0][1].numpy().tolist()
        assert len(records) == len(classes)


def test_an_unknown_label_is_explained(folder):
    with pytest.raises(UsageError, match="Did you mean 'text'"):
        preshuffle.load(folder).as_torch(label="txet")
