"""Follows a run through its datasets, and accounts for every example. It uses none of our code."""

import gzip
import json
import struct
from collections import Counter, defaultdict
from pathlib import Path

import pyarrow.parquet as pq


def _records(path):
    if "array_record" in path.name:
        from array_record.python.array_record_module import ArrayRecordReader

        return ArrayRecordReader(str(path)).read_all()
    data, found = _content(path), []
    while data:
        (length,) = struct.unpack_from("<Q", data)
        found.append(data[12 : 12 + length])
        data = data[16 + length :]
    return found


def _content(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def _rows(path):
    """A record's features are all lists."""
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if ".jsonl" in path.name:
        return list(map(json.loads, _content(path).splitlines()))
    from tensorflow.core.example.example_pb2 import Example

    return [
        {
            name: [x.decode() if isinstance(x, bytes) else x for x in getattr(y, kind).value]
            for name, y in Example.FromString(record).features.feature.items()
            if (kind := y.WhichOneof("kind"))
        }
        for record in _records(path)
    ]


def epochs_of(folder, split="train"):
    """Each stored epoch as a list of batches, and each batch as a list of dicts."""
    folder, epochs = Path(folder), []
    splits = json.loads((folder / "manifest.json").read_text())["splits"]
    for epoch in splits[split]["epochs"] if split in splits else ():
        epochs.append(batches := [])
        for shard in epoch["shards"]:
            rows = iter(_rows(folder / shard["name"]))
            sizes = pq.read_table(folder / shard["index"]["name"])["examples"].to_pylist()
            batches += ([next(rows) for _ in range(size)] for size in sizes)
    return epochs


def steps_of(folder, split="train"):
    return [batch for epoch in epochs_of(folder, split) for batch in epoch]


def column(folder, name, split="train", until=None):
    """A feature's single value in each example of the first steps."""
    found = [row[name] for batch in steps_of(folder, split)[:until] for row in batch]
    return [value[0] if isinstance(value, list) else value for value in found]


def ids(folder, split="train", until=None):
    return sorted(column(folder, "id", split, until))


class Run:
    """`items_in(row)` gives the examples or pieces in a stored row, each as (class, its values)."""

    def __init__(self, items_in):
        self._items_in = items_in
        self.seen, self.held = Counter(), defaultdict(Counter)

    def items(self, batches):
        return Counter(x for batch in batches for row in batch for x in self._items_in(row))

    def held_in(self, folder):
        splits = json.loads((Path(folder) / "manifest.json").read_text())["splits"].keys()
        return {split: self.items(steps_of(folder, split)) for split in splits - {"train"}}

    def train(self, folder, steps):
        self.seen += self.items(steps_of(folder)[:steps])
        for split, items in self.held_in(folder).items():
            self.held[split] |= items

    def check(self, folder, given, *, laps=False):
        """Checks a continuation whose input has these items. Gives the unseen ones of `train`."""
        held, train = self.held_in(folder), given.copy()
        was_held = sum(self.held.values(), Counter())
        for split in held.keys() | self.held.keys():
            now = held.get(split, Counter())
            assert now <= train, "an example is held out that the input lacks"
            train -= now
            # Of identical examples that were on both sides, the input may have lost either.
            staying = {x: n for x, n in self.held[split].items() if x not in self.seen}
            assert Counter({x: n for x, n in staying.items() if given[x] >= was_held[x]}) <= now
            assert all(x in was_held for x in now.keys() & self.seen.keys()), "a seen one is held"
        left, later = defaultdict(Counter), defaultdict(Counter)
        for item, count in (unseen := train - self.seen).items():
            left[item[0]][item] = count
        for step, batch in enumerate(steps_of(folder)):
            items, repeating = self.items([batch]), set()
            assert items.keys() <= train.keys(), f"step {step} has an example from elsewhere"
            for item, count in items.items():
                fresh = min(count, left[item[0]][item])
                left[item[0]][item] -= fresh
                later[item[0]][item] += count - fresh
                repeating |= {item[0]} if count > fresh else set()
            for name in repeating:
                assert not left[name].total(), f"step {step} repeats {name!r} too soon"
                if laps:
                    rounds = [(later[name][x], n) for x, n in train.items() if x[0] == name]
                    assert max(-(-a // n) for a, n in rounds) - min(a // n for a, n in rounds) <= 1
        return unseen
