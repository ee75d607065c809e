"""The proof's machinery, on made-up images whose label is plain to see."""

import numpy as np
import pytest

from benchmarks import fashion_mnist, proof

pytestmark = pytest.mark.slow


def test_sorted_input_hurts_a_buffer_and_not_the_mixed_order(tmp_path):
    labels = np.arange(6400) % 10
    images = (np.arange(fashion_mnist.PIXELS) % 10 == labels[:, None]).astype(np.uint8) * 255
    fashion_mnist.write_sorted(source := tmp_path / "sorted.tfrecord", images, labels)
    test = images[:100], labels[:100]
    buffered = proof.train(proof.buffered(100, source, 0), 100, 0, test)
    mixed = proof.train(proof.built("mixed", source, 0), 100, 0, test)
    assert buffered.correlation > 0.99
    assert abs(mixed.correlation) < 0.05
    assert buffered.accuracy < mixed.accuracy == 100


def test_differences_are_paired_by_seed():
    def runs(*accuracies):
        return [proof.Run({30: 0.0, 60: accuracy}, 0.0) for accuracy in accuracies]

    gain, noise = proof.difference(runs(51, 72, 93), runs(50, 70, 90))
    assert (gain, noise) == pytest.approx((2, 4.303 / 3**0.5), rel=1e-3)
