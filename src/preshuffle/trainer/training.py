"""`PlannedTraining`: the part of a Trainer that goes through the epochs, and resumes."""

import math
from typing import TYPE_CHECKING, Any

from preshuffle.errors import UsageError
from preshuffle.reader.dataset import Dataset, split_of
from preshuffle.trainer.loader import PlannedLoader, share_of
from preshuffle.trainer.schedule import Place, Schedule

if TYPE_CHECKING:
    from transformers import Trainer
else:
    Trainer = object  # `planned` puts the real one behind this class.

_STATE = "preshuffle"  # Our key among the callbacks' states in trainer_state.json.
_OTHERWISE = "To start the epoch anew with these weights, set ignore_data_skip=True."


class PlannedTraining(Trainer):
    """The Trainer's epoch is the reader's. With any other `train_dataset`, nothing changes."""

    _schedule: Schedule | None = None
    _saved_position: dict[str, Any] | None = None

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Dataset):
            self._schedule = None
            return super().get_train_dataloader()
        steps, ranks = (
            split_of(self.train_dataset).reader.request.stored_steps,
            share_of(self).ranks,
        )
        if min(steps) < ranks:
            raise UsageError(
                f"An epoch or a stage has too few steps ({min(steps)}) to give one to each of "
                f"{ranks} ranks.\nUse fewer ranks, or build smaller batches."
            )
        self._schedule = Schedule(steps, ranks, self.args.gradient_accumulation_steps)
        return PlannedLoader(self, self.train_dataset, leftover="drop")

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        if not (schedule := self._schedule):
            return super().set_initial_training_values(args, dataloader)
        split, stored = split_of(self.train_dataset), len(schedule.stored_steps)
        planned = schedule.updates_in(stored if split.options.stage else args.num_train_epochs)
        if split.options.stage and args.max_steps > planned:
            raise UsageError(
                f"The stages end after {planned:,} updates, and max_steps is {args.max_steps:,}.\n"
                "Leave max_steps out, or build longer stages."
            )
        updates = args.max_steps if args.max_steps > 0 else planned
        epochs = schedule.place_after(max(updates - 1, 0)).epoch + 1
        split.reader.with_request(epochs=min(epochs, stored))  # Fails now if a shard is missing.
        per_update = split.examples / schedule.updates(0)  # For the log and the speed alone.
        return (
            epochs,
            schedule.updates(0),
            split.examples,
            math.ceil(updates * per_update),
            math.ceil(per_update),
            schedule.rounds(0),
            updates,
        )

    def _run_epoch(self, **arguments: Any) -> Any:
        if schedule := self._schedule:
            arguments["steps_in_epoch"] = schedule.rounds(arguments["epoch"])
            arguments["num_update_steps_per_epoch"] = schedule.updates(arguments["epoch"])
        return super()._run_epoch(**arguments)

    def _save_checkpoint(self, *arguments: Any, **keywords: Any) -> None:
        if schedule := self._schedule:
            place = schedule.place_at(self.state.epoch or 0)
            self.state.stateful_callbacks[_STATE] = self._position(place, schedule)
        super()._save_checkpoint(*arguments, **keywords)

    def _load_callback_state(self) -> None:
        self._saved_position = self.state.stateful_callbacks.pop(_STATE, None)
        super()._load_callback_state()

    def _init_training_state(self, *arguments: Any, **keywords: Any) -> Any:
        usual = super()._init_training_state(*arguments, **keywords)
        if not (schedule := self._schedule):
            return usual
        place = schedule.place_after(self.state.global_step)
        if self.args.ignore_data_skip:
            return Place(place.epoch, 0)
        if self.state.global_step:
            _check_position(self._saved_position, self._position(place, schedule))
        return place

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not (self._schedule and isinstance(dataloader, PlannedLoader)):
            return super().get_resumed_dataloader(dataloader, num_batches)
        dataloader.seek(self._schedule.place_after(self.state.global_step).epoch, num_batches)
        return dataloader

    def _position(self, place: Place, schedule: Schedule) -> dict[str, Any]:
        source = split_of(self.train_dataset).reader.source
        return source | {"epoch": place.epoch, "step": place.rounds * schedule.ranks}


def _check_position(saved: dict[str, Any] | None, expected: dict[str, Any]) -> None:
    if saved is None:
        raise UsageError(
            "The checkpoint does not say which batches were taken, since no planned trainer wrote "
            f"it.\n{_OTHERWISE}"
        )
    if (saved["id"], saved["split"]) != (expected["id"], expected["split"]):
        raise UsageError(
            f"The checkpoint is of split {saved['split']!r} of dataset {saved['id']}, and this is "
            f"{expected['split']!r} of {expected['id']}.\n"
            f"Load the dataset that the run began with. {_OTHERWISE}"
        )
    if saved != expected:
        raise UsageError(
            f"The checkpoint was saved before step {saved['step']:,} of epoch {saved['epoch']}, "
            f"and these settings go on at step {expected['step']:,} of epoch {expected['epoch']}.\n"
            "Use as many ranks and gradient_accumulation_steps as the run began with. "
            f"{_OTHERWISE}"
        )
