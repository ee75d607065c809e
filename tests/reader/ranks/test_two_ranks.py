"""Two real processes, under `torchrun` and under tf.distribute, see the planned batches."""

import json
import re
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import preshuffle
from preshuffle.dataset.open import open_dataset
from preshuffle.report.summary import reading_lines
from tests.support import build, run_in_loopback

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """14 steps of 4 examples."""
    root = tmp_path_factory.mktemp("ranks")
    pq.write_table(pa.table({"id": range(56)}), root / "in.parquet")
    build(root / "in.parquet", root / "out", batch_size=4, shards=2)
    build(root / "in.parquet", root / "tfds", batch_size=4, shards=2, format="tfds", name="ids")
    return root


def planned(root, epochs=1):
    batches = preshuffle.load(root / "out").batches(epochs=epochs)
    return [batch.features["id"].tolist() for batch in batches]


def results_of(folder, root, *command):
    run_in_loopback(sys.executable, *command, root / "out", folder, cwd=root)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.fixture(scope="module")
def in_torch(root, tmp_path_factory):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2"]
    return results_of(tmp_path_factory.mktemp("torch"), root, *torchrun, HERE / "torch_loops.py")


@pytest.fixture(scope="module")
def in_tensorflow(root, tmp_path_factory):
    readme = re.findall(r"```python\n(.*?)```", (HERE.parents[2] / "README.md").read_text(), re.S)
    (lines,) = (code for code in readme if "TFRecordDataset" in code)
    printed = {
        name: "\n".join(reading_lines(open_dataset(str(root / name)), name, "train"))
        for name in ("out", "tfds")
    }
    snippets = {
        "README": lines.replace("batch(32)", "batch(4)"),
        "printed": printed["out"],
        "printed for TFDS": "import tests.tfds_support\n" + printed["tfds"],
        "as_tf_dataset": "dataset = data.as_tf_dataset()",
        "shared already": "dataset = data.as_tf_dataset(rank=index, world_size=2)",
    }
    folder = tmp_path_factory.mktemp("tensorflow")
    (folder / "snippets.json").write_text(json.dumps(snippets))
    return results_of(folder, root, HERE / "tf_workers.py")


@pytest.mark.parametrize("loop", ["plain", "trainer", "stock trainer", "lightning"])
def test_a_loop_sees_every_planned_batch_once_and_uncut(root, in_torch, loop):
    assert [rank[loop] for rank in in_torch] == [planned(root, 2)[rank::2] for rank in range(2)]


@pytest.mark.parametrize(
    ("loop", "step"), [("trainer", 9), ("lightning", 3), ("lightning", 7), ("lightning", 9)]
)
def test_a_loop_resumes_from_its_own_checkpoint(in_torch, loop, step):
    for rank in in_torch:
        assert rank[f"{loop} from {step}"] == rank[loop][step:]


def test_the_slices_of_split_batches_gather_into_the_planned_batch(root, in_torch):
    for rank in in_torch:
        assert rank["gathered"] == [[batch[:2], batch[2:]] for batch in planned(root)]


def test_a_forgotten_world_size_is_noticed(in_torch):
    for rank in in_torch:
        assert "has 2 ranks, but world_size was left at 1" in rank["forgotten"][0]
        assert rank["stated"] == []


@pytest.mark.parametrize("way", ["README", "printed", "printed for TFDS", "as_tf_dataset"])
def test_each_step_of_tf_distribute_is_one_planned_batch(root, in_tensorflow, way):
    first, second = (worker[way] for worker in in_tensorflow)
    assert [a + b for a, b in zip(first, second, strict=True)] == planned(root)


def test_tf_workers_that_share_the_steps_themselves_lose_nothing(root, in_tensorflow):
    for index, worker in enumerate(in_tensorflow):
        own = planned(root)[index::2]
        assert worker["from a function"] == own
        assert worker["shared already"] == [half for ids in own for half in (ids[:2], ids[2:])]
