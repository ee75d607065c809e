"""Trains a PyTorch model on the dataset that train_data.py builds.

Usage: python examples/train_torch.py DIR
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

import preshuffle

EPOCHS = 3


def main(folder: str) -> None:
    train, test = preshuffle.load(folder, "train"), preshuffle.load(folder, "test")

    model = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, len(train.class_names)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    for epoch in range(EPOCHS):
        # The batches are ready-made. With several processes, also pass rank= and world_size=.
        batches = train.as_torch(epoch, label="label")
        for features, labels in DataLoader(batches, batch_size=None, num_workers=2):
            loss = nn.functional.cross_entropy(model(features["point"]), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    with torch.no_grad():
        hits = [model(x["point"]).argmax(1) == y for x, y in test.as_torch(label="label")]
    print(f"test accuracy: {torch.cat(hits).float().mean():.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
