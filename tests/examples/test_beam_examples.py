import json
import runpy
import sys
from pathlib import Path

import pytest

from preshuffle.verify.dataset_checks import verify
from tests.support import read_batches, values


def run_example(name, output, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, str(output)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")


def test_the_composite_buckets_by_length(out, monkeypatch, capsys):
    run_example("beam_composite.py", out, monkeypatch)
    assert verify(str(out)).faults == []
    batches = [values(batch, "id") for batch in read_batches(out, 16)]
    assert set().union(*batches) == set(range(600))
    assert all(len({(1 + id_ % 30) // 8 for id_ in batch}) == 1 for batch in batches)
    assert capsys.readouterr().out.count("16 sentences of bucket") == len(batches)


def test_the_steps_mix_three_to_one(out, monkeypatch, capsys):
    run_example("beam_steps.py", out, monkeypatch)
    assert verify(str(out)).faults == []
    for batch in read_batches(out, 8):
        assert sum(text.startswith("book") for text in values(batch, "text")) == 2
    assert capsys.readouterr().out == "50 steps: 340 examples read, 60 repeated\n"


@pytest.mark.slow
def test_planned_batches_reach_a_sink_of_ones_own(out, monkeypatch):
    run_example("beam_batches.py", out, monkeypatch)
    batches = [json.loads(path.read_text()) for path in out.glob("epoch-[01]/step-*.json")]
    assert len(batches) == 60
    assert all(sum("page" in text for text in batch) == 3 for batch in batches)
