"""The order of a continuation, on plans alone: unseen examples first, and then whole laps."""

import dataclasses
import itertools
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from preshuffle import DataError, UsageError
from preshuffle.order.batching import pk
from preshuffle.planning.repeats import first_repeats
from preshuffle.verify.order_checks import CheckFailed, OrderChecks
from tests.support import TINY, arrange, plan_for


def draw_case(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([0, rng.randint(1, 9), *rng.sample(range(1, 70), 3)]) for _ in range(6)]
    sizes = [rng.randint(1, 70), *sizes[: rng.randint(0, 5)]]
    unseen = [rng.choice([0, n, min(n, 2), rng.randint(0, n), rng.randint(0, n)]) for n in sizes]
    present = [c for c, n in enumerate(sizes) if n]
    options = {
        "batching": rng.choice(["mixed", "pure", "stratified", "pk"]),
        "batch_size": rng.randint(1, 9),
        "remainder": rng.choice(["fill", "drop", "keep"]),
        "epochs": rng.randint(1, 3),
        "seed": seed,
    }
    p = 1
    if options["batching"] == "pk":
        options["classes_per_batch"] = p = rng.randint(1, len(present))
        options["batch_size"] = p * rng.randint(1, 4)
    else:
        options["no_shuffle"] = rng.random() < 0.2
    if options["batching"] in ("mixed", "pure"):
        pattern = [*rng.sample(range(len(sizes)), len(sizes)), 0]
        options["order"] = rng.choice(["random", "random", "even", "round-robin", pattern])

    def weights():
        drawn = [rng.randint(0, 4) * (n > 0) for n in sizes]
        if not 0 < max(drawn) * p <= sum(drawn):
            return "uniform"
        return ",".join(f"{c}={weight}" for c, weight in enumerate(drawn))

    stop = rng.choice(["all-exhausted", "first-exhausted"])
    options |= rng.choice(
        [
            {},
            {},
            {"steps": rng.randint(1, 40)},
            {"weights": weights(), "steps": rng.randint(1, 40)},
            {"weights": weights(), "stop": stop},
            {"temperature": 2, "stop": stop} if p == 1 else {},
            {"stage": [f"{rng.randint(1, 25)}:{weights()}" for _ in range(options["epochs"])]},
        ]
    )
    return sizes, unseen, options


def check_order(epoch, names, batches, **columns):
    counts = {"found": epoch.found, "written": epoch.written, "unseen": epoch.unseen} | columns
    checks = OrderChecks(epoch.options, epoch.number, len(batches), names, pa.table(counts))
    classes = [c for batch in batches for c, _ in batch]
    checks.check(np.array([len(batch) for batch in batches]), np.array(classes))
    checks.finish()


def check_class(steps, size, unseen, has_fill):
    """Takes the class's ordinals in each step, and gives the step of its first repeat."""
    waiting, first = set(range(unseen)), -1
    uses = [int(ordinal >= unseen) for ordinal in range(size)]
    laps = Counter()  # Of each example, once the unseen ones are done.
    for step, ordinals in enumerate(steps):
        for ordinal in ordinals:
            uses[ordinal] += 1
            laps[ordinal] += uses[ordinal] > 1
        waiting -= set(ordinals)
        if first < 0 and any(laps.values()):
            first = step
        assert first < 0 or not waiting
        if ordinals and not has_fill:
            assert max(laps.values()) - min(laps[ordinal] for ordinal in range(size)) <= 1
    return first


