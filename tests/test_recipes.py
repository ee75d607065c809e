"""Runs each command of docs/recipes.md and each example config, and checks what it promises."""

import itertools
import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import preshuffle
from tests.rows import read_lines, read_rows, read_table, shards, write_json, write_parquet
from tests.samples import ids_by_split, row, write_rows
from tests.support import (
    example,
    read_batches,
    read_records,
    run_in_loopback,
    values,
    write_classes,
    write_records,
)
from tests.tiny_tokenizer import WORDS, ids_of, write_tokenizer

ROOT = Path(__file__).parents[1]
RECIPES = {
    section.partition("\n")[0]: found[1].replace("\\\n", "")
    for section in re.split(r"\n#+ ", (ROOT / "docs/recipes.md").read_text())
    if (found := re.search(r"```sh\n(.*?)```", section, re.DOTALL))
}
NIGHTLY, TRACING = "Rebuild every night", "Find what was in a step"
LANGUAGE, CHANGE = "From raw text to a language model", "Change the data in mid-run"

REVIEWS = pa.table(
    {"id": range(160), "text": ["é" * n or "e" for n in range(160)], "stars": [0.1] * 160}
)
CHATS = [{"id": n if n % 2 else str(n), "turns": [{"text": "é"}] * (n % 3)} for n in range(90)]
PAIRS = [" ".join(pair) for pair in itertools.product(WORDS[3:], repeat=2)][:125]
SENTENCES = [ids_of(pair) for pair in PAIRS]
SUMS = [ids_of(f"{pair} the the") for pair in PAIRS[:54]]


