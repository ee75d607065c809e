import numpy as np
import pytest
from scipy import stats

from preshuffle.dataset.open import open_dataset
from preshuffle.report.page.scatter import buffered_positions, stored_positions
from preshuffle.report.preview import Preview
from tests.support import build, read_records, values, write_classes


@pytest.mark.parametrize("examples", [4000, 15_000, 60_000])
def test_the_simulated_buffer_is_like_tensorflows(examples):
    import tensorflow as tf

    shuffled = tf.data.Dataset.range(examples).shuffle(10_000, seed=0).batch(examples)
    before, after = next(shuffled.as_numpy_iterator()) / examples, np.arange(examples) / examples
    points = buffered_positions(np.zeros(8000, np.int64), examples)
    assert points.correlation == pytest.approx(np.corrcoef(before, after)[0, 1], abs=0.04)
    assert stats.ks_2samp(points.after - points.before, after - before).pvalue > 0.001


def test_a_buffer_leaves_100_million_examples_as_they_were():
    assert buffered_positions(np.zeros(8000, np.int64), 100_000_000).correlation > 0.9999


def test_the_moves_of_a_split_are_those_in_its_shards(tmp_path, out):
    path = write_classes(tmp_path / "in", {"a": 300, "b": 100})
    build(path, out, class_by="label", batch_size=8, split="train=0.8,test=0.2")
    points = stored_positions(Preview(open_dataset(str(out)), "test"))
    ranks = np.argsort(np.argsort(values(read_records(out, "test-*"), "id")))
    assert np.allclose(points.before * 80, ranks + 0.5)
    assert np.allclose(points.after * 80, np.arange(80) + 0.5)
