"""Makes inputs and reads outputs with TensorFlow, and runs builds in several ways."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from preshuffle import Options
from preshuffle.dataset.manifest import Continued, EarlierDataset, Inputs
from preshuffle.options import PlanOptions
from preshuffle.options.memory import Budget
from preshuffle.pipelines.cli import make_parser
from preshuffle.pipelines.runners.launch import run_build
from preshuffle.planning import positions as placing
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.planning.plan import make_plan
from preshuffle.records.block import Block
from preshuffle.records.labels import TEXT, constant
from preshuffle.verify.dataset_checks import verify

# So small that a few hundred examples need many blocks, buckets and ranges, and two hops.
TINY = Budget(
    workers=3,
    block_bytes=2048,
    block_rows=50,
    range_bytes=4096,
    bucket_rows=8,
    stripe_blocks=None,
    fan_out=4,
    hops=2,
)


def example(**features):
    import tensorflow as tf

    message = tf.train.Example()
    for name, value in features.items():
        feature = message.features.feature[name]
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, int):
                feature.int64_list.value.append(item)
            elif isinstance(item, float):
                feature.float_list.value.append(item)
            else:
                feature.bytes_list.value.append(item.encode() if isinstance(item, str) else item)
    return message.SerializeToString(deterministic=True)


def write_records(path, payloads, compression=""):
    import tensorflow as tf

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for payload in payloads:
            writer.write(payload)
    return path


def write_classes(path, sizes, compression=""):
    """Examples sorted by class, each with a `label` and with its place in the file as `id`."""
    labels = [name for name, size in sizes.items() for _ in range(size)]
    return write_records(path, (example(id=i, label=x) for i, x in enumerate(labels)), compression)


def read_batches(folder, batch_size, pattern="train-*"):
    """What plain TensorFlow makes of the shards: lists of payloads."""
    import tensorflow as tf

    files = sorted(map(str, Path(folder).glob(pattern)))
    data = tf.data.TFRecordDataset(files, "GZIP" if files[0].endswith(".gz") else "")
    return [list(batch) for batch in data.batch(batch_size).as_numpy_iterator()]


def read_records(folder, pattern="train-*"):
    return [payload for batch in read_batches(folder, 4096, pattern) for payload in batch]


def values(payloads, name):
    """The single value that each payload has of a feature."""
    import tensorflow as tf

    found = [tf.train.Example.FromString(p).features.feature[name] for p in payloads]
    raw = [getattr(feature, feature.WhichOneof("kind")).value[0] for feature in found]
    return [value.decode() if isinstance(value, bytes) else value for value in raw]


def build(input, output, budget=None, **options):
    """Builds in this process, insists that `verify` passes, and gives manifest.json."""
    run_build(Options(input=input, output=output, **options), budget=budget)
    assert verify(str(output)).faults == []
    return json.loads((Path(output) / "manifest.json").read_text())


def shard_bytes(folder):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).glob("*-e0*"))}


def command(*arguments):
    return [sys.executable, "-m", "preshuffle", *map(str, arguments)]


def run(*arguments, **settings):
    """Runs the command line in a process of its own."""
    return subprocess.run(command(*arguments), capture_output=True, text=True, **settings)


def run_in_loopback(*command, **settings):
    """Gives the output of a command whose servers, as torchrun's, listen on every interface."""
    root = Path(__file__).parents[1]
    isolated = root / ".ci" / "loopback-only"
    if subprocess.run([isolated, "true"], capture_output=True).returncode:
        pytest.skip("this machine cannot make a network namespace")
    settings |= {"env": os.environ | {"PYTHONPATH": str(root)}, "timeout": 900}
    result = subprocess.run([isolated, *command], capture_output=True, text=True, **settings)
    assert result.returncode == 0, result.stderr[-5000:]
    return result.stdout


def plan_for(sizes, budget=TINY, unseen=None, at=5, outcomes=(), **options):
    """The plan for classes "0", "1", ... of these sizes. With `unseen`, it goes on from `at`."""
    table, none = np.array([sizes]), np.zeros(1, np.int64)
    names = pa.array([str(index) for index in range(len(sizes))], TEXT)
    counted = ClassCounts(
        names, ["train"], table, table * 30, none, none, none, none, none, table * 0
    )
    inputs = Inputs(sources=[], class_by=("label",), schema={}, schema_is_whole=False)
    if unseen is not None:
        counted = dataclasses.replace(counted, unseen=np.array(unseen))
        earlier = EarlierDataset(id="0" * 16, steps=at, epoch_steps=[at])
        inputs = msgspec.structs.replace(inputs, continued=Continued(earlier=[earlier]))
    return make_plan(counted, inputs, PlanOptions.of(Options(**options)), budget, outcomes=outcomes)


def arrange(sizes, limit=1 << 20, **options):
    """The order alone, with no files: for each epoch, batches of (class, ordinal) pairs."""
    plan = plan_for(sizes, **options)
    classes = np.arange(len(sizes)).repeat(sizes)
    ordinals = np.concatenate([np.arange(size) for size in sizes])
    columns = {"split": constant("train", len(classes)), "class_index": classes}
    block = Block(0, pa.record_batch(columns | {"ordinal": ordinals}))
    shuffled = placing.shuffle(placing.NumberedBlock(block, plan), limit)
    draws = [placed for each in shuffled for placed in placing.order(placing.pack(each), limit)]
    epochs = []
    for epoch in plan.epochs:
        own = [each for each in draws if each.epoch.index == epoch.index]
        positions = np.concatenate([each.positions for each in own])
        rows = np.concatenate([each.rows for each in own])[np.argsort(positions)]
        positions = np.sort(positions)
        assert np.all(np.diff(positions) > 0)
        assert np.array_equal(np.bincount(classes[rows], minlength=len(sizes)), epoch.written)
        ends = np.cumsum(epoch.batching.batch_sizes(positions))
        assert len(ends) == epoch.batching.steps
        starts = np.append(0, ends)[epoch.range_steps[:-1]]
        assert np.array_equal(np.searchsorted(positions, epoch.cuts), starts)
        pairs = list(zip(classes[rows].tolist(), ordinals[rows].tolist(), strict=True))
        epochs.append([pairs[a:b] for a, b in zip([0, *ends], ends, strict=False)])
    return epochs


def command_parsers():
    """The parser of each command, by its name."""
    (commands,) = (action for action in make_parser()._actions if action.dest == "command")
    return commands.choices
