import json
from collections import Counter

import pytest

from preshuffle import Options, UsageError
from tests.rows import write_parquet
from tests.sequences import docs_of
from tests.support import arrange, plan_for, run


@pytest.mark.parametrize("batching", ["mixed", "pure", "stratified"])
def test_each_stage_has_its_shares_and_nothing_repeats_early(batching):
    stages = ["10:0=9,1=1", "4:0=1,1=1", "3:0=0,1=1"]
    epochs = arrange([120, 60], batch_size=10, batching=batching, stage=stages)
    shares = [Counter(kind for batch in epoch for kind, _ in batch) for epoch in epochs]
    assert shares == [{0: 90, 1: 10}, {0: 20, 1: 20}, {1: 30}]
    used = [pair for epoch in epochs for batch in epoch for pair in batch]
    assert len(used) == len(set(used))
    assert not plan_for([120, 60], batch_size=10, batching=batching, stage=stages).warnings


def test_a_class_that_is_used_up_starts_again_with_a_warning():
    options = {"stage": ["6:0=1,1=1", "6:0=1,1=1"], "batch_size": 2}
    uses = Counter(
        pair for epoch in arrange([20, 8], **options) for batch in epoch for pair in batch
    )
    assert sorted(count for (kind, _), count in uses.items() if kind == 1) == [1] * 4 + [2] * 4
    assert "use up '1', in up to 1.5 passes" in plan_for([20, 8], **options).warnings[0]


def test_the_order_of_stages_is_pinned():
    assert arrange([4, 4], batch_size=2, stage=["2:0=3,1=1", "1:0=0,1=1"]) == [
        [[(0, 2), (0, 1)], [(0, 0), (1, 0)]],
        [[(1, 2), (1, 1)]],
    ]


def test_a_stage_may_be_text_a_mapping_or_a_pair():
    forms = "5:a=1", ["5:a=1"], [{"steps": "5", "weights": {"a": 1}}], [[5, {"a": 1}]]
    assert {repr(Options(stage=form).stage) for form in forms} == {
        "(Stage(steps=5, weights={'a': 1.0}),)"
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stage": "a=1"}, "STEPS:WEIGHTS"),
        ({"stage": "5:a=1", "weights": "a=1"}, "takes no --weights"),
        ({"stage": "5:a=1", "epochs": 2}, "--epochs is 2"),
        ({"pack": "a"}, "needs --pack-length"),
        ({"batch_tokens": 5}, "needs --length-by"),
        ({"too_long": "drop"}, "needs --pack or --batch-tokens"),
        ({"length_by": "a", "batch_tokens": 5, "batch_size": 2}, "both set the size"),
        ({"length_by": "a", "batch_tokens": 5, "too_long": "split"}, "cannot split"),
        ({"length_by": "a", "batch_tokens": 5, "stage": "5:a=1"}, "cannot work together"),
        ({"length_by": "a", "batching": "stratified"}, "mixed or pure"),
        ({"length_by": "a", "order": "even"}, "--batching pure"),
        ({"unique_by": "a", "no_shuffle": True}, "cannot work together"),
    ],
)
def test_options_that_cannot_work_together_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        Options(**options)


@pytest.mark.slow
def test_weights_given_twice_warn_and_stages_do_what_was_meant(tmp_path):
    path = write_parquet(tmp_path / "in.parquet", {"doc": range(40), "kind": ["a", "b"] * 20})
    flags = ["build", "--input", path, "--class-by", "kind", "--format", "parquet", "--json"]
    twice = run(
        *flags,
        "--output",
        tmp_path / "last",
        "--weights",
        "a=1,b=0",
        "--weights",
        "a=0,b=1",
        "--seed",
        "1",
        "--seed",
        "1",
    )
    assert twice.stderr.count("warning:") == 1 and "use --stage" in twice.stderr
    assert json.loads(twice.stdout)["written"] == 20
    assert {doc % 2 for (doc,) in docs_of(tmp_path / "last")[0]} == {1}
    staged = run(
        *flags, "--output", tmp_path / "out", "--stage", "5:a=1,b=0", "--stage", "5:a=0,b=1"
    )
    assert "warning" not in staged.stderr
    assert [{doc % 2 for (doc,) in epoch} for epoch in docs_of(tmp_path / "out")] == [{0}, {1}]
    assert run("verify", tmp_path / "out").returncode == 0
