"""Refuses what Hugging Face's stock Trainer gets wrong, beyond what Accelerate does."""

import math
from collections.abc import Mapping
from typing import Any

from preshuffle.errors import UsageError
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.loops.accelerate import USE_PLANNED
from preshuffle.reader.loops.callers import Caller
from preshuffle.reader.loops.counting import PassCounter
from preshuffle.reader.padding import Padding
from preshuffle.records.masks import LABELS, NO_LOSS
from preshuffle.records.packed import SEQ_LENGTHS


def check_training(trainer: Any, reader: BatchReader, counter: PassCounter) -> None:
    if reader.request.epoch:
        raise UsageError(
            f"Trainer counts the epochs itself, so it cannot start at epoch={reader.request.epoch}."
            f"\n{USE_PLANNED} It resumes with train(resume_from_checkpoint=...)."
        )
    lengths = counter.lengths(range(trainer.state.num_train_epochs))
    if len(lengths) > 1:
        raise UsageError(
            f"These epochs have from {lengths[0]:,} to {lengths[-1]:,} batches, and Trainer takes "
            f"all to be as long as the first.\n{USE_PLANNED}"
        )


def check_resuming(trainer: Any, count: int) -> None:
    """Trainer finds its place from the number of updates alone, as if its settings never change."""
    state, accumulation = trainer.state, trainer.args.gradient_accumulation_steps
    if not state.global_step or trainer.args.ignore_data_skip:
        return
    rounds = len(trainer.callback_handler.train_dataloader)
    epoch, updates = divmod(state.global_step, math.ceil(rounds / accumulation))
    place = epoch + updates * accumulation / rounds
    # A resumed run begins with that epoch. Another comes once a callback has cut an epoch short.
    if count == epoch and not math.isclose(place, state.epoch):
        raise UsageError(
            f"The checkpoint was saved after {state.epoch:g} epochs, and Trainer would go on after "
            f"{place:g}, so batches would be lost or repeated.\nUse as many ranks and "
            "gradient_accumulation_steps as the run began with, and the same dataset. To go on in "
            "a continuation, use preshuffle.planned(Trainer) with ignore_data_skip=True."
        )


def is_evaluating(caller: Caller, batches: object) -> bool:
    trainer = caller.instance
    is_for_evaluation = batches is trainer.eval_dataset and batches is not trainer.train_dataset
    return is_for_evaluation or bool(caller.methods & {"evaluate", "evaluation_loop", "predict"})


def check_pieces(trainer: Any, padding: Padding, inputs: Any) -> None:
    """`inputs` is the first batch of packed rows, as the collator gives it."""
    from transformers import Trainer

    from preshuffle.reader.loops.model import ModelNeeds
    from preshuffle.reader.loops.pieces import check_first_call, keeps_pieces_apart

    if not isinstance(inputs, Mapping):
        return
    model = ModelNeeds.of(trainer)
    boundaries = {padding.segment_ids, padding.positions, SEQ_LENGTHS, "position_ids"}
    has_mask = len(getattr(inputs.get("attention_mask"), "shape", ())) > 2
    is_right = has_mask or bool(boundaries & inputs.keys())
    if model.has_backbone and is_right:
        if model.is_custom or type(trainer).compute_loss is not Trainer.compute_loss:
            check_first_call(trainer, model, USE_PLANNED)
        else:
            is_right = keeps_pieces_apart(model, inputs, trainer.model.config)
            is_right = is_right and not _bears_loss_across_pieces(inputs)
    if not is_right:
        raise UsageError(
            "The model would not be told where the pieces of a packed row begin, so they would "
            f"attend to each other.\n{USE_PLANNED}"
        )


def _bears_loss_across_pieces(inputs: Mapping[str, Any]) -> bool:
    positions, labels = inputs.get("position_ids"), inputs.get(LABELS)
    if positions is None or labels is None or labels.shape != positions.shape:
        return False
    return bool((labels[..., 1:][positions[..., 1:] == 0] != NO_LOSS).any())