def check_case(seed):
    sizes, unseen, options = draw_case(seed)
    try:
        plan = plan_for(sizes, unseen=unseen, **options)
    except DataError:
        with pytest.raises(DataError):
            plan_for(sizes, **options)
        return
    epochs = arrange(sizes, 37, unseen=unseen, **options)
    waiting = {(c, ordinal) for c, count in enumerate(unseen) for ordinal in range(count)}
    for epoch, batches in zip(plan.epochs, epochs, strict=True):
        held = set(itertools.chain(*batches))
        distinct = np.bincount([c for c, _ in held], minlength=len(sizes))
        assert np.array_equal(epoch.repeated, epoch.written - distinct)
        assert np.array_equal(epoch.dropped, sizes - distinct)
        assert Counter(c for c, _ in waiting) == Counter(dict(enumerate(epoch.unseen)))
        check_order(epoch, plan.counted.names, batches)
        if epoch.number == 0 and epoch.options.natural and waiting:
            if options["remainder"] == "drop":
                whole = plan_for(sizes, **options).epochs[0].batching.steps
                assert held <= waiting or len(batches) == whole
            elif np.count_nonzero(unseen) >= options.get("classes_per_batch", 1):
                assert held == waiting
            else:
                assert held >= waiting
                assert len({c for c, _ in held}) <= options["classes_per_batch"]
        waiting -= held
    filled = sum(epoch.written > epoch.rings.drawn for epoch in plan.epochs)
    steps, expected = list(itertools.chain(*epochs)), []
    for c, size in enumerate(sizes):
        own = [[ordinal for owner, ordinal in batch if owner == c] for batch in steps]
        expected.append(check_class(own, size, unseen[c], filled[c]))
    assert first_repeats(plan.epochs).tolist() == expected


@pytest.mark.parametrize("seeds", [range(50), pytest.param(range(50, 400), marks=pytest.mark.slow)])
def test_unseen_examples_come_first_and_then_whole_laps(seeds):
    for seed in seeds:
        check_case(seed)


@pytest.mark.parametrize("cells", [8, 64])
def test_pk_keeps_the_promise_however_few_its_windows_are(monkeypatch, cells):
    monkeypatch.setattr(pk, "_TABLE_CELLS", cells)
    monkeypatch.setattr(pk, "_SORTED_AT_ONCE", 20)
    for seed in range(60):
        if draw_case(seed)[2]["batching"] == "pk":
            check_case(seed)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "should have none"),
        ({"remainder": "keep", "unseen": [40, 50]}, "lacks examples"),
        ({"remainder": "drop", "unseen": [20, 8]}, "has repeats"),
        ({"batching": "stratified", "unseen": [8, 40]}, "each class's share"),
        ({"weights": "uniform", "unseen": [60, 8]}, "lacks examples"),
        ({"weights": "uniform", "stop": "first-exhausted", "unseen": [40, 4]}, "has repeats"),
    ],
    ids=str,
)
def test_verify_refuses_the_shares_of_other_unseen_counts(options, problem):
    options = {"batch_size": 4, **options}
    claimed = options.pop("unseen", [40, 0])
    plan = plan_for([60, 60], unseen=[40, 8], **options)
    (batches,) = arrange([60, 60], unseen=[40, 8], **options)
    with pytest.raises(CheckFailed, match=problem):
        check_order(plan.epochs[0], plan.counted.names, batches, unseen=claimed)


def test_a_warning_says_when_weights_make_a_class_repeat():
    options = {"unseen": [90, 10, 0], "batch_size": 4, "order": "round-robin"}
    plan = plan_for([100, 100, 100], stage=["3:0=1,1=1,2=0", "9:uniform"], **options)
    assert plan.warnings == [
        "In 'train', the unseen examples run out, so classes repeat: "
        "'1' from step 6, '2' from step 3."
    ]
    assert plan_for([100, 100, 100], stage=["5:0=1,1=1,2=0"], **options).warnings == []
    assert plan_for([100, 100, 100], weights="0=1,1=0,2=0", **options).warnings == []
    assert plan_for([100, 100, 100], epochs=2, **options).warnings == []


def test_warnings_about_small_classes_speak_of_the_unseen_examples():
    options = {"unseen": [40, 3, 0], "batch_size": 4, "batching": "pure", "epochs": 2}
    (filled,) = plan_for([100, 100, 100], **options).warnings
    assert "repeat within a batch in classes of fewer than 4 unseen: '1'." in filled
    (dropped,) = plan_for([100, 100, 100], remainder="drop", **options).warnings
    assert dropped.endswith("drop leaves out the first epoch's unseen examples of '1'.")


def test_too_many_classes_for_a_riffle_can_be_spaced_evenly():
    sizes, budget = [2] * (1 << 14), dataclasses.replace(TINY, range_bytes=1 << 44)
    options = {"unseen": [1] * len(sizes), "batching": "pure", "batch_size": 1 << 20, "shards": 1}
    with pytest.raises(UsageError, match=r"too many classes(.|\n)*Use --order even"):
        plan_for(sizes, budget, **options)
    assert plan_for(sizes, budget, order="even", **options).epochs[0].batching.steps == len(sizes)
