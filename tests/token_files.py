"""Makes documents of ids, and says what token files must hold, from the same build in Parquet."""

import numpy as np

from tests.rows import read_rows, write_json

END, LENGTH = 50256, 8
PACK = {"pack": "input_ids", "pack_length": LENGTH, "batch_size": 4}
TOKENS = PACK | {"format": "tokens", "eos": END}


def documents(count, first=0):
    """Some have the end token within them, and some leave it alone in their last piece."""
    draw = np.random.default_rng(first)
    made = []
    for number in range(first, first + count):
        length = draw.choice([1, 2, 4, 6, 7, LENGTH, 2 * LENGTH + 2])
        ids = [20 * number + place for place in range(length)]
        if length == 4:
            ids[2] = END
        made.append({"input_ids": [*ids, END], "doc": number, "kind": "aab"[number % 3]})
    return made


def write_documents(folder, count=120, first=0):
    write_json(folder / f"{first}.jsonl", documents(count, first))
    return folder


def padded_rows(parquet, split="train", length=LENGTH):
    return [(row["input_ids"] + [END] * length)[:length] for row in read_rows(parquet, split)]


def positions(parquet, split="train"):
    """The padding counts as one more piece."""
    return [
        [n for size in (*row["seq_lengths"], LENGTH - len(row["input_ids"])) for n in range(size)]
        for row in read_rows(parquet, split)
    ]


def mapped_rows(folder, split="train", dtype="<u2", length=LENGTH):
    shards = sorted((folder / split).glob("*.ds"))
    return [row for x in shards for row in np.memmap(x, dtype, "r").reshape(-1, length).tolist()]
