"""`PlannedTraining`: the part of a Trainer that goes through the epochs, and resumes."""

import math
from typing import TYPE_CHECKING, Any

from preshuffle.errors import UsageError
from preshuffle.reader.dataset import Dataset, reader_of
from preshuffle.trainer.loader import PlannedLoader, share_of, watch_pieces
from preshuffle.trainer.resuming import STATE_KEY, Start, position_of, start_from
from preshuffle.trainer.schedule import Schedule

if TYPE_CHECKING:
    from transformers import Trainer
else:
    Trainer = object  # `planned` puts the real one behind this class.


class PlannedTraining(Trainer):
    """The Trainer's epoch is the reader's. With any other `train_dataset`, nothing changes."""

    _schedule: Schedule | None = None
    _start = Start()

    def _inner_training_loop(self, *arguments: Any, **keywords: Any) -> Any:
        self._schedule = None
        if isinstance(self.train_dataset, Dataset):
            reader, checkpoint = reader_of(self.train_dataset), keywords["resume_from_checkpoint"]
            steps, ranks = reader.request.stored_steps, share_of(self).ranks
            if min(steps) < ranks:
                raise UsageError(
                    f"An epoch or a stage has too few steps ({min(steps)}) to give one to each of "
                    f"{ranks} ranks.\nUse fewer ranks, or build smaller batches."
                )
            self._schedule = Schedule(steps, ranks, self.args.gradient_accumulation_steps)
            self._start = start_from(
                checkpoint, reader, self._schedule, anew=self.args.ignore_data_skip
            )
        return super()._inner_training_loop(*arguments, **keywords)

    def get_train_dataloader(self) -> Any:
        if isinstance(self.train_dataset, Dataset):
            return PlannedLoader(self, self.train_dataset, leftover="drop")
        return super().get_train_dataloader()

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        if not (schedule := self._schedule):
            return super().set_initial_training_values(args, dataloader)
        reader, stored = reader_of(self.train_dataset), len(schedule.stored_steps)
        is_staged = bool(reader.options.stage)
        surplus = self._start.global_step - schedule.updates_before(self._start.place)
        runs_once = is_staged or reader.earlier
        planned = surplus + schedule.updates_in(stored if runs_once else args.num_train_epochs)
        if reader.earlier and 0 < args.max_steps <= surplus:
            raise UsageError(
                f"This dataset begins after {surplus:,} updates, and max_steps is "
                f"{args.max_steps:,}.\nLeave max_steps out, or count the whole run's updates in it."
            )
        if is_staged and args.max_steps > planned:
            raise UsageError(
                f"The stages end after {planned:,} updates, and max_steps is {args.max_steps:,}.\n"
                "Leave max_steps out, or build longer stages."
            )
        updates = args.max_steps if args.max_steps > 0 else planned
        epochs = schedule.place_after(max(updates - surplus - 1, 0)).epoch + 1
        reader.with_request(epochs=min(epochs, stored))  # Fails now if a shard is missing.
        examples = reader.stored_epoch.written
        per_update = examples / schedule.updates(0)  # For the log and the speed alone.
        return (
            epochs,
            schedule.updates(0),
            examples,
            math.ceil(updates * per_update),
            math.ceil(per_update),
            schedule.rounds(0),
            updates,
        )

    def _init_training_state(self, *arguments: Any, **keywords: Any) -> Any:
        usual = super()._init_training_state(*arguments, **keywords)
        if self._schedule and self._start.place == (0, 0):
            self.state.epoch = 0  # The checkpoint's may be of the dataset before this one.
        return self._start.place if self._schedule else usual

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, PlannedLoader):
            return super().get_resumed_dataloader(dataloader, num_batches)
        dataloader.seek(*self._start.place)
        return dataloader

    def _run_epoch(self, **arguments: Any) -> Any:
        if schedule := self._schedule:
            arguments["steps_in_epoch"] = schedule.rounds(arguments["epoch"])
            arguments["num_update_steps_per_epoch"] = schedule.updates(arguments["epoch"])
        if isinstance(loader := arguments["train_dataloader"], PlannedLoader):
            watch_pieces(self, loader.dataset)
        return super()._run_epoch(**arguments)

    def _save_checkpoint(self, *arguments: Any, **keywords: Any) -> None:
        if schedule := self._schedule:
            source, epochs = reader_of(self.train_dataset).source, self.state.epoch or 0
            self.state.stateful_callbacks[STATE_KEY] = position_of(source, schedule, epochs)
        super()._save_checkpoint(*arguments, **keywords)

    def _load_callback_state(self) -> None:
        self.state.stateful_callbacks.pop(STATE_KEY, None)  # It belongs to no callback.
        super()._load_callback_state()
