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


def write_texts(folder, count, first=0):
    """The texts that `write_tokenizer` makes such documents of, but without inner end tokens."""
    rows = documents(count, first)
    texts = (" ".join(str(x) for x in row.pop("input_ids") if x != END) for row in rows)
    write_json(
        folder / f"{first}.jsonl", [row | {"text": x} for row, x in zip(rows, texts, strict=True)]
    )
    return folder


def write_tokenizer(folder, ids):
    """Each number is the word for that id."""
    import tokenizers

    words = {str(number): number for number in range(ids) if number != END} | {"<end>": END}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    write_json(folder / "tokenizer_config.json", [{"eos_token": "<end>"}])
    tokenizer.save(str(folder / "tokenizer.json"))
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
