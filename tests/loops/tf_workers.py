"""Two workers of a multi-worker strategy, which write down the ids that each step gives them.

Usage: python tf_workers.py DATASET FOLDER, where FOLDER/snippets.json has named pieces of Python
that each make a `dataset`.
"""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import tensorflow as tf

import preshuffle

data, folder = preshuffle.load(sys.argv[1]), Path(sys.argv[2])


def ids(step):
    (batch,) = tf.distribute.get_strategy().experimental_local_results(step)
    if not isinstance(batch, dict):
        batch = tf.io.parse_example(batch, {"id": tf.io.FixedLenFeature([], tf.int64)})
    return batch["id"].numpy().tolist()


def work(index):
    cluster = {"worker": ["localhost:23451", "localhost:23452"]}
    task = {"type": "worker", "index": index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    strategy, datasets = tf.distribute.MultiWorkerMirroredStrategy(), {}
    for name, snippet in json.loads((folder / "snippets.json").read_text()).items():
        exec(snippet, names := {"tf": tf, "data": data, "index": index})
        datasets[name] = strategy.experimental_distribute_dataset(names["dataset"])
    datasets["from a function"] = strategy.distribute_datasets_from_function(
        lambda at: data.as_tf_dataset(rank=at.input_pipeline_id, world_size=at.num_input_pipelines)
    )
    with strategy.scope():
        results = {name: list(map(ids, dataset)) for name, dataset in datasets.items()}
    (folder / f"{index}.json").write_text(json.dumps(results))


if __name__ == "__main__":  # TensorFlow has started nothing yet, so one import serves both.
    workers = [multiprocessing.get_context("fork").Process(target=work, args=[i]) for i in (0, 1)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))
