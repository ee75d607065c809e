"""What `inspect` draws of lengths, fill and stages."""

import numpy as np
import pytest

from preshuffle.dataset.open import open_dataset
from preshuffle.report.lengths import LengthSample, sample_lengths, stage_mixture
from preshuffle.report.preview import Preview
from tests.sequences import FORMATS, write_tokens
from tests.support import build


def test_the_histogram_is_on_a_log_scale_without_gaps():
    lengths = np.repeat([1, 2, 3, 4], [2, 1, 1, 0])
    assert LengthSample(lengths, None).histogram(12).min() > 0
    assert LengthSample(lengths / 10, None).histogram(12).min() > 0
    assert LengthSample(np.array([1, 1, 100, 10_000]), None).histogram(3).tolist() == [1, 0.5, 0.5]


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_packed_stages_are_drawn(tmp_path, out, cli, name):
    path = write_tokens(tmp_path / "in.parquet", [3, 4] * 40, kind=["a"] * 40 + ["b"] * 40)
    stages = ["6:a=1,b=0", "2:a=1,b=3"]
    options = {"pack": "ids", "pack_length": 4, "class_by": "kind", "batch_size": 2}
    build(path, out, stage=stages, format=name, **options)
    view = Preview(open_dataset(str(out)))
    lengths, fills = sample_lengths(view)
    assert set(lengths) == {3, 4} and fills.tolist() == (lengths.reshape(6, 2).sum(1) / 8).tolist()
    assert stage_mixture(view, 4).tolist() == [[1, 1, 1, 0.25], [0, 0, 0, 0.75]]
    printed = cli("inspect", out, "--html", page := tmp_path / "page.html").stdout
    assert "3 to 4 on a log scale" in printed and " stages  aaaaaaaa" in printed
    for text in ("The schedule", "Lengths of the pieces", "--stage 2:a=1.0,b=3.0"):
        assert text in page.read_text()


@pytest.mark.slow
def test_batches_under_a_budget_are_drawn(tmp_path, out, cli):
    path = write_tokens(tmp_path / "in.parquet", [10, 10, 5, 3, 3, 4])
    build(path, out, length_by="ids", batch_tokens=20)
    assert sorted(sample_lengths(Preview(open_dataset(str(out)))).fills) == [0.75, 1]
    assert "75.00% to 100.00%" in cli("inspect", out, "--html", tmp_path / "page.html").stdout
    assert "<b>20</b>tokens a batch" in (tmp_path / "page.html").read_text()
