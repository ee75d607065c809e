"""Later epochs are planned again when they are needed, and so take next to no memory."""

import pickle

import pytest

from preshuffle.options.memory import Budget
from tests.support import TINY, arrange, plan_for


@pytest.mark.parametrize(
    "options",
    [
        {"batching": "stratified", "temperature": 2},
        {"batching": "pure", "order": "round-robin", "weights": "uniform"},
        {"batching": "pk", "classes_per_batch": 2},
        {"order": ["1", "0", "2", "1"]},
    ],
    ids=str,
)
def test_an_epoch_that_is_planned_again_has_the_same_order(options):
    options |= {"epochs": 7, "batch_size": 4}
    assert arrange([9, 22, 5], budget=TINY, **options) == arrange(
        [9, 22, 5], budget=Budget(), **options
    )


def test_a_further_epoch_adds_less_than_a_byte_for_each_class_to_the_plan():
    def size(epochs):
        plan = plan_for([2, 3] * 2500, batching="stratified", batch_size=64, epochs=epochs)
        return len(pickle.dumps(plan))

    assert size(60) - size(10) < 50 * 5000
