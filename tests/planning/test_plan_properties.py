"""Seeded properties of the order, over class sizes, batch sizes, weights and modes together."""

import itertools
import math
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from preshuffle import DataError
from tests.support import arrange

REMAINDERS = st.sampled_from(["fill", "drop", "keep"])


@st.composite
def cases(draw, batchings=("mixed", "pure", "stratified", "pk"), weighted=False):
    sizes = draw(st.lists(st.integers(1, 12) | st.integers(1, 90), min_size=1, max_size=7))
    batching = draw(st.sampled_from(batchings))
    options = {
        "batching": batching,
        "batch_size": draw(st.integers(1, 9)),
        "remainder": draw(REMAINDERS),
        "seed": draw(st.integers(0, 1000)),
        "epochs": draw(st.integers(1, 3)),
    }
    if batching == "pk":
        options["classes_per_batch"] = p = draw(st.integers(1, len(sizes)))
        options["batch_size"] = p * draw(st.integers(1, 4))
    else:
        options["no_shuffle"] = draw(st.booleans())
    if batching in ("mixed", "pure"):
        extra = draw(st.lists(st.integers(0, len(sizes) - 1), max_size=4))
        pattern = draw(st.permutations([*range(len(sizes)), *extra]))
        options["order"] = draw(st.sampled_from(["random", "even", "round-robin", pattern]))
    if weighted:
        weights = draw(st.lists(st.integers(0, 6), min_size=len(sizes), max_size=len(sizes)))
        assume(0 < max(weights) * options.get("classes_per_batch", 1) <= sum(weights))
        options["weights"] = dict(enumerate(weights))
        options["stop"] = draw(st.sampled_from(["all-exhausted", "first-exhausted"]))
        options["steps"] = draw(st.none() | st.integers(1, 30))
    return sizes, options


def epochs_of(sizes, options):
    try:
        return arrange(sizes, limit=37, **options)
    except DataError:
        assert options["remainder"] == "drop" or options.get("stop") == "first-exhausted"
        assume(False)


def flat(batches):
    return list(itertools.chain(*batches))


def unit_of(options):
    size = options["batch_size"]
    units = {"pure": size, "pk": size // options.get("classes_per_batch", 1)}
    return units.get(options["batching"], 1)


def within_one(count, exact):
    return math.floor(exact) <= count <= math.ceil(exact)


@pytest.mark.slow
@settings(max_examples=400)
@given(cases())
def test_every_example_is_accounted_for(case):
    sizes, options = case
    size, unit, remainder = options["batch_size"], unit_of(options), options["remainder"]
    for batches in epochs_of(sizes, options):
        seen = Counter(flat(batches))
        assert remainder == "drop" or len(seen) == sum(sizes)
        assert remainder == "fill" or set(seen.values()) == {1}
        assert remainder == "keep" or {len(batch) for batch in batches} == {size}
        if options["batching"] in ("mixed", "stratified"):
            assert within_one(len(batches), sum(sizes) / size)
            assert all(len(batch) == size for batch in batches[:-1])
        if options["batching"] == "pure":
            turns = Counter(batch[0][0] for batch in batches)
            assert all(within_one(turns[c], n / size) for c, n in enumerate(sizes))
        for batch in batches:
            twice = {c for (c, _), count in Counter(batch).items() if count > 1}
            assert sum(sizes) < size or all(sizes[c] < unit for c in twice)


@pytest.mark.slow
@settings(max_examples=400)
@given(cases() | cases(weighted=True))
def test_batches_have_the_promised_classes(case):
    sizes, options = case
    size, unit = options["batch_size"], unit_of(options)
    weights = list(options.get("weights", {}).values()) or sizes
    for batch in flat(epochs_of(sizes, options)):
        counts = Counter(c for c, _ in batch)
        if options["batching"] in ("pure", "pk"):
            assert len(counts) <= size // unit
            assert max(counts.values()) <= unit
            assert options["remainder"] == "keep" or len(batch) == size
        if options["batching"] == "stratified" and len(batch) == size:
            shares = [Fraction(size * weight, sum(weights)) for weight in weights]
            assert all(within_one(counts[c], share) for c, share in enumerate(shares))


@pytest.mark.slow
@settings(max_examples=400)
@given(cases(weighted=True))
def test_weights_are_exact_and_examples_take_turns(case):
    sizes, options = case
    unit, weights = unit_of(options), options["weights"]
    so_far = Counter()
    for batches in epochs_of(sizes, options):
        seen = Counter(flat(batches))
        units = Counter(c for batch in batches for c, _ in batch)
        units = {c: math.ceil(units[c] / unit) for c in weights}
        so_far += seen
        assert options["steps"] in (None, len(batches))
        for c, size in enumerate(sizes):
            exact = Fraction(sum(units.values()) * weights[c], sum(weights.values()))
            assert within_one(units[c], exact)
            counts = [seen[c, ordinal] for ordinal in range(size)]
            assert max(counts) - min(counts) <= 1
            ever = [so_far[c, ordinal] for ordinal in range(size)]
            assert min(ever) > 0 or max(ever) <= 1
            if options["steps"] is None and options["stop"] == "first-exhausted":
                assert max(counts) <= 1
            elif options["steps"] is None and options["remainder"] != "drop" and weights[c]:
                assert min(counts) >= 1


@settings(max_examples=200)
@given(cases(["mixed", "pure", "stratified"]) | cases(["mixed", "pure", "stratified"], True))
def test_no_shuffle_keeps_each_class_in_input_order(case):
    sizes, options = case
    first = flat(epochs_of(sizes, options | {"no_shuffle": True})[0])
    for c, size in enumerate(sizes):
        ordinals = [ordinal for owner, ordinal in first if owner == c]
        assert ordinals == [place % size for place in range(len(ordinals))]


@settings(max_examples=200)
@given(cases(["mixed", "pure"]))
def test_orders_follow_their_rule(case):
    sizes, options = case
    for batches in epochs_of(sizes, options | {"remainder": "keep"}):
        pure = options["batching"] == "pure"
        turns = [batch[0][0] for batch in batches] if pure else [c for c, _ in flat(batches)]
        left, order = Counter(turns), options["order"]
        if order == "even":
            for c, count in left.items():
                at = [turn for turn, owner in enumerate(turns) if owner == c]
                gaps = [b - a for a, b in itertools.pairwise(at)]
                assert all(abs(gap - len(turns) / count) < len(sizes) for gap in gaps)
        elif order != "random":
            cycle, expected = range(len(sizes)) if order == "round-robin" else order, []
            for c in itertools.islice(itertools.cycle(cycle), len(cycle) * max(sizes)):
                if left[c]:
                    left[c] -= 1
                    expected.append(c)
            assert turns == expected
