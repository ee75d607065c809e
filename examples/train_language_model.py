"""Trains a tiny language model on the packed stages that docs/recipes.md builds.

Usage: torchrun --nproc-per-node 2 examples/train_language_model.py DIR CHECKPOINT [STEPS]

It goes on from CHECKPOINT if that exists, also in a dataset that continues the checkpoint's. With
STEPS, it stops after that many on each rank.
"""

import itertools
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torchdata.stateful_dataloader import StatefulDataLoader

import preshuffle

VOCABULARY, LONGEST, WIDTH = 1 << 16, 1 << 12, 16


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LONGEST, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 4 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        tokens, pieces = batch["input_ids"], batch["input_ids_segment_ids"]
        # A token sees only the earlier tokens of its own piece, and predicts only within that.
        visible = (pieces[:, :, None] == pieces[:, None, :]).tril()
        counts = (pieces[:, 1:] == pieces[:, :-1]) & (pieces[:, 1:] > 0)
        hidden = self.tokens(tokens) + self.positions(batch["input_ids_positions"])
        logits = self.head(self.layer(hidden, ~visible)[:, :-1][counts])
        return nn.functional.cross_entropy(logits, tokens[:, 1:][counts])


def main(folder: str, checkpoint: Path, steps: int | None) -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    share = {"rank": dist.get_rank(), "world_size": dist.get_world_size()}
    data = preshuffle.load(folder)
    loader = StatefulDataLoader(data.as_torch(epochs="all", **share), batch_size=None)

    saved = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            saved[name].load_state_dict(state)
    for batch in itertools.islice(loader, steps):
        optimizer.zero_grad()
        (loss := model(batch)).backward()
        optimizer.step()
        if dist.get_rank() == 0:  # Its loader's state serves every rank.
            states = {name: part.state_dict() for name, part in saved.items()}
            torch.save(states, new := checkpoint.with_suffix(".new"))
            new.replace(checkpoint)
            print(f"step {data.step_of(states)} of {folder}: loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else None)
