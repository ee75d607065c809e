"""Keeps `as_torch` in step with Lightning, which tells its epoch only to a loader's sampler.

Lightning asks a loader's length, then restores its state, then starts it: all before the first
epoch begins. So the first of these calls is where the epoch is set and the run is checked.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from preshuffle.errors import UsageError
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.handover import states_in, takes_over
from preshuffle.reader.loops.callers import Caller, Callers
from preshuffle.reader.loops.counting import PassCounter
from preshuffle.reader.request import ReadRequest

_RELOAD = (
    "Make the loader in train_dataloader(), and give Lightning's Trainer "
    "reload_dataloaders_every_n_epochs=1."
)


def check_ranks(loop: Any, request: ReadRequest) -> None:
    share = loop.trainer.distributed_sampler_kwargs or {}
    rank, ranks = share.get("rank", 0), share.get("num_replicas", 1)
    evaluates_everything = request.world_size == 1 and loop is not loop.trainer.fit_loop
    if share and (request.rank, request.world_size) != (rank, ranks) and not evaluates_everything:
        raise UsageError(
            f"This is Lightning's data-parallel rank {rank} of {ranks}, but as_torch has "
            f"rank={request.rank}, world_size={request.world_size}.\nPass the 'rank' and the "
            "'num_replicas' of trainer.distributed_sampler_kwargs as rank and world_size."
        )


def take_over(loop: Any, reader: BatchReader) -> bool:
    """After a checkpoint of the dataset before this one, has Lightning begin its epoch 0.

    It would count on from that dataset's epoch and batch. `global_step` does go on.
    """
    saved = loop._combined_loader_states_to_load if reader.earlier and _is_resuming(loop) else []
    states, otherwise = states_in(saved), "To keep only the weights, leave ckpt_path out."
    if not (states and takes_over(reader, states[0], saved, otherwise)):
        return False
    loop._combined_loader_states_to_load = []
    loop.epoch_progress.reset()
    batches = loop.epoch_loop.batch_progress.total
    batches.completed = batches.processed  # It saves a checkpoint between the two.
    for each in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
        each.on_iteration_done()  # It is no longer resuming.
    return True


def join_fit(
    caller: Caller,
    loader: Any,
    request: ReadRequest,
    counter: PassCounter,
    begin_pass: Callable[[int], None],
) -> None:
    """Begins the pass that comes next, and has Lightning begin each later one."""
    loop, trainer = caller.instance, caller.instance.trainer
    count = loop.epoch_progress.current.processed  # What it will tell the sampler.
    follower = _Follower(loop, begin_pass, count, _is_resuming(loop))
    if getattr(loader.sampler, "set_epoch", None) == follower:
        return  # Lightning asks for the length several times.
    reloads = trainer.reload_dataloaders_every_n_epochs
    if request.epoch and count and not (reloads and loop._data_source.is_module()):
        raise UsageError(
            f"Lightning goes on in its epoch {count}, and it is not clear how epoch="
            f"{request.epoch} counts from there.\n{_RELOAD}"
        )
    counter.epoch_of(trainer.current_epoch)  # An epoch that was given belongs to this count.
    if _is_resuming(loop) and "on_advance_start" not in caller.methods:
        count = _resumed_pass(loop, loader, count)
    loader.sampler.set_epoch = follower
    passes = trainer.max_epochs if (trainer.max_epochs or -1) > 0 else sys.maxsize
    if count >= passes or 0 <= trainer.max_steps <= trainer.global_step:
        return
    begin_pass(count)
    if trainer.max_steps > 0:
        batches = trainer.max_steps * trainer.accumulate_grad_batches
        passes = min(passes, math.ceil(batches / max(len(request), 1)))
    if reloads != 1 and len(lengths := counter.lengths(range(count, passes))) > 1:
        raise UsageError(
            f"These epochs have from {lengths[0]:,} to {lengths[-1]:,} batches, and Lightning "
            f"takes all to be as long as the first.\n{_RELOAD}"
        )


@dataclass(frozen=True)
class _Follower:
    """Stands in for a sampler's `set_epoch`. It knows where the loop stood when it was made."""

    loop: Any
    begin_pass: Callable[[int], None]
    epoch: int
    was_resuming: bool

    def __call__(self, count: int) -> None:
        if _is_resuming(self.loop) and not self.was_resuming:
            raise UsageError(
                "Lightning started the loader before it restored the checkpoint, so the run would "
                "go on with its first batches.\nDo not use trainer.estimated_stepping_batches: "
                "an epoch has len(data) // world_size batches on each rank."
            )
        self.begin_pass(count)


def _resumed_pass(loop: Any, loader: Any, count: int) -> int:
    """Lightning goes on counting batches from the checkpoint, whatever the loader does."""
    batches = loop.epoch_loop.batch_progress
    if not batches.current.ready:
        return count
    if loop.epoch_progress.current.started == count:  # Lightning takes that epoch to be over.
        limit = loop.trainer.limit_train_batches
        if not batches.is_last_batch and isinstance(limit, float) and limit == 1:
            raise UsageError(
                f"The run was stopped after {batches.current.ready:,} batches of an epoch, and the "
                "checkpoint counts that epoch as done, so its other batches would be lost.\n"
                "Resume from a checkpoint that was saved with every_n_train_steps."
            )
        if loop.restarting:
            raise UsageError(
                "Under max_steps, Lightning cuts short the epoch after a checkpoint that was saved "
                "as an epoch ended.\nGive max_epochs instead, or resume from a checkpoint that was "
                "saved with every_n_train_steps."
            )
        return count
    if batches.is_last_batch:
        return count + 1
    if not (hasattr(loader, "state_dict") and loop._combined_loader_states_to_load):
        raise UsageError(
            f"The checkpoint is from the middle of epoch {count}, and does not say how far the "
            "loader had come, so that epoch's first batches would be taken twice.\nResume from "
            "the end of an epoch, and train with torchdata's StatefulDataLoader."
        )
    return count


def _is_resuming(loop: Any) -> bool:
    return bool(getattr(loop, "is_resuming", loop.restarting))


def has_started_loader(callers: Callers) -> bool:
    """Whether we are in a hook before an epoch whose batches are already being read."""
    if not callers.lightning or "setup_data" in callers.lightning.methods:
        return False
    loop, is_before = callers.lightning.instance, {"on_run_start", "on_advance_start"}
    if loop is not loop.trainer.fit_loop or not is_before & callers.lightning.methods:
        return False
    return bool(loop.trainer.current_epoch == 0 or _is_resuming(loop))


def check_same_epoch(epoch: int, started: int) -> None:
    if epoch != started:
        raise UsageError(
            f"Lightning has already begun to read epoch {started}, so set_epoch({epoch}) comes too "
            "late.\nLeave it out: as_torch counts on with Lightning from its own epoch."
        )
