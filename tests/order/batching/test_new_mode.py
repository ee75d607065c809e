"""A new batching mode is one file in order/batching/, and one line in options/choices.py."""

from pathlib import Path

import pytest

import preshuffle
from preshuffle.options.choices import BATCHING_MODES, BatchingChoice
from preshuffle.order import batching
from tests.support import write_classes


@pytest.fixture(autouse=True)
def by_class(monkeypatch):
    monkeypatch.setattr(batching, "__path__", [*batching.__path__, f"{Path(__file__).parent}/toy"])
    monkeypatch.setitem(BATCHING_MODES, "by-class", BatchingChoice("by_class:ByClass", "a toy"))


def test_a_new_mode_builds_and_is_read(tmp_path, out):
    data = write_classes(tmp_path / "data.tfrecord", {"b": 7, "a": 5})
    preshuffle.build(input=data, output=out, class_by="label", batching="by-class", batch_size=4)
    batches = [batch.features for batch in preshuffle.load(out)]
    assert [b"".join(batch["label"]) for batch in batches] == [b"aaaa", b"abbb", b"bbbb"]
    assert sorted(i for batch in batches for i in batch["id"]) == list(range(12))


@pytest.mark.parametrize("option", [{"order": "even"}, {"classes_per_batch": 2}])
def test_a_new_mode_refuses_the_options_of_other_modes(option):
    with pytest.raises(preshuffle.UsageError, match="--batching by-class"):
        preshuffle.Options(batching="by-class", batch_size=4, **option)
