"""`Position`: how far one process has come in a pass, and the state that saves it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from preshuffle.errors import UsageError
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.handover import check_beginning, states_in, takes_over

_SETTINGS = ("world_size", "split_batches", "reshuffle")
_OTHERWISE = "To go on in another way, leave the state out and pass epoch and start."


@dataclass
class Position:
    """It does not depend on the rank, so all ranks can load the state that one has saved."""

    reader: BatchReader
    worker: int
    workers: int  # As the DataLoader's `num_workers`, which is 0 for the main process.
    taken: int = 0  # The batches that this process has yielded.
    first_worker: int = 0  # The one that the loader asked first in this pass.
    is_taking_over: bool = False  # Whether a state of the dataset before this one led here.

    @property
    def share(self) -> tuple[int, int]:
        """This process reads every n-th batch from the i-th on: (i, n)."""
        return (self.worker - self.first_worker) % (self.workers or 1), self.workers or 1

    def state(self) -> dict[str, Any]:
        request = self.reader.request
        return {
            **self.reader.source,
            **{name: getattr(request, name) for name in _SETTINGS},
            "num_workers": self.workers,
            "worker": self.worker,
            "epoch": request.epoch,
            "length": len(request),
            "first_worker": self.first_worker,
            "taken": self.taken,
            "reached": self._reached(),
            "coming": self._coming(),
        }

    def _reached(self) -> list[int]:
        """The epoch and the step that the last rank took at the same time as our last batch."""
        if self.taken:
            request = replace(self.reader.request, rank=self.reader.request.world_size - 1)
            for steps in request.steps_by_epoch(*self.share, self.taken - 1):
                return [steps.epoch, *steps.numbers(steps.turns[:1]).tolist()]
        return []

    def _coming(self) -> list[int]:
        """The epoch and the step that the first rank takes next, after our last batch."""
        request, (worker, workers) = replace(self.reader.request, rank=0), self.share
        rounds = worker + (self.taken - 1) * workers + 1 if self.taken else 0
        for steps in request.steps_by_epoch(taken=rounds):
            return [steps.epoch, *steps.numbers(steps.turns[:1]).tolist()]
        return [request.epoch_numbers.stop, 0]

    def restored(
        self, state: Mapping[str, Any], given: BatchReader, of_loader: object = None
    ) -> "Position":
        """This process at the saved position, in the read that was `given` to `as_torch`.

        If this position is in a later epoch, that epoch starts: a state that was saved after the
        last batch of one epoch must not leave the next one empty. `of_loader` is the whole state of
        the loader that gave this one to its worker.
        """
        own = self.state()
        if missing := own.keys() - state.keys() - {"coming"}:  # Only a continuation asks for it.
            raise UsageError(
                f"The state has no {min(missing)!r}.\n"
                "Give a loader's state to the loader, and that of as_torch to as_torch."
            )
        if takes_over(self.reader, state, saved := of_loader or state, _OTHERWISE):
            check_beginning(self.reader)
            taken = sum(x["taken"] for x in states_in(saved) if x["id"] == state["id"])
            turn = (state["first_worker"] + taken) % (self.workers or 1)
            return replace(self, first_worker=turn, is_taking_over=True)
        for name in ("split", *_SETTINGS, "num_workers", "worker"):
            if state[name] != own[name]:
                raise UsageError(
                    f"The state was saved with {name}={state[name]!r}, and now it is "
                    f"{own[name]!r}.\nUse the same again. {_OTHERWISE}"
                )
        if state["epoch"] < own["epoch"]:  # The loader goes on with the worker after its last.
            turn = (state["first_worker"] + state["length"]) % (self.workers or 1)
            return replace(self, first_worker=turn)
        counts = {name: state[name] for name in ("taken", "first_worker")}
        found = replace(self, reader=given.at_epoch(state["epoch"]), **counts)
        if found._reached() != list(state["reached"]):
            epoch, step = state["reached"]
            raise UsageError(
                f"The state was saved after step {step} of epoch {epoch}, and these arguments "
                "select other steps up to there.\n"
                f"Pass the same start, and change skip only for later steps. {_OTHERWISE}"
            )
        return found
