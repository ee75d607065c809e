"""--length-by and --unique-by in a continuation: no example passes an unseen one of its class."""

import itertools
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from preshuffle import DataError
from preshuffle.planning import positions, reseating
from preshuffle.planning.outcomes import starts_with_units
from preshuffle.records.block import Block
from preshuffle.records.labels import constant
from tests.planning.test_unseen_first import check_class, draw_case
from tests.sequences import docs_of, log_normal, write_tokens
from tests.support import TINY, arrange, build, plan_for


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(reseating, "LENGTH_WINDOW", 16)
    monkeypatch.setattr(reseating, "UNIQUE_WINDOW", 64)


def reseated(sizes, numbers, **options):
    """Like `arrange`, through the windows. `numbers` are the examples' lengths or values."""
    classes = np.arange(len(sizes)).repeat(sizes)
    ordinals = np.concatenate([np.arange(size) for size in sizes])
    hashes, texts = (numbers + 1).astype(np.uint64), [b"%d" % number for number in numbers]
    items = pa.StructArray.from_arrays([hashes, texts], ["hash", "excerpt"])
    columns = {"split": constant("train", len(classes)), "class_index": classes}
    columns |= {"ordinal": ordinals, "tokens": numbers}
    columns["values"] = pa.LargeListArray.from_arrays(np.arange(len(classes) + 1), items)
    block, plan = Block(0, pa.record_batch(columns)), plan_for(sizes, **options)

    def place(seats):
        shuffled = positions.shuffle(positions.NumberedBlock(block, plan, seats), 1 << 20)
        return [x for each in shuffled for x in positions.order(positions.pack(each), 1 << 20)]

    placed, outcomes = place(None), []
    for _ in range(1 + starts_with_units(plan.epochs[0].options)):
        sent, seats = [x for each in placed for x in reseating.to_windows(each, TINY)], []
        for epoch in plan.epochs:
            parcels = [each.rows for each in sent if each.space == epoch.index]
            *solved, back = reseating.solve(epoch.index << 32, parcels, plan)
            outcomes, seats = [*outcomes, *solved], [*seats, back.rows]
        plan = plan_for(sizes, outcomes=outcomes, **options)
        placed = place(seats)
    epochs = []
    for epoch in plan.epochs:
        own = [each for each in placed if each.epoch.index == epoch.index]
        at, rows = (
            np.concatenate([getattr(x, name) for x in own]) for name in ("positions", "rows")
        )
        assert len(set(at)) == len(at) == epoch.written.sum()
        assert sum(each.repeats.sum() for each in own) == epoch.repeated.sum()
        rows = rows[np.argsort(at)]
        batches = np.split(rows, np.cumsum(epoch.batching.batch_sizes(np.sort(at)))[:-1])
        assert len(batches) == epoch.batching.steps
        if options.get("unique_by"):
            assert all(len(set(numbers[batch])) == len(batch) for batch in batches)
        epochs.append([list(zip(classes[x], ordinals[x], strict=True)) for x in batches])
    return epochs


def check_unseen_first(epochs, sizes, unseen):
    steps = list(itertools.chain(*epochs))
    for c, size in enumerate(sizes):
        own = [[ordinal for owner, ordinal in batch if owner == c] for batch in steps]
        check_class(own, size, unseen[c], has_fill=True)


def check_lengths(seed):
    sizes, unseen, options = draw_case(seed)
    options |= {"no_shuffle": False, "classes_per_batch": None, "unseen": unseen}
    if options["batching"] != "pure":
        options |= {"batching": "mixed", "order": "random"}
    by_tokens = seed % 2 and not options.keys() & {"steps", "stage"}
    options |= {"batch_size": 1} if by_tokens else {}
    lengths = np.random.default_rng(seed).integers(1, 30, sum(sizes))
    try:
        plain = arrange(sizes, **options)
    except DataError:
        return
    options["batch_tokens"] = 60 if by_tokens else None
    epochs = reseated(sizes, lengths, length_by="ids", **options)
    check_unseen_first(epochs, sizes, unseen)
    for ours, theirs in zip(epochs, plain, strict=True):
        assert Counter(itertools.chain(*ours)) == Counter(itertools.chain(*theirs))


def check_values(seed):
    """Gives whether the continuation could be built."""
    sizes, unseen, options = draw_case(seed)
    rng = random.Random(seed)
    unseen = [
        rng.choice([count, 3 * count, count + 30]) if n else 0
        for n, count in zip(sizes, unseen, strict=True)
    ]
    sizes = [3 * size + 30 if size else 0 for size in sizes]
    options |= {"no_shuffle": False, "unique_by": "v", "remainder": rng.choice(["fill", "keep"])}
    values = np.random.default_rng(seed).permutation(sum(sizes)) // 2
    try:
        epochs = reseated(sizes, values, unseen=unseen, **options)
    except DataError:
        return False
    check_unseen_first(epochs, sizes, unseen)
    return True


