"""Draws a first build and up to three continuations, and accounts for every example and token."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import preshuffle
from preshuffle.errors import DataError
from preshuffle.matching import sightings
from tests.rows import write_json
from tests.runs import Run, epochs_of, steps_of
from tests.support import TINY, build

FORMATS = "parquet", "jsonl", "tfrecord", "tfds", "array-record"
MODES = [
    {},
    {"batching": "pure"},
    {"batching": "stratified"},
    {"batching": "pk", "classes_per_batch": 2},
    {"pack": "tokens", "pack_length": 6},
    {"length_by": "tokens"},
    {"unique_by": "name"},
    {"length_by": "tokens", "batch_tokens": 30, "batch_size": 1},
    {"batching": "pure", "order": "even"},
    {"batching": "pure", "pack": "tokens", "pack_length": 6},
    {"batching": "pure", "length_by": "tokens"},
    {"batching": "pk", "classes_per_batch": 2, "unique_by": "name"},
    {"no_shuffle": True},
]


class World:
    """Sources with files that come, go and are renamed. An example's `kind` is its source."""

    def __init__(self, folder, draw, options):
        self.folder, self.draw, self.options = folder, draw, options
        self.files, self.made, self.suffix = {}, 0, draw.choice([".jsonl", ".parquet"])

    @property
    def sources(self):
        return sorted({path.parent.name for path in self.files})

    def add_file(self, source):
        draw, rows = self.draw, []
        own = [row for path, x in self.files.items() if path.parent.name == source for row in x]
        for _ in range(draw.randint(12, 30)):
            self.made += 1
            tokens = [draw.randrange(50) for _ in range(draw.choice([2, 3, 5, 6, 13]))]
            new = {"kind": ord(source), "name": f"n{self.made}", "tokens": tokens}
            is_copy = (own or rows) and draw.random() < 0.15 and "unique_by" not in self.options
            rows.append(draw.choice(own + rows) if is_copy else new)
        path = self._new_path(source)
        if self.suffix == ".jsonl":
            write_json(path, rows)
        else:
            pq.write_table(pa.Table.from_pylist(rows), path)
        self.files[path] = rows

    def change(self):
        """Gives the `input` of the next build."""
        draw, added = self.draw, []
        if draw.random() < 0.5:
            self.add_file(draw.choice(self.sources))
        if draw.random() < 0.3:
            path = draw.choice(sorted(self.files))
            self.files[path.rename(self._new_path(path.parent.name))] = self.files.pop(path)
        if draw.random() < 0.3:
            self.add_file(source := chr(ord(self.sources[-1]) + 1))
            added.append(f"{source}={self.folder / source}")
        path = draw.choice(sorted(self.files))
        if draw.random() < 0.2 and len(list(path.parent.iterdir())) > 2:
            path.unlink()
            del self.files[path]
        return added

    def items(self):
        length = self.options.get("pack_length", 100)
        return Counter(
            (row["kind"], row["name"], tuple(row["tokens"][at : at + length]))
            for rows in self.files.values()
            for row in rows
            for at in range(0, len(row["tokens"]), length)
        )

    def _new_path(self, source):
        (self.folder / source).mkdir(exist_ok=True)
        return self.folder / source / f"{self.draw.getrandbits(40):x}{self.suffix}"


def items_in(row):
    kinds, names = (row[x] if isinstance(row[x], list) else [row[x]] for x in ("kind", "name"))
    tokens = iter(row["tokens"])
    lengths = row.get("seq_lengths", [len(row["tokens"])])
    for kind, name, length in zip(kinds, names, lengths, strict=True):
        yield kind, name, tuple(next(tokens) for _ in range(length))


def draw_schedule(draw, classes, options):
    """Weights and lengths, some of which make classes run out, and some leave one out."""

    def weights():
        chosen = {name: draw.choice([0, 1, 1, 2, 5]) for name in classes}
        if options.get("batching") == "pk":  # No class may have over half.
            chosen = {name: min(weight, 1) for name, weight in chosen.items()}
        return chosen | dict.fromkeys(draw.sample(classes, 2), 1)

    choices = [{"temperature": 1, "stop": "all-exhausted"}] * (options.get("batching") != "pk")
    choices += [{"weights": weights()}, {"weights": weights(), "epochs": 2}]
    if "batch_tokens" not in options:
        choices.append({"weights": weights(), "steps": draw.randint(1, 40)})
        stages = [(draw.randint(1, 15), weights()) for _ in range(2)]
        choices.append({"stage": [{"steps": n, "weights": w} for n, w in stages]})
    return draw.choice(choices)


