"""Each recipe of docs/reader.md runs as it is written, and its model gets the planned batches."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import preshuffle
from tests.loops.kinds import chats, planned
from tests.loops.models import loss_one_by_one, tiny, tokenizer
from tests.rows import write_parquet
from tests.support import run_in_loopback

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/reader.md").read_text()
RECIPES = {
    section.partition("\n")[0]: code[1]
    for section in re.split(r"\n##+ ", PAGE)
    if (code := re.search(r"```python\n(.*?)```", section, re.DOTALL))
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    (folder / "examples").symlink_to(ROOT / "examples")
    write_parquet(folder / "chats.parquet", chats())
    tiny().save_pretrained(folder / "my-llama")
    tokenizer().save_pretrained(folder / "my-llama")
    commands = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    programs = f'PATH="{Path(sys.executable).parent}:$PATH"\n'
    short_rows = commands.replace("--pack-length 2048", "--pack-length 24")
    subprocess.run(["sh", "-ec", programs + short_rows], cwd=folder, check=True)
    return folder


def batches_of(path, feature, **arguments):
    return [x.features[feature].tolist() for x in preshuffle.load(path).batches(**arguments)]


def train(folder, recipe, processes=2):
    (folder / "train.py").write_text(recipe)
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    run_in_loopback(*torchrun, Path(__file__).with_name("recipe.py"), "train.py", cwd=folder)
    return [json.loads((folder / f"train.py.{n}.json").read_text()) for n in range(processes)]


@pytest.mark.parametrize(
    ("title", "name", "feature", "processes"),
    [
        ("PyTorch", "points", "point", 2),
        ("Accelerate", "points", "point", 2),
        ("Hugging Face Trainer", "chats", "input_ids", 2),
        ("SFTTrainer", "chats", "input_ids", 2),
        ("Lightning", "points", "point", 2),
        ("Tensor parallelism", "points", "point", 4),
    ],
)
def test_under_torchrun(folder, title, name, feature, processes):
    def expected(**epochs):
        ranks = [process // (processes // 2) for process in range(processes)]
        return [batches_of(folder / name, feature, rank=x, world_size=2, **epochs) for x in ranks]

    shutil.rmtree(folder / "run", ignore_errors=True)
    assert train(folder, RECIPES[title], processes) == expected(epochs=2)
    if title in ("Hugging Face Trainer", "Lightning"):  # They say how to resume.
        resuming = re.sub(r"trainer\S+  # After a stop: ", "", RECIPES[title])
        assert train(folder, resuming.replace("epochs=2", "epochs=3")) == expected(epoch=2)


def test_keras(folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(RECIPES["Keras"], names := {})
    assert names["model"].optimizer.iterations == 2 * len(names["data"])
    seen = [features["point"].tolist() for features, _ in names["batches"].as_numpy_iterator()]
    assert seen == batches_of("points", "point", epochs=2)


def test_grain(folder):
    (folder / "read.py").write_text(RECIPES["Grain"])
    printed = run_in_loopback(sys.executable, "read.py", cwd=folder)
    batches = preshuffle.load(folder / "points").batches(epochs=2)
    assert printed == "".join(f"(32, 2) {batch.features['label']}\n" for batch in batches)


def test_packed_rows_in_a_loop_of_one_s_own(folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(RECIPES["Packed rows"], names := {})
    alone = loss_one_by_one(names["model"], planned("chats")[-1])
    assert names["loss"].item() == pytest.approx(alone, rel=1e-5)
