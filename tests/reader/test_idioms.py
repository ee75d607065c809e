"""In each pair of docs/idioms.md, `cut` loses the planned batches and `safe` keeps them."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import preshuffle
import tests.tfds_support  # noqa: F401  Keeps TFDS off the network.
from tests.rows import write_parquet
from tests.support import build, run_in_loopback, values

pytestmark = pytest.mark.slow

TESTS, B = Path(__file__).parents[1], 4
PAGE = (TESTS.parent / "docs" / "idioms.md").read_text()


def programs():
    """By its heading, each pair after the set-up of its framework."""
    for framework in PAGE.split("\n## ")[1:]:
        introduction, *sections = framework.split("\n### ")
        (setup,) = re.findall(r"```python\n(.*?)```", introduction, re.DOTALL)
        for section in sections:
            (pair,) = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
            yield section.partition("\n")[0], setup + pair


PROGRAMS = dict(programs())
STRATEGY = "A strategy with several workers"
# What `safe` should give, if not simply the first epoch: the arguments of each read.
READS = {
    "Shuffling again": [{"epoch": 1}],
    "Repeating": [{}, {}],
    "Shuffling and repeating": [{"epochs": 2}],
}
AMONG_HOSTS = [name for name, program in PROGRAMS.items() if "hosts" in program]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """65 batches in 8 shards, of which the last is short."""
    root = tmp_path_factory.mktemp("idioms")
    source = write_parquet(root / "in.parquet", {"id": range(64 * B + 3)})
    for name, format in {
        "out": "tfrecord",
        "out-tfds": "tfds",
        "out-grain": "array-record",
    }.items():
        build(source, root / name, format=format, batch_size=B, shards=8, remainder="keep")
    return root


def ids(batches):
    return [
        np.asarray(batch["id"]).tolist() if isinstance(batch, dict) else values(batch.numpy(), "id")
        for batch in batches
    ]


def planned(data, **arguments):
    return ids(batch.features for batch in data.batches(**arguments))


@pytest.mark.parametrize(
    ("name", "hosts"),
    [
        (name, hosts)
        for name in PROGRAMS
        if name != STRATEGY
        for hosts in ([2, 3] if name in AMONG_HOSTS else [1])
    ],
)
def test_one_cuts_and_the_other_does_not(root, name, hosts, monkeypatch):
    import tensorflow as tf

    monkeypatch.chdir(root)
    tf.random.set_seed(0)
    cut = []
    for host in range(hosts):
        exec(PROGRAMS[name], names := {"B": B, "host": host, "hosts": hosts})
        data, share = names["data"], {"rank": host, "world_size": hosts}
        reads = [planned(data, **share, **arguments) for arguments in READS.get(name, [{}])]
        assert ids(names["safe"]) == [batch for read in reads for batch in read]
        cut += ids(names["cut"])
    whole = [sorted(batch) for batch in planned(data)]
    assert sum(sorted(batch) not in whole for batch in cut) >= 8


def test_a_strategy_with_several_workers(root, tmp_path):
    snippets = {name: f"B = {B}\n{PROGRAMS[STRATEGY]}dataset = {name}" for name in ("cut", "safe")}
    (tmp_path / "snippets.json").write_text(json.dumps(snippets))
    run_in_loopback(sys.executable, TESTS / "loops" / "tf_workers.py", "out", tmp_path, cwd=root)
    first, second = (json.loads((tmp_path / f"{n}.json").read_text()) for n in range(2))
    cut, safe = ([a + b for a, b in zip(first[x], second[x], strict=True)] for x in snippets)
    assert safe == planned(preshuffle.load(root / "out"))
    assert sum(step in safe for step in cut) < len(safe) / 8