def check_run(seed, folder, monkeypatch):
    draw = random.Random(seed)
    options = {"batch_size": 4, "format": FORMATS[seed % len(FORMATS)]} | MODES[seed % len(MODES)]
    options["remainder"] = draw.choice(["fill", "keep"] + ["drop"] * ("unique_by" not in options))
    options["remainder"] = f"train={options['remainder']}"
    options |= draw.choice(
        [{}, {"split": "train=0.8,val=0.2"}, {"split": "train=0.7,a=0.15,b=0.15"}]
    )
    options |= {"split_by": "name"} if "split" in options and draw.random() < 0.25 else {}
    by_label = draw.random() < 0.3
    options |= {"class_by": "kind" if by_label else "@source", "shards": draw.randint(1, 3)}
    monkeypatch.setattr(sightings, "PART_ROWS", draw.choice([100, sightings.PART_ROWS]))
    world, run = World(folder, draw, options), Run(items_in)
    for source in "aab":
        world.add_file(source)

    def schedule(is_natural):
        if is_natural:
            return {"epochs": draw.choice([1, 2])}
        classes = [str(ord(name)) if by_label else name for name in world.sources]
        return draw_schedule(draw, classes, options)

    old, is_natural = folder / "0", draw.random() < 0.7
    build([f"{x}={folder / x}" for x in world.sources], old, **options, **schedule(is_natural))
    first_step = 0
    for number in range(1, draw.randint(2, 4)):
        total, new = len(steps_of(old)), folder / str(number)
        step = draw.choice([0, total, None, *draw.choices(range(total), k=4)])
        run.train(old, step)
        first_step += total if step is None else step
        is_natural = is_natural and draw.random() < 0.6  # Weights are inherited.
        budget, added = TINY if draw.random() < 0.2 else None, world.change()
        own = schedule(is_natural) | {"continue_from": old, "at_step": step}
        try:
            build(added, new, budget, **own)
        except DataError as error:  # A file is gone, and it had all that was seen of its source.
            assert "has none of the" in str(error)
            kind = ord(str(error).split("'")[1])
            assert not any(x[0] == kind for x in run.seen.keys() & world.items().keys())
            return
        shutil.rmtree(old)
        laps = options.keys().isdisjoint({"pack", "length_by", "unique_by"}) and "steps" in own
        unseen = run.check(new, world.items(), laps=laps and "batching" not in options)
        if is_natural:
            check_first_epoch(run.items(epochs_of(new)[0]), unseen, options)
        assert preshuffle.load(new).first_step == first_step
        old = new


def check_first_epoch(found, unseen, options):
    if not unseen:
        return
    if options["remainder"] == "train=keep":
        assert found == unseen
    elif options["remainder"] == "train=fill":
        assert unseen <= found
        # A batch may need other classes or values than the unseen examples have.
        if options.get("batching") != "pk" and "unique_by" not in options:
            assert found.keys() == unseen.keys()


QUICK = (0,)


@pytest.mark.parametrize(
    "seed",
    [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in range(len(MODES) * 2)],
)
def test_a_run_repeats_and_loses_nothing(seed, tmp_path, monkeypatch):
    check_run(seed, tmp_path, monkeypatch)


STORED = Path(__file__).parents[1] / "compatibility"
EARLIER = ["v1/tfrecord", "v1/gzip", "v1/tfds", "v1/array-record", "v2/parquet", "v2/jsonl"]
EARLIER += ["v2/packed", "v2/tokens"]


@pytest.mark.parametrize(
    "name", [x if x == "v1/gzip" else pytest.param(x, marks=pytest.mark.slow) for x in EARLIER]
)
def test_the_datasets_of_earlier_releases_can_be_continued(name, tmp_path, monkeypatch):
    def pets_in(row):
        ids = row["id"] if isinstance(row["id"], list) else [row["id"]]
        return [("cat" if x < 8 or x == 12 else "dog", x) for x in ids]

    text = (STORED / "pets.csv").read_text() + "12,cat,2\n13,dog,9\n14,dog,7\n"
    (tmp_path / "pets.csv").write_text(text)
    monkeypatch.chdir(tmp_path)
    draw, run, old = random.Random(name), Run(pets_in), STORED / name
    given = Counter(pets_in({"id": list(range(15))}))
    for number in range(2):
        run.train(old, step := draw.randint(1, min(len(steps_of(old)), 3)))
        manifest = build([], new := tmp_path / str(number), continue_from=old, at_step=step)
        unseen = run.check(new, given)
        assert run.items(steps_of(new)).keys() == (unseen or run.items(steps_of(new))).keys()
        assert manifest["warnings"] == [] or "no longer" not in json.dumps(manifest["warnings"])
        old = new