def write_corpus(folder):
    """With its end token, only a line of `code` has an even length."""
    write_tokenizer(folder / "my-model")
    lines = {
        "corpus": PAIRS,
        "code": ["cat sat " * (n % 11) + "cat" for n in range(20)],
        "math": [f"{pair} the the" for pair in PAIRS[:54]],
    }
    for name, own in lines.items():
        (folder / name).mkdir()
        (folder / name / "all.txt").write_text("\n".join(own))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    write_classes(folder / "data/all.tfrecord", {"cat": 320, "dog": 60, "eel": 20})
    for name, count in {"web": 200, "books": 100, "heldout": 30}.items():
        write_classes(folder / name / "all.tfrecord", {name: count})
    write_records(folder / "faces/all.tfrecord", (example(person=i // 6, id=i) for i in range(360)))
    write_parquet(folder / "reviews/all.parquet", REVIEWS)
    write_json(folder / "chats/all.jsonl", CHATS)
    write_rows(folder / "folds/all.csv", map(row, range(20)))
    write_corpus(folder)
    return folder


@pytest.fixture
def follow(inputs, tmp_path, monkeypatch, cli):
    for folder in (*inputs.iterdir(), ROOT / "templates", ROOT / "examples"):
        (tmp_path / folder.name).symlink_to(folder)
    monkeypatch.chdir(tmp_path)

    def run(commands):
        """Gives what the last command of ours has printed."""
        for program, *arguments in map(shlex.split, commands.splitlines()):
            if program != "preshuffle":
                subprocess.run([program, *arguments], check=True)
                continue
            result = cli(*arguments)
            assert result.returncode == 0, result.stderr
        output = re.search(r"--output (\S+)", commands)
        assert cli("verify", output[1] if output else "out").returncode == 0
        return result.stdout

    return run


def column(name="label", pattern="train-*"):
    return values(read_records("out", pattern), name)


def mixes(size, name="label", pattern="train-*"):
    """The distinct make-ups of the batches: the counts of their classes, largest first."""
    counts = (Counter(values(batch, name)) for batch in read_batches("out", size, pattern))
    return {tuple(sorted(count.values(), reverse=True)) for count in counts}


def moves_whole_batches():
    batches = [values(batch, "id") for batch in read_batches("out", 20)]
    return sorted(batches) == [list(range(i, i + 20)) for i in range(0, 400, 20)] != batches


def gaps(label):
    at = [place for place, found in enumerate(column()) if found == label]
    return {b - a for a, b in itertools.pairwise(at)}


def mixture_holds():
    return mixes(64) == {(48, 16)} and column(pattern="test-*") == ["heldout"] * 30


def people_stay_apart():
    train, test = set(column("person")), set(column("person", "test-*"))
    return len(train) + len(test) == len(train | test) == 60


def is_shuffled(found, given):
    return sorted(found) == sorted(given) and found != given


def lines_stay():
    given = Path("chats/all.jsonl").read_bytes().splitlines()
    return shards(Path("out"))[0].suffix == ".zst" and is_shuffled(read_lines(Path("out")), given)


def table_column(name):
    return [row[name] for row in read_rows(Path("out"))]


def sizes_stay_apart():
    is_long = [len(text) >= 100 for text in table_column("text")]
    batches = {tuple(is_long[at : at + 16]) for at in range(0, len(is_long), 16)}
    return batches == {(False,) * 16, (True,) * 16}


PROMISES = {
    "Shuffle one dataset": lambda: sorted(column("id")) == list(range(400)) != column("id"),
    "Shuffle Parquet": lambda: (
        read_table(Path("out")).sort_by("id") == REVIEWS != read_table(Path("out"))
    ),
    "Shuffle JSON Lines": lines_stay,
    "Shuffle two concatenated datasets": lambda: {len(mix) for mix in mixes(32)} == {2},
    "Shuffle then batch, or batch then shuffle": moves_whole_batches,
    "The same order each epoch, or a new one": lambda: (
        len({frozenset(batch) for batch in read_batches("out", 32)}) == 3 * 13
    ),
    "Batches of one class": lambda: mixes(16) == {(16,)},
    "Each class's share in every batch": lambda: mixes(20) == {(16, 3, 1)},
    "Batches for a triplet or contrastive loss": lambda: mixes(32, "person") == {(4,) * 8},
    "3 to 1 in every batch": lambda: mixes(32) == {(24, 8)},
    "Balance skewed classes": lambda: (
        mixes(30) == {(10, 10, 10)} and len(set(column("id"))) == 320 + 60 + 20
    ),
    "Soften the skew, for a fixed number of steps": lambda: mixes(1000) == {(594, 257, 149)},
    "Alternate between datasets": lambda: column() == ["web", "books"] * 100 + ["web"] * 100,
    "Two batches of one dataset, then one of another": lambda: (
        column() == (["web"] * 20 + ["books"] * 10) * 10
    ),
    "Spread a rare class evenly": lambda: gaps("eel") == {20},
    "Hold out a test set with the same class shares": lambda: (
        mixes(80, pattern="test-*") == {(64, 12, 4)}
    ),
    "Keep each person in one split": people_stay_apart,
    "Take the splits from a column": lambda: ids_by_split(Path("out"))["test"] == {4, 9, 14, 19},
    "Filter the rows": lambda: is_shuffled(table_column("id"), list(range(20, 160))),
    "Derive a class": sizes_stay_apart,
    "Tokenise text": lambda: is_shuffled(table_column("input_ids"), SENTENCES),
    "Batches of similar length": lambda: (
        max(np.ptp(np.reshape(table_column("id"), (-1, 16)), axis=1)) < 20
    ),
    "No value twice in a batch": lambda: mixes(20, "person") == {(1,) * 20},
    "Keep the options in a file": mixture_holds,
}
CONFIGS = {
    "mixture": mixture_holds,
    "metric-learning": lambda: mixes(32, "person") == {(4,) * 8} and people_stay_apart(),
    "class-weights": lambda: column() == (["cat"] * 32 + ["dog"] * 16) * 20,
}


@pytest.mark.slow
@pytest.mark.parametrize("title", sorted(RECIPES.keys() - {NIGHTLY, TRACING, LANGUAGE, CHANGE}))
def test_recipe(follow, title):
    follow(RECIPES[title])
    assert PROMISES[title]()


@pytest.mark.slow
def test_a_nightly_rebuild_moves_no_example_and_disturbs_no_reader(follow):
    Path("reviews").unlink()
    write_parquet(Path("reviews/b.parquet"), REVIEWS[:100])
    follow(RECIPES[NIGHTLY])
    before, running = ids_by_split(Path("nightly/latest")), preshuffle.load("nightly/latest")
    write_parquet(Path("reviews/a.parquet"), REVIEWS[100:])
    follow(RECIPES[NIGHTLY].replace("03-01", "03-02"))
    after = ids_by_split(Path("nightly/latest"))
    assert before["train"] < after["train"] and before["test"] < after["test"]
    assert {batch.table["id"][0].as_py() for batch in running} == before["train"]


@pytest.mark.slow
def test_a_step_is_traced_to_its_lines(follow):
    numbers = re.findall(r"chats/all.jsonl, line (\d+)", follow(RECIPES[TRACING]))
    given = Path("chats/all.jsonl").read_bytes().splitlines()
    assert [given[int(n) - 1] for n in numbers] == read_lines(Path("out"))[7 * 8 : 8 * 8]


@pytest.mark.slow
def test_a_language_model_learns_and_a_stopped_run_has_the_same_losses(follow):
    building, training = RECIPES[LANGUAGE].splitlines()
    follow(building)
    torchrun = sys.executable, "-m", "torch.distributed.run", *training.split()[1:]

    def losses(*steps):
        return list(map(float, re.findall(r"loss (\S+)", run_in_loopback(*torchrun, *steps))))

    whole = losses()
    assert len(whole) == (8 + 4) / 2 and whole[-1] < whole[0] / 2
    Path("checkpoint.pt").unlink()
    assert losses("3") + losses() == whole


def lines_given(script):
    """The lines that the model got on both ranks. It looks up the tokens, then their positions."""
    for rank in (0, 1):
        inputs = np.array(json.loads(Path(f"{script}.{rank}.json").read_text()))
        tokens, positions = inputs[::2].ravel(), inputs[1::2].ravel()
        pieces = np.split(tokens, np.flatnonzero(positions == 0))
        yield from (tuple(piece.tolist()) for piece in pieces if len(piece) > 1)  # No padding.


@pytest.mark.slow
def test_a_run_whose_data_changes_repeats_and_skips_nothing(follow):
    """The stages are just long enough for the rest of the corpus, and for all of the sums."""
    commands, runs = RECIPES[CHANGE].splitlines(), []
    for building, training in zip(commands[::2], commands[1::2], strict=True):
        follow(building)
        words = training.split()
        torchrun = sys.executable, "-m", "torch.distributed.run", *words[1:3]
        printed = run_in_loopback(*torchrun, ROOT / "tests/loops/recipe.py", *words[3:])
        runs.append((printed.splitlines()[-1], Counter(lines_given(Path(words[3]).name))))
    (stop, before), (end, after) = runs
    assert stop.startswith("step 8 of pre") and end.startswith("step 16 of anneal")
    code = Counter({line: count for line, count in before.items() if len(line) % 2 == 0})
    assert code and (before - code).total() == 55
    assert before - code + after == Counter(map(tuple, SENTENCES + SUMS))


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("templates/configs/*")), ids=lambda p: p.stem)
def test_example_config(follow, path):
    follow(re.search(r"preshuffle build .*", path.read_text())[0])
    assert CONFIGS[path.stem]()
