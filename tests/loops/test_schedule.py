"""`Schedule` agrees with a Trainer that is followed update by update."""

from hypothesis import given
from hypothesis import strategies as st

from preshuffle.trainer.schedule import Schedule


@given(st.lists(st.integers(3, 20), min_size=1, max_size=3), st.integers(1, 3), st.integers(1, 4))
def test_every_update_has_its_place(steps, ranks, accumulation):
    schedule, update = Schedule(tuple(steps), ranks, accumulation), 0
    for epoch in range(7):
        assert schedule.updates_in(epoch) == update
        rounds = steps[epoch % len(steps)] // ranks
        for taken in range(0, rounds, accumulation):
            assert schedule.place_after(update) == (epoch, taken)
            assert schedule.place_at(epoch + taken / rounds) == (epoch, taken)
            update += 1


def test_a_fraction_is_of_the_epoch_that_it_falls_in():
    assert Schedule((4, 10), 1, 1).updates_in(1.25) == 4 + 3
