"""Two real processes under tf.distribute see the planned batches."""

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


def planned(root):
    batches = preshuffle.load(root / "out").batches()
    return [batch.features["id"].tolist() for batch in batches]


@pytest.fixture(scope="module")
def in_tensorflow(root, tmp_path_factory):
    readme = re.findall(r"```python\n(.*?)```", (HERE.parents[1] / "README.md").read_text(), re.S)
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
    run_in_loopback(sys.executable, HERE / "tf_workers.py", root / "out", folder, cwd=root)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("way", ["README", "printed", "printed for TFDS", "as_tf_dataset"])
def test_each_step_of_tf_distribute_is_one_planned_batch(root, in_tensorflow, way):
    first, second = (worker[way] for worker in in_tensorflow)
    assert [a + b for a, b in zip(first, second, strict=True)] == planned(root)


def test_tf_workers_that_share_the_steps_themselves_lose_nothing(root, in_tensorflow):
    for index, worker in enumerate(in_tensorflow):
        own = planned(root)[index::2]
        assert worker["from a function"] == own
        assert worker["shared already"] == [half for ids in own for half in (ids[:2], ids[2:])]
