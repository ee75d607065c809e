"""Each way out of a refusal of options gives a plan that has every example."""

import pytest

from preshuffle import UsageError
from preshuffle.options.memory import MIB, Budget
from tests.advice.cases import case
from tests.support import arrange, plan_for

SIZES = 8, 4
ALL = {(kind, ordinal) for kind, size in enumerate(SIZES) for ordinal in range(size)}
PK = {"batching": "pk", "classes_per_batch": 2, "batch_size": 4}
BUDGET = {"length_by": "a", "batch_tokens": 9}
STAGE = {"stage": "12:0=2,1=1"}


def refusal(options, message, *cures):
    return case({}, options, message, *(x if isinstance(x, tuple) else (x, ALL) for x in cures))


CASES = [
    refusal(
        {"batching": "pk", "batch_size": 4},
        "needs --classes-per-batch",
        {"classes_per_batch": 2},
        {"batching": "pure"},
    ),
    refusal(PK | {"batch_size": 3}, "multiple of 2, such as 4", {"batch_size": 4}),
    refusal(PK | {"order": "even"}, "takes no --order", {"order": None}),
    refusal(
        {"batching": "stratified", "order": "even"},
        "mixed or pure",
        {"batching": "mixed"},
        {"batching": "pure"},
    ),
    refusal(PK | {"no_shuffle": True}, "takes no --no-shuffle", {"no_shuffle": None}),
    refusal(PK | {"classes_per_batch": 4}, "only 2 classes", {"classes_per_batch": 2}),
    refusal(
        PK | {"weights": "0=3,1=1"},
        "Even out the weights",
        {"weights": "uniform"},
        {"classes_per_batch": 1},
    ),
    refusal(
        {"classes_per_batch": 2, "batch_size": 4},
        "no meaning under --batching",
        {"batching": "pk"},
        {"classes_per_batch": None},
    ),
    refusal(STAGE | {"steps": 5}, "takes no --steps", {"steps": None}),
    refusal(STAGE | {"epochs": 2}, "Leave out --epochs", {"epochs": None}),
    refusal({"pack": "a"}, "needs --pack-length", {"pack_length": 5}, {"pack": None}),
    refusal({"pack": "a,a", "pack_length": 5}, "a feature twice", {"pack": "a"}),
    refusal(
        {"length_by": "a", "unique_by": "b"},
        "cannot work together",
        {"length_by": None},
        {"unique_by": None},
    ),
    refusal(
        {"length_by": "a", "batching": "stratified"},
        "chooses a batch's",
        {"batching": "mixed"},
        {"batching": "pure"},
    ),
    refusal(
        {"length_by": "a", "order": "even"},
        "cannot follow this --order",
        {"batching": "pure"},
        {"order": None},
    ),
    refusal(
        BUDGET | {"batch_size": 2},
        "both set the size",
        {"batch_size": None},
        {"batch_tokens": None},
    ),
    refusal(BUDGET | {"too_long": "split"}, "cannot split one", {"too_long": "drop"}),
    refusal(
        {"weights": "uniform", "temperature": 2},
        "both set the shares",
        {"weights": None},
        {"temperature": None},
    ),
    refusal(
        {"stop": "all-exhausted"},
        "without weights",
        {"weights": "uniform"},
        {"temperature": 2},
        {"stop": None},
    ),
    refusal({"steps": "12,12", "epochs": 3}, "one for each", {"steps": 12}, {"steps": "12,12,12"}),
    refusal({"weights": "0=1"}, "leaves out '1'", {"weights": "0=1,1=1"}),
    refusal(
        {"weights": "0=1,1=9", "stop": "first-exhausted", "batch_size": 8},
        "runs out before",
        {"stop": "all-exhausted"},
        ({"weights": "0=1,1=0"}, {x for x in ALL if x[0] == 0}),
    ),
    refusal({"split_by": "a"}, "needs --split", {"split": "train=1"}),
    refusal(
        {"split": "train=1", "split_by": "@content,a"},
        "stands for all",
        {"split_by": "@content"},
        {"split_by": "a"},
    ),
    refusal(
        {"split": "train=1", "class_by": "@content"},
        "use --split-by @content",
        {"class_by": None, "split_by": "@content"},
    ),
    refusal({"split": "fit=1", "epochs": 2}, "Name one of the splits train", {"split": "train=1"}),
    refusal({"remainder": "trian=keep"}, "Did you mean 'train'", {"remainder": "train=keep"}),
    refusal(
        {"batch_size": 13, "remainder": "drop"},
        "No examples are left",
        {"batch_size": 12},
        {"remainder": "fill"},
        {"remainder": "keep"},
    ),
    refusal(
        {"batch_size": 8, "batching": "pure"},
        "examples repeat within a batch",
        {"remainder": "keep"},
        ({"remainder": "drop"}, {x for x in ALL if x[0] == 0}),
    ),
    refusal(
        {"batch_size": 3, "batching": "pure", "remainder": "keep"},
        "short batches lie",
        {"remainder": "fill"},
    ),
    refusal(
        {"format": "tfds", "compression": "gzip"},
        "cannot load shards",
        {"compression": None},
        {"format": "tfrecord"},
    ),
    refusal({"name": "pets"}, "no meaning under --format", {"format": "tfds"}, {"name": None}),
]


def attempt(input, **options):
    examples = {pair for epoch in arrange(SIZES, **options) for batch in epoch for pair in batch}
    return "\n".join(plan_for(SIZES, **options).warnings), examples


@pytest.mark.parametrize("case", CASES)
def test_the_advice_gives_the_right_examples(case):
    case.follow(attempt)


def test_an_epoch_that_weights_make_endless_gets_its_length_from_steps():
    sizes, weights = [10**6, 10**6], "0=1e9,1=1"
    with pytest.raises(UsageError, match="set the length with --steps"):
        plan_for(sizes, weights=weights)
    assert plan_for(sizes, weights=weights, steps=8).epochs[0].written.tolist() == [8, 0]


def test_a_batch_beyond_the_memory_limit_is_refused_with_one_that_holds_it():
    with pytest.raises(UsageError, match="--memory-limit 1721MiB"):
        plan_for([100], Budget.within(512 * MIB, 2), batch_size=16_000_000)
    plan = plan_for([100], Budget.within(1721 * MIB, 2), batch_size=16_000_000)
    assert plan.epochs[0].written.tolist() == [16_000_000]


def test_positions_that_would_not_fit_do_so_in_the_default_order():
    sizes, options = [1] * 300_000, {"batching": "pure", "remainder": "keep", "batch_size": 1 << 24}
    with pytest.raises(UsageError, match="Use the default --order"):
        plan_for(sizes, Budget(), order="even", **options)
    assert plan_for(sizes, Budget(), **options).epochs[0].written.tolist() == sizes
