"""Fine-tune all-MiniLM-L6-v2 with and without --unique-by, and compare held-out accuracy.

Prints a Markdown table. Each seed gives both builds the same split and the same examples.
"""

import argparse
from statistics import mean
from tempfile import TemporaryDirectory

import torch

import preshuffle
from examples.train_embeddings import accuracy, build, pretrained, train


def repeated_names(folder: str) -> float:
    """The mean number of examples in a batch whose category an earlier one there has too."""
    batches = preshuffle.load(folder).batches()
    return mean(len(batch) - len(batch.table["positive"].unique()) for batch in batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="Banking77's train.csv")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| seed | batches | repeats in a batch | before | after |\n|---:|---|---:|---:|---:|")
    for seed in range(arguments.seeds):
        before = None
        for name, unique in (("plain", False), ("`--unique-by`", True)):
            with TemporaryDirectory() as folder:
                build(arguments.table, folder, unique=unique, seed=seed)
                torch.manual_seed(seed)
                model = pretrained()
                before = before or accuracy(model, folder)
                train(model, folder)
                figures = (
                    f"{repeated_names(folder):.1f} | {before:.1%} | {accuracy(model, folder):.1%}"
                )
                print(f"| {seed} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
