"""Refuses what Hugging Face's stock Trainer gets wrong, beyond what Accelerate does."""

from collections.abc import Callable, Mapping
from typing import Any

from preshuffle.errors import UsageError
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.loops.accelerate import USE_PLANNED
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


def check_pieces(trainer: Any, padding: Padding, first_batch: Callable[[], Any]) -> None:
    inputs = first_batch()
    if isinstance(inputs, Mapping) and not _keeps_pieces_apart(trainer, padding, inputs):
        raise UsageError(
            "Trainer would not tell the model where the pieces of a packed row begin, so they "
            f"would attend to each other.\n{USE_PLANNED}"
        )


def _keeps_pieces_apart(trainer: Any, padding: Padding, inputs: Mapping[str, Any]) -> bool:
    from transformers import Trainer

    has_custom_loss = type(trainer).compute_loss is not Trainer.compute_loss
    is_custom_model = not hasattr(trainer.model, "can_generate")
    boundaries = {padding.segment_ids, padding.positions, SEQ_LENGTHS} & inputs.keys()
    if boundaries and (has_custom_loss or is_custom_model):
        return True
    positions, labels = inputs.get("position_ids"), inputs.get(LABELS)
    if (mask := inputs.get("attention_mask")) is not None:
        return bool(mask.ndim > 2)  # With a plain mask, transformers looks for no pieces.
    if positions is None or labels is None or labels.shape != positions.shape:
        return positions is not None
    return bool((labels[..., 1:][positions[..., 1:] == 0] == NO_LOSS).all())
