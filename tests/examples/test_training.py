"""The examples that train a model do learn."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import preshuffle

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", [name, str(folder)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.fixture(scope="module")
def points(tmp_path_factory):
    run("train_data.py", folder := tmp_path_factory.mktemp("examples") / "points")
    return folder


@pytest.mark.parametrize("framework", ["keras", "torch"])
@pytest.mark.filterwarnings("error:Your input ran out of data")
def test_the_example_learns(points, framework, capsys):
    run(f"train_{framework}.py", points)
    assert float(capsys.readouterr().out.rpartition("test accuracy: ")[2]) > 0.95


def test_the_embedding_model_learns_from_unique_batches(shared_data, out, monkeypatch):
    """In a process of its own, which may download the model."""
    monkeypatch.delenv("HF_HUB_OFFLINE")
    table = shared_data / "text" / "banking77_train.csv"
    command = sys.executable, EXAMPLES / "train_embeddings.py", table, out, "20"
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    before, after = (float(line.split()[-1]) for line in printed.splitlines())
    assert after > before + 0.03
    assert all(len(batch.table["positive"].unique()) == 32 for batch in preshuffle.load(out))
