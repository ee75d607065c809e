"""A small dataset for each kind of batch. Every example has an `id`, counted from 1."""

import numpy as np

import preshuffle
from tests.rows import write_parquet
from tests.support import build

VOCABULARY = 64


def chats(count=70):
    """The first third of each is its prompt, which bears no loss."""
    random = np.random.default_rng(0)
    lengths = random.integers(3, 14, count).tolist()
    return {
        "id": list(range(1, count + 1)),
        "input_ids": [random.integers(3, VOCABULARY, n).tolist() for n in lengths],
        "loss_mask": [[int(place >= n // 3) for place in range(n)] for n in lengths],
    }


def build_kinds(root):
    def make(name, table, **options):
        build(write_parquet(root / f"{name}.parquet", table), root / name, **options)

    def ids(count):
        return {"id": range(1, count + 1)}

    fours = {"format": "parquet", "batch_size": 4}
    make("equal", ids(56), **fours)  # 14 steps.
    make("odd", ids(52), **fours)  # 13 steps.
    make("short", ids(54), **fours, remainder="keep")
    make("text", ids(56) | {"text": ["a"] * 56}, **fours)
    make("split", ids(80), **fours, split="train=0.75,validation=0.25")  # 15 and 5 steps.
    make("held out", ids(92), **fours, split="train=0.75,validation=0.25")  # 23 in validation.
    stages = ["6:a=2,b=1", "9:a=1,b=2"]
    make("staged", ids(80) | {"kind": ["a", "b"] * 40}, **fours, class_by="kind", stage=stages)
    tokens = {"format": "parquet", "split": "train=0.7,validation=0.3"}
    make("padded", chats(), **tokens, batch_size=4)
    make("budgeted", chats(), **tokens, length_by="input_ids", batch_tokens=40, epochs=2)
    make("packed", chats(), **tokens, pack="input_ids,loss_mask", pack_length=24, batch_size=2)
    return root


def ids_in(column):
    """Of a packed row, the pieces' ids are a list, which a trainer pads with zeros."""
    return [int(x) for row in column for x in np.atleast_1d(row) if x]


def planned(folder, split="train", **arguments):
    batches = preshuffle.load(folder, split).batches(**{"world_size": 1} | arguments)
    return [ids_in(batch.features["id"]) for batch in batches]
