"""The step that a saved state is from, and whether a continuation takes the run over there."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from preshuffle.errors import UsageError
from preshuffle.reader.batch_reader import BatchReader

State = Mapping[str, Any]  # What one process of `as_torch` saves, or a planned Trainer.


def states_in(saved: object) -> list[State]:
    """Ours, wherever a loader or a checkpoint keeps them."""
    return [part for part in _mappings_in(saved) if part.keys() >= {"id", "split", "epoch"}]


def at_steps(
    saved: object, dataset: str, split: str, epoch_steps: Sequence[int]
) -> tuple[int, int]:
    """The --at-step after the last step that was taken, and that of the step that was to come.

    They differ by steps that the run passed over anyway, such as the leftover of an epoch.
    """
    states = [x for x in states_in(saved) if (x["id"], x["split"]) == (dataset, split)]
    if not states or len({x.get("worker") for x in states}) < states[0].get("num_workers", 0):
        raise UsageError(
            f"This is no whole state of split {split!r} of dataset {dataset}.\nGive all that a "
            "StatefulDataLoader, as_torch without workers or a planned Trainer saved of it."
        )
    if any(part.get("_steps_since_snapshot") for part in _mappings_in(saved)):
        raise UsageError(
            "The loader's state was saved between two snapshots, so it does not tell its step.\n"
            "Take one from a multiple of snapshot_every_n_steps. Or count the steps yourself, "
            "and read the continuation without the state."
        )
    done, coming = (
        sum(epoch_steps[:epoch]) + min(step, sum(epoch_steps[epoch : epoch + 1]))
        for epoch, step in max(map(_places, states))  # Of the worker that was asked last.
    )
    return done, coming


def takes_over(reader: BatchReader, state: State, saved: object, otherwise: str) -> bool:
    """Whether the state is of the dataset that the reader's continues, rather than of its own.

    Refuses one of any other dataset or step. `saved` holds it, and those of the other workers.
    """
    if state["id"] == reader.source["id"]:
        return False
    steps_between = 0
    for earlier in reversed(reader.earlier):
        if earlier.id == state["id"]:
            steps = at_steps(saved, earlier.id, "train", earlier.epoch_steps)
            if earlier.steps in steps and not steps_between:
                return True
            detour = f" and {steps_between} more of others" if steps_between else ""
            raise UsageError(
                f"The state is from step {steps[0]} of dataset {earlier.id}, and this one begins "
                f"after {earlier.steps} steps of that{detour}.\nContinue that dataset with "
                f"--at-step {steps[0]}, or load the state from where this one begins. {otherwise}"
            )
        steps_between += earlier.steps
    raise UsageError(
        f"The state is of another dataset: its id is {state['id']}, and this one's is "
        f"{reader.source['id']}.\nLoad the dataset that it was saved with, or one that continues "
        f"that at the step that its step_of(state) gives. {otherwise}"
    )


def check_beginning(reader: BatchReader) -> None:
    """A loop that goes on with the old dataset's epoch or start would pass over unseen steps."""
    if (request := reader.request).epoch or request.start:
        raise UsageError(
            "The state is of the dataset before this one, so reading begins at step 0, and not at "
            f"epoch={request.epoch}, start={request.start}.\nCount this dataset's epochs and "
            "steps from 0."
        )


def _places(state: State) -> tuple[tuple[int, int], tuple[int, int]]:
    """As `at_steps`, but each as an epoch and a step in it."""
    epoch, step = state.get("coming") or (state["epoch"], state.get("step", 0))
    reached = state.get("reached")
    done = (reached[0], reached[1] + 1) if reached else (epoch, step)
    return done, max(done, (epoch, step))


def _mappings_in(saved: object) -> Iterator[State]:
    if isinstance(saved, Mapping):
        yield saved
        saved = list(saved.values())
    if isinstance(saved, list | tuple):
        for part in saved:
            yield from _mappings_in(part)
