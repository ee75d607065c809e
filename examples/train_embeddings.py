"""Fine-tunes all-MiniLM-L6-v2 with in-batch negatives, on batches that hold no text twice.

Usage: python examples/train_embeddings.py banking77_train.csv DIR [STEPS]

The table has the columns `text` and `category`, as Banking77 does. Each question is paired with the
name of its category, so a random batch has the same name several times.
"""

import sys

import pyarrow as pa
import pyarrow.compute as pc
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

import preshuffle

MODEL, PAIR = "sentence-transformers/all-MiniLM-L6-v2", ("anchor", "positive")
STEPS, LONGEST = 60, 24  # Batches, and tokens of a text: a minute's work on a CPU.


def make_pairs(table: pa.Table) -> pa.Table:
    names = pc.replace_substring(table["category"], "_", " ")
    return pa.table({"anchor": table["text"], "positive": names})


def build(
    table: str, folder: str, *, unique: bool = True, seed: int = 0, steps: int = STEPS
) -> None:
    preshuffle.build(
        input=table,
        output=folder,
        format="parquet",
        map=make_pairs,
        split={"train": 0.8, "test": 0.2},
        split_by="anchor",
        batch_size=32,
        steps=steps,
        unique_by=PAIR if unique else None,
        seed=seed,
    )


def pretrained() -> SentenceTransformer:
    model = SentenceTransformer(MODEL, device="cpu")
    model.max_seq_length = LONGEST
    return model


def train(model: SentenceTransformer, folder: str) -> None:
    loss = MultipleNegativesRankingLoss(model.train())
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    for batch in preshuffle.load(folder).batches():
        texts = [model.preprocess(batch.table[name].to_pylist()) for name in PAIR]
        optimizer.zero_grad()
        loss(texts, None).backward()
        optimizer.step()


def accuracy(model: SentenceTransformer, folder: str) -> float:
    """The share of the held-out questions that are nearest to the name of their own category."""
    test = pa.concat_tables(batch.table for batch in preshuffle.load(folder, "test").batches())
    questions, answers = (test[name].to_pylist() for name in PAIR)
    names = sorted(set(answers))
    nearest = model.similarity(model.encode(questions), model.encode(names)).argmax(1)
    return sum(names[n] == answer for n, answer in zip(nearest, answers, strict=True)) / len(test)


def main(table: str, folder: str, steps: str | int = STEPS) -> None:
    build(table, folder, steps=int(steps))
    model = pretrained()
    print(f"accuracy before: {accuracy(model, folder):.3f}")
    train(model, folder)
    print(f"accuracy after: {accuracy(model, folder):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
