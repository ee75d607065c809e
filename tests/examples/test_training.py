"""The examples that train a model do learn."""

import runpy
from pathlib import Path

import pytest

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