SEEDS = [range(16), pytest.param(range(16, 160), marks=pytest.mark.slow)]


@pytest.mark.parametrize("seeds", SEEDS)
def test_sorting_by_length_keeps_the_unseen_examples_first(seeds):
    for seed in seeds:
        check_lengths(seed)


@pytest.mark.parametrize("seeds", SEEDS)
def test_keeping_values_apart_keeps_the_unseen_examples_first(seeds):
    assert sum(map(check_values, seeds)) > 0.9 * len(seeds)


@pytest.mark.parametrize("batching", ["mixed", "pure", "stratified"])
@pytest.mark.parametrize("options", [{}, {"steps": 3}], ids=str)
@pytest.mark.parametrize("unseen", [1, 9, 14])
def test_the_few_seats_after_the_unseen_examples_find_other_values(batching, options, unseen):
    values = np.append(np.arange(14), 14 + np.arange(86) // 3)
    options = {"batching": batching, "batch_size": 8, "unique_by": "v", **options}
    for seed in range(4):
        epochs = reseated([100], values, unseen=[unseen], seed=seed, **options)
        check_unseen_first(epochs, [100], [unseen])


def test_unseen_examples_that_cannot_come_first_are_refused_or_dropped():
    values = np.append(np.zeros(12, int), np.arange(1, 89))
    options = {"unseen": [12], "batch_size": 4, "steps": 10, "unique_by": "v"}
    with pytest.raises(DataError, match=r"no batch of 4 for at least 9 (.|\n)* --remainder drop"):
        reseated([100], values, **options)
    (batches,) = reseated([100], values, remainder="drop", **options)
    assert [sum(ordinal < 12 for _, ordinal in batch) for batch in batches] == [1] * 3 + [0] * 7


def test_a_class_that_turns_costs_little_padding(monkeypatch):
    monkeypatch.setattr(reseating, "LENGTH_WINDOW", 1 << 16)
    lengths = np.random.default_rng(0).integers(1, 1000, 8000)
    options = {"unseen": [1001, 3000], "batch_size": 16, "steps": 400, "length_by": "ids"}
    (batches,) = reseated([4000, 4000], lengths, **options)
    table = np.array([[lengths[4000 * c + ordinal] for c, ordinal in batch] for batch in batches])
    assert table.mean() > 0.96 * table.max(axis=1).mean()


WEIGHTS = {"weights": "a=1,b=2,c=1"}
BUILDS = [
    ({"unique_by": "v", "batching": "pk", "classes_per_batch": 2}, WEIGHTS),
    ({"unique_by": "v", "batching": "pure"}, {}),
    ({"unique_by": "v"}, WEIGHTS),
    ({"length_by": "ids"}, WEIGHTS),
    ({"length_by": "ids", "batching": "pure"}, {}),
    ({"length_by": "ids", "batch_tokens": 200, "batch_size": 1, "batching": "pure"}, WEIGHTS),
]


@pytest.mark.slow
@pytest.mark.parametrize(("options", "mixture"), BUILDS, ids=str)
def test_a_build_goes_on_with_the_unseen_examples(tmp_path, options, mixture):
    kinds = np.array(["a", "b", "c"]).repeat([250, 150, 200])
    lengths, values = log_normal(600, 8).clip(max=99), np.arange(600) // 2
    path = write_tokens(tmp_path / "in.parquet", lengths, kind=kinds, v=values)
    old, new = tmp_path / "old", tmp_path / "new"
    options = {"format": "parquet", "class_by": "kind", "batch_size": 6, **options}
    build(path, old, **options)
    at = len(docs_of(old)[0]) * 3 // 5
    build(path, new, continue_from=str(old), at_step=at, epochs=2, **options | mixture)
    seen, epochs = set(itertools.chain(*docs_of(old)[0][:at])), docs_of(new)
    if not mixture:
        assert set(itertools.chain(*epochs[0])) == set(range(600)) - seen
    for kind in "abc":
        docs = sorted(np.flatnonzero(kinds == kind).tolist(), key=seen.__contains__)
        steps = [[docs.index(x) for x in batch if x in docs] for batch in itertools.chain(*epochs)]
        assert check_class(steps, len(docs), len(set(docs) - seen), has_fill=True) >= 0
